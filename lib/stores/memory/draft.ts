// Applies one check to one counter. Twin of lua/counter.lua, and of `apply` in lua/segments.lua.
import type { AlgorithmResult, Taken } from '../../model/algorithm.js';
import { outcomeOf, type ChargeRef, type Settlement } from '../../model/answer.js';
import type { LimitOutcome } from '../../model/decision.js';
import type { Rule } from '../../model/limit.js';
import type { Check } from '../check.js';
import { arranged } from './arrange.js';
import { CreditBalance } from './credit-balance.js';
import {
  blankState,
  blockedFor,
  FIRST_SEGMENT,
  isPaused,
  isPlain,
  leadOf,
  LENGTH,
  setBlock,
  stepAt,
  withStep,
  type State,
} from './segments.js';

let generations = 0;

/** One check's work on its counter. The counter changes only in `commit`. */
export class Draft {
  /** With a segment for each limit first. It is the counter's own array if that is plain. */
  state: State;
  purse: CreditBalance | undefined;
  /** How far the counter's own time runs ahead of the store's. */
  readonly lead: number = 0;
  private readonly isPlain: boolean;
  private steps: AlgorithmResult[] | undefined = undefined;

  /** @param usedAt When the use that credits have to pay for was made. */
  constructor(
    readonly check: Check,
    private readonly now: number,
    usedAt = now,
  ) {
    const { counter, rule } = check;
    const stored = counter.state;
    this.purse = counter.lots && new CreditBalance(counter.lots, now, usedAt);
    this.isPlain = !stored || isPlain(stored, rule.limits, now);
    if (!stored) this.state = blankState(++generations, rule.limits);
    else this.state = this.isPlain ? stored : arranged(stored, rule.limits, now);
    if (!this.isPlain) this.lead = leadOf(this.state);
  }

  private get blockedMs(): number {
    const { state, check } = this;
    const at = this.now + this.lead;
    return check.rule.blockMs > 0 || isPaused(state, at) ? blockedFor(state, at) : 0;
  }

  /** Works out the charge, and says whether it fits. */
  fits(): boolean {
    if (!this.isPlain && this.blockedMs > 0) return false;
    const steps = (this.steps = this.stepsFor(this.check.cost, 1, this.now + this.lead, undefined));
    for (let position = 0; position < steps.length; position++)
      if (steps[position].retryAfterMs > 0) return false;
    return true;
  }

  /** Makes the charge that `fits` has worked out. */
  charge(): void {
    const { now, purse } = this;
    const at = now + this.lead;
    const outcomes = this.commit(this.steps as AlgorithmResult[], at);
    this.check.answer(outcomes, 0, now, this.state[0], at, purse?.spend(now));
    if (purse) this.check.counter.lots = purse.kept;
  }

  /** Answers with the figures as they stand, and whether the check would fit. */
  inspect(): void {
    const { check, now } = this;
    const outcomes = this.standing(check.cost);
    check.answer(outcomes, this.blockedMs, now, this.state[0], now, this.purse?.unspent());
  }

  /** Corrects an earlier charge, or writes back one that was made elsewhere. */
  correct({ chargedAt, generation }: ChargeRef, settlement: Settlement): void {
    const { check, state, now, lead, purse } = this;
    const { madeAt = Infinity, blockedUntil = 0, pauses = false } = settlement;
    let { cost, slots } = settlement;
    const wasPaused = isPaused(state, now + lead);
    if (generation !== state[0]) {
      // The counter was reset since, so it holds nothing to give back.
      cost = Math.max(0, cost);
      slots = Math.max(0, slots);
    } else if (!wasPaused && cost < 0 && cost === -check.cost && this.causedBlock(chargedAt)) {
      setBlock(state, 0);
    }
    if (blockedUntil > now) {
      const endsAt = Math.max(blockedUntil, now + blockedFor(state, now + lead));
      setBlock(state, endsAt + lead, pauses || wasPaused);
    }

    const at = Math.min(madeAt, now) + lead;
    const taken = { at: chargedAt, cost: check.cost };
    const outcomes = this.commit(this.stepsFor(cost, slots, at, taken), at);
    const shown = madeAt < now ? this.standing(0) : outcomes;
    check.answer(shown, this.blockedMs, now, state[0], at, purse?.spend(now));
    if (purse) check.counter.lots = purse.kept;
  }

  /** Whether the refusal that began a block has counted this charge, and so should never have happened. */
  private causedBlock(chargedAt: number): boolean {
    const { rule } = this.check;
    const at = this.now + this.lead;
    const blockedMs = blockedFor(this.state, at);
    const age = at + blockedMs - rule.blockMs - chargedAt;
    return blockedMs > 0 && rule.limits.every((limit) => age < limit.window);
  }

  private stepsFor(
    cost: number,
    slots: number,
    at: number,
    taken: Taken | undefined,
  ): AlgorithmResult[] {
    const { state, purse } = this;
    const { limits, credited } = this.check.rule;
    const steps = new Array<AlgorithmResult>(limits.length);
    for (let position = 0, from = FIRST_SEGMENT; position < limits.length; position++) {
      const limit = limits[position];
      const amount = limit.concurrent ? slots : cost;
      steps[position] =
        purse && position === credited
          ? purse.stepAt(state, from, at, limit, amount, taken)
          : stepAt(state, from, at, limit, amount, taken);
      from += state[from + LENGTH];
    }
    return steps;
  }

  private commit(steps: readonly AlgorithmResult[], at: number): LimitOutcome[] {
    const { rule, counter } = this.check;
    const outcomes = new Array<LimitOutcome>(steps.length);
    let { state } = this;
    for (let position = 0, from = FIRST_SEGMENT; position < steps.length; position++) {
      outcomes[position] = outcomeOf(rule, rule.limits[position], this.now, steps[position]);
      state = withStep(state, from, steps[position], at);
      from += state[from + LENGTH];
    }
    counter.state = this.state = state;
    return outcomes;
  }

  /** A limit that refuses `cost` shows its wait, and the others show what they hold. */
  private standing(cost: number): LimitOutcome[] {
    const { now } = this;
    const rule: Rule = this.check.rule;
    const asked = this.stepsFor(cost, 1, now + this.lead, undefined);
    const read = asked.every(({ retryAfterMs }) => retryAfterMs > 0)
      ? asked
      : this.stepsFor(0, 0, now + this.lead, undefined);
    return asked.map((step, position) => {
      const standing = step.retryAfterMs > 0 ? step : { ...read[position], retryAfterMs: 0 };
      return outcomeOf(rule, rule.limits[position], now, standing);
    });
  }
}
