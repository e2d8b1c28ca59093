import type { Fleet } from '../../../model/fleet.js';
import type { Rule, Sync } from '../../../model/limit.js';
import type { Check } from '../../check.js';
import type { BatchQueues } from '../batch/batch-queues.js';
import type { Counter, CounterGroup } from '../../counters/counter.js';
import { BLOCKED_MS, LIMIT_SIZE, USED, type LastAnswer } from '../../counters/last-answer.js';
import type { WriteBack } from '../write-back/write-back.js';
import { estimate } from './estimate.js';
import type { Leases } from './leases.js';

/** Whether an answer has left so little that only Redis may admit more. */
function isNearlySpent(last: LastAnswer, { limits }: Rule, { margin }: Sync): boolean {
  for (let position = 0; position < limits.length; position++)
    if (limits[position].burst - last[USED + position * LIMIT_SIZE] < margin) return true;
  return last[BLOCKED_MS] > 0;
}

/** The use that Redis has not confirmed, sent or not. Without bound if some is of another kind. */
export function owedBy({ owed }: Counter, rule: Rule): number {
  let sum = 0;
  for (let entry = owed; entry; entry = entry.next)
    sum += entry.isDeferred && entry.rule === rule ? entry.cost : Infinity;
  return sum;
}

/**
 * What an instance may admit without asking Redis. A lease pays for it in advance, and `sync` afterwards.
 * It never refuses: Redis does.
 *
 * After an answer that left room, or before the first, `sync` admits at most this instance's share of the
 * rule's margin that the answer does not hold. So when Redis's total reaches the quota, at most the
 * margin is yet to come.
 */
export class Allowance {
  /** Until then, a caller that is not known may be a spent one that was evicted. */
  private readonly doubtedUntil = new WeakMap<CounterGroup, number>();

  constructor(
    private readonly leases: Leases,
    private readonly writeBack: WriteBack,
    private readonly queues: BatchQueues,
    private readonly fleet: Pick<Fleet, 'clock' | 'instances'>,
  ) {}

  /** Takes `cost` in the process and answers the check, if the allowance covers that. */
  admit(check: Check, cost: number): boolean {
    const { lease, sync } = check.rule;
    return sync ? this.borrow(check, cost, sync) : lease !== undefined && this.leases.spend(check);
  }

  evicted(counter: Counter): void {
    const { group, lastAnswer: last, lastRule: rule, staleUntil } = counter;
    if (staleUntil || (last && rule?.sync && isNearlySpent(last, rule, rule.sync)))
      this.doubtedUntil.set(group, Math.max(counter.expiresAt, this.doubtedUntil.get(group) ?? 0));
  }

  private borrow(check: Check, cost: number, sync: Sync): boolean {
    const { counter, rule } = check;
    const { lastAnswer } = counter;
    const share = sync.margin / this.fleet.instances;
    const owed = owedBy(counter, rule) + cost;
    const isStale = counter.state !== undefined || counter.staleUntil !== undefined;
    if (cost <= 0 || owed > share || isStale || this.queues.isDown(counter)) return false;
    const now = this.fleet.clock();
    const mustAsk = lastAnswer
      ? counter.lastRule !== rule || isNearlySpent(lastAnswer, rule, sync)
      : now < (this.doubtedUntil.get(counter.group) ?? 0);
    const entry = mustAsk ? undefined : this.writeBack.defer(check, cost, now, sync.everyMs);
    if (!entry) return false;
    estimate(check, lastAnswer, owed, now);
    check.use = entry;
    // Sent at half, the answer is back before the share runs out.
    if (2 * entry.cost >= share) this.writeBack.send(counter);
    return true;
  }
}
