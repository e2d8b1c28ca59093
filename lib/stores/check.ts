import { NO_GENERATION, outcomeOf, type Answer, type ChargeRef } from '../model/answer.js';
import { splitSpending, sumOf, withBeyond, type Credits } from '../model/credits.js';
import type { LimitOutcome } from '../model/decision.js';
import type { Rule } from '../model/limit.js';
import type { Counter } from './counters/counter.js';
import type { Segment } from './memory/segments.js';
import type { PendingWrite } from './redis/write-back/pending-write.js';

const NO_OUTCOMES: readonly LimitOutcome[] = [];

/** A cost for one counter under a rule. The store writes its answer into the same object. */
export class Check implements Answer {
  /** Set by a settlement whose id has been seen before, so that it has changed nothing. */
  declare isRepeat?: true;
  /** Set by the in-process store if this refusal has started a block. */
  declare startsBlock?: true;
  /** Set by Redis under a rule whose block grows or is on trial. An outage carries on from them. */
  declare streaks?: readonly Segment[];
  fits = true;
  outcomes = NO_OUTCOMES;
  blockedMs = 0;
  at = 0;
  chargedAt = 0;
  generation = NO_GENERATION;
  credits: Credits | undefined = undefined;
  stamp = 0;
  source: Answer['source'] = undefined;
  /** If the charge was admitted without Redis: the write that will report it. */
  pendingWrite: PendingWrite | undefined = undefined;

  constructor(
    public counter: Counter,
    public rule: Rule,
    readonly cost: number,
  ) {}

  answer(
    outcomes: readonly LimitOutcome[],
    blockedMs: number,
    at: number,
    generation: number,
    chargedAt = at,
    credits: Credits | undefined = undefined,
    stamp = 0,
  ): void {
    let fits = blockedMs === 0;
    for (let position = 0; position < outcomes.length; position++)
      if (outcomes[position].retryAfterMs > 0) fits = false;
    this.fits = fits;
    this.outcomes = outcomes;
    this.blockedMs = blockedMs;
    this.at = at;
    this.generation = generation;
    this.chargedAt = chargedAt;
    this.credits = credits && withBeyond(credits, this.cost, outcomes[this.rule.credited]);
    this.stamp = stamp;
    this.source = 'store';
    this.pendingWrite = undefined;
  }

  /** Copies another answer into this check. */
  answerAs(other: Answer): this {
    this.fits = other.fits;
    this.outcomes = other.outcomes;
    this.blockedMs = other.blockedMs;
    this.at = other.at;
    this.source = other.source;
    return this.moveTo(other);
  }

  /** Points this check at a charge that is already in a counter. */
  moveTo({ chargedAt, generation, credits, stamp }: ChargeRef): this {
    this.stamp = stamp;
    this.chargedAt = chargedAt;
    this.generation = generation;
    this.credits = credits;
    return this;
  }

  /** Points this check at its charge in Redis, for a refund. False until `pendingWrite` is confirmed. */
  moveToConfirmedUse(cost: number): boolean {
    const ref = this.pendingWrite?.refForRefund(cost, sumOf(this.credits?.spent ?? []));
    if (!ref) return false;
    this.moveTo(ref);
    this.pendingWrite = undefined;
    this.source = 'store';
    return true;
  }

  /** Copies a later answer, but takes its last charge of `cost` and `slots` out of the figures. */
  answerBefore(later: Answer, cost: number, slots: number): void {
    const { rule } = this;
    const { at, source } = later;
    const credits = later.credits && splitSpending(later.credits, cost)[0];
    const fromCredits = credits ? credits.left - (later.credits as Credits).left : 0;
    const outcomes = new Array<LimitOutcome>(later.outcomes.length);
    for (let position = 0; position < outcomes.length; position++) {
      const outcome = later.outcomes[position];
      const limit = rule.limits[position];
      const counted = position === rule.credited ? cost - fromCredits : cost;
      const used = Math.max(0, outcome.used - (limit.concurrent ? slots : counted));
      const refillMs = used && (limit.algorithm.refillMsAt?.(used, outcome) ?? outcome.refillMs);
      const { retryAfterMs, resetMs } = outcome;
      const status = { retryAfterMs, remaining: limit.burst - used, resetMs, refillMs };
      outcomes[position] = outcomeOf(rule, limit, at, status);
    }
    const { blockedMs, generation, chargedAt, stamp } = later;
    this.answer(outcomes, blockedMs, at, generation, chargedAt, undefined, stamp);
    this.credits = credits;
    this.source = source;
  }

  /** A new check for the same counter and cost, with no answer yet. */
  unanswered(rule = this.rule): Check {
    return new Check(this.counter, rule, this.cost);
  }

  /** A snapshot, which later answers to this check do not change. */
  copy(rule = this.rule): Check {
    const copy = this.unanswered(rule).answerAs(this);
    copy.pendingWrite = this.pendingWrite;
    return copy;
  }
}
