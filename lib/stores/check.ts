import { NO_GENERATION, outcomeOf, type Answer, type ChargeRef } from '../model/answer.js';
import { sumOf, withBeyond, type Credits } from '../model/credits.js';
import type { LimitOutcome } from '../model/decision.js';
import type { Rule } from '../model/limit.js';
import type { Counter } from './counters/counter.js';
import type { PendingWrite } from './redis/write-back/pending-write.js';

const NO_OUTCOMES: readonly LimitOutcome[] = [];

/** A cost for one counter under a rule. The store writes its answer into the same object. */
export class Check implements Answer {
  fits = true;
  outcomes = NO_OUTCOMES;
  blockedMs = 0;
  at = 0;
  chargedAt = 0;
  generation = NO_GENERATION;
  credits: Credits | undefined = undefined;
  source: Answer['source'] = undefined;
  /** For a charge that was admitted in the process: what tells Redis of it. */
  use: PendingWrite | undefined = undefined;

  constructor(
    public counter: Counter,
    public rule: Rule,
    readonly cost: number,
  ) {}

  /** The store's answer. Unless it is told otherwise, the charge stands at the time of the answer. */
  answer(
    outcomes: readonly LimitOutcome[],
    blockedMs: number,
    at: number,
    generation: number,
    chargedAt = at,
    credits: Credits | undefined = undefined,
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
    this.source = 'store';
    this.use = undefined;
  }

  /** Takes over another's answer. */
  answerAs(other: Answer): this {
    this.fits = other.fits;
    this.outcomes = other.outcomes;
    this.blockedMs = other.blockedMs;
    this.at = other.at;
    this.source = other.source;
    return this.moveTo(other);
  }

  moveTo({ chargedAt, generation, credits }: ChargeRef): this {
    this.chargedAt = chargedAt;
    this.generation = generation;
    this.credits = credits;
    return this;
  }

  /** Takes over another's answer, with the figures as they were before a charge of `cost` and `slots`. */
  answerBefore(later: Answer, cost: number, slots: number): void {
    const { rule } = this;
    const { at, source } = later;
    const fromCredits = later.credits ? Math.min(cost, sumOf(later.credits.spent)) : 0;
    const outcomes = new Array<LimitOutcome>(later.outcomes.length);
    for (let position = 0; position < outcomes.length; position++) {
      const outcome = later.outcomes[position];
      const limit = rule.limits[position];
      const counted = position === rule.credited ? cost - fromCredits : cost;
      const used = Math.max(0, outcome.used - (limit.concurrent ? slots : counted));
      const refillMs = used && (limit.algorithm.refillMsAt?.(used, outcome) ?? outcome.refillMs);
      const { retryAfterMs, resetMs } = outcome;
      const remaining = limit.burst - used;
      outcomes[position] = outcomeOf(rule, limit, at, {
        retryAfterMs,
        remaining,
        resetMs,
        refillMs,
      });
    }
    const credits = later.credits && { left: later.credits.left + fromCredits, spent: [] };
    this.answer(outcomes, later.blockedMs, at, later.generation, later.chargedAt, credits);
    this.source = source;
  }

  /** The same question, with no answer yet. */
  askedAgain(rule = this.rule): Check {
    return new Check(this.counter, rule, this.cost);
  }

  /** A snapshot, which later answers to this check leave alone. */
  copy(rule = this.rule): Check {
    const copy = this.askedAgain(rule).answerAs(this);
    copy.use = this.use;
    return copy;
  }
}
