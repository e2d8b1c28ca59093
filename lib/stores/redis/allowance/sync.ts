import { NO_GENERATION, outcomeOf } from '../../../model/answer.js';
import type { LimitOutcome } from '../../../model/decision.js';
import type { Fleet } from '../../../model/fleet.js';
import type { Rule, Sync } from '../../../model/limit.js';
import { inSameRows } from '../../../model/usage-row.js';
import type { Check } from '../../check.js';
import type { Counter, CounterGroup } from '../../counters/counter.js';
import { Field, LIMIT_SIZE, type LastAnswer } from '../../counters/last-answer.js';
import { blankSegment } from '../../memory/segments.js';
import type { Dispatcher } from '../batch/dispatcher.js';
import type { PendingWrite } from '../write-back/pending-write.js';
import type { WriteBack } from '../write-back/write-back.js';

/** Reused for every estimate, to spare an allocation. */
const lastState = blankSegment(0);

/** Whether so little is left that only Redis may admit more. */
function isNearlySpent(last: LastAnswer, { limits }: Rule, { margin }: Sync): boolean {
  for (let position = 0; position < limits.length; position++)
    if (limits[position].burst - last[Field.used + position * LIMIT_SIZE] < margin) return true;
  return last[Field.blockedMs] > 0;
}

/** The cost that Redis has not confirmed. It is Infinity if any other kind of write is pending. */
function unconfirmedCost({ pending }: Counter, rule: Rule): number {
  if (!pending) return 0;
  let sum = 0;
  for (const write of pending)
    sum += write.isDeferred && write.rule === rule ? write.cost : Infinity;
  return sum;
}

/** Answers with Redis's last figures plus `unconfirmed`, as if no other instance had used the counter since. */
function estimate(check: Check, unconfirmed: number, now: number): void {
  const { rule } = check;
  const last = check.counter.lastAnswer;
  const outcomes = new Array<LimitOutcome>(rule.limits.length);
  for (let position = 0; position < outcomes.length; position++) {
    const limit = rule.limits[position];
    lastState.time = last ? last[Field.at] : 0;
    lastState.count = last ? last[Field.used + position * LIMIT_SIZE] : 0;
    const result = limit.algorithm.decide(lastState, now, limit, unconfirmed);
    // Redis knows of older hits, which refill sooner.
    const knownMs = last ? last[Field.at] + last[Field.refillMs + position * LIMIT_SIZE] - now : 0;
    const refillMs = knownMs > 0 ? Math.min(knownMs, result.refillMs) : result.refillMs;
    const { remaining, resetMs } = result;
    const status = { retryAfterMs: 0, remaining, resetMs, refillMs };
    outcomes[position] = outcomeOf(rule, limit, now, status);
  }
  const { lastCredits } = check.counter;
  const credits = lastCredits && { ...lastCredits, spent: [] };
  check.answer(outcomes, 0, now, NO_GENERATION, now, credits);
}

/**
 * The `sync` option: admits checks in the process, and tells Redis afterwards. Only Redis refuses.
 * An instance holds at most its share of the rule's margin unconfirmed. So when Redis's total reaches
 * the quota, at most the margin is still to come.
 */
export class SyncAllowance {
  /** Until this time, an unknown caller may be a spent one that was evicted, so Redis has to decide. */
  private readonly askUntil = new WeakMap<CounterGroup, number>();

  constructor(
    private readonly writeBack: WriteBack,
    private readonly dispatcher: Dispatcher,
    private readonly fleet: Pick<Fleet, 'clock' | 'instances'>,
  ) {}

  /** Charges `cost` and answers the check, if this instance's share covers it. */
  admit(check: Check, cost: number, sync: Sync): boolean {
    const { counter, rule } = check;
    const share = sync.margin / this.fleet.instances;
    const unconfirmed = unconfirmedCost(counter, rule) + cost;
    const isStale = counter.segments !== undefined || counter.staleUntil !== undefined;
    if (cost <= 0 || unconfirmed > share || isStale || this.dispatcher.isDown(counter))
      return false;
    const now = this.fleet.clock();
    const mustAsk = counter.lastAnswer
      ? counter.lastRule !== rule || isNearlySpent(counter.lastAnswer, rule, sync)
      : now < (this.askUntil.get(counter.group) ?? 0);
    const write = mustAsk ? undefined : this.writeBack.defer(check, cost, now, sync.everyMs);
    if (!write) return false;
    estimate(check, unconfirmed, now);
    check.pendingWrite = write;
    // Send at half of the share, so that the answer is back before the rest runs out.
    if (2 * write.cost >= share) this.writeBack.send(counter);
    return true;
  }

  /** Settles without Redis if it can: a refund of an unsent use, or a cost that the share covers. */
  settle(charge: Check, use: PendingWrite, cost: number): Check | undefined {
    const { counter, rule } = charge;
    const settled = charge.unanswered();
    // Only Redis can add to the day of the charge, once that is over.
    if (cost >= 0 && !inSameRows(rule, charge.chargedAt, this.fleet.clock())) return undefined;
    if (cost >= 0) return rule.sync && this.admit(settled, cost, rule.sync) ? settled : undefined;
    const unconfirmed = unconfirmedCost(counter, rule);
    const canEstimate = unconfirmed < Infinity && (counter.lastRule ?? rule) === rule;
    if (use.state !== 'waiting' || !canEstimate) {
      this.writeBack.send(counter);
      return undefined;
    }
    this.writeBack.journal.refund(counter, use, { cost, slots: 0 }, 0);
    estimate(settled, unconfirmed + cost, this.fleet.clock());
    return settled;
  }

  evicted(counter: Counter): void {
    const { group, lastAnswer: last, lastRule: rule, staleUntil } = counter;
    if (staleUntil || (last && rule?.sync && isNearlySpent(last, rule, rule.sync)))
      this.askUntil.set(group, Math.max(counter.expiresAt, this.askUntil.get(group) ?? 0));
  }
}
