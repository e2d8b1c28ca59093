import { NO_GENERATION } from '../../model/answer.js';
import { MARK, ruleOf, withQuota } from '../../model/limit.js';
import { Check } from '../../stores/check.js';
import type { CounterTable } from '../../stores/counters/counter-table.js';
import type { Counter } from '../../stores/counters/counter.js';
import { Field } from '../../stores/counters/last-answer.js';
import type { Store } from '../../stores/store.js';
import type { NearLimitEvent } from '../../telemetry/report.js';
import { lruCache } from '../../util/caches.js';
import { warnOfFailure, type Warn } from '../../util/log.js';
import { allOf, andThen, attempt } from '../../util/maybe-promise.js';
import type { Clock } from '../../util/time.js';
import type { PolicyCheck } from '../request/policy-check.js';

const MAX_QUIET_KEYS = 100_000;
/** The pause before the store is asked about the same alert again, if it has not answered. */
const RETRY_MS = 1000;
const SHARE_UNITS = 1e6;

type Alert = (event: NearLimitEvent) => unknown;

/**
 * Raises each alert once over all instances. To agree on who raises it, they charge marks in the store:
 * counters with a quota of 1 and the limit's own window.
 *
 * One mark is for the threshold. The other is for the threshold at the caller's present capacity, which a
 * reset, a grant or a new quota changes. A caller who is over the threshold needs both. One who has just
 * crossed it needs only the second, and so gets a new alert after it has been back under.
 */
export class NearLimitWatch {
  private readonly quietUntil = lruCache<number>(MAX_QUIET_KEYS);
  /** What the running requests of this instance have reserved, and their counter's latest answer. */
  private readonly reservations = new WeakMap<Counter, { cost: number; latest: PolicyCheck }>();

  constructor(
    private readonly store: Store,
    private readonly counters: CounterTable,
    private readonly clock: Clock,
    private readonly warn: Warn,
  ) {}

  /** @param change How far the answer in `check` has moved the usage. 0 if a reservation has ended as it was. */
  inspect(check: PolicyCheck, change: number, leftOut: number, alert: Alert): void {
    const { counter } = check;
    const open = this.reservations.get(counter) ?? { cost: 0, latest: check };
    const reserved = (check.reservedBy ? check.cost : 0) - check.reserved;
    check.reserved += reserved;
    open.cost += reserved;
    if (change !== 0) open.latest = check;
    if (open.cost > 0) this.reservations.set(counter, open);
    else if (reserved !== 0) this.reservations.delete(counter);

    const { latest } = open;
    if (latest.source !== 'store') return;
    for (let position = 0; position < latest.outcomes.length; position++)
      if (!latest.rule.limits[position].concurrent)
        this.judge(latest, position, open.cost + leftOut, change - reserved - leftOut, alert);
  }

  /** A mark has been reset, on this instance or another. */
  rearmed(key: string): void {
    this.quietUntil.delete(key);
  }

  clear(): void {
    this.quietUntil.clear();
  }

  private judge(
    check: PolicyCheck,
    position: number,
    reserved: number,
    change: number,
    alert: Alert,
  ): void {
    const { counter, rule, policy } = check;
    const { policy: name, name: limit, quota, used, remaining, resetMs } = check.outcomes[position];
    const isCredited = position === rule.credited;
    const { used: creditsUsed = 0, left = 0 } = (isCredited && check.credits) || {};
    const total = used + creditsUsed + remaining + left;
    const share = (used + creditsUsed - reserved) / total;
    const before = (used + creditsUsed - reserved - change) / total;
    // With other instances or reservations in between, no single charge may be seen to cross.
    const lowest =
      isCredited && counter.lastShare >= 0
        ? Math.min(before, counter.lastShare / SHARE_UNITS)
        : before;
    if (isCredited) counter.lastShare = Math.ceil(share * SHARE_UNITS) | 0;

    // A soft limit never refuses, so it also gets an alert when it is used up.
    const { nearLimit } = policy;
    const addsLast = rule.limits[position].soft && nearLimit.length > 0 && nearLimit.at(-1) !== 1;
    for (const threshold of addsLast ? [...nearLimit, 1] : nearLimit) {
      if (!(Math.max(share, before) >= threshold)) break;
      const marks = this.marksFor(check, position, threshold, quota + creditsUsed + left);
      if (!marks) break;
      const raise = (): unknown => {
        const figures = { quota, remaining: Math.min(total, remaining + left + reserved), resetMs };
        return alert({
          policy: name,
          caller: check.identity.toInfo(),
          limit,
          threshold,
          ...figures,
          at: this.clock(),
        });
      };
      void attempt(
        () =>
          share >= threshold
            ? this.raiseOnce(marks, lowest < threshold, raise)
            : this.store.reset(marks[0], true),
        warnOfFailure(this.warn, `A near-limit alert under '${name}'`),
      );
    }
  }

  /** The mark for this capacity, and the one for any. */
  private marksFor(
    check: PolicyCheck,
    position: number,
    threshold: number,
    capacity: number,
  ): Check[] | undefined {
    const { counter, rule } = check;
    const limit = rule.limits[position];
    const generation =
      check.generation === NO_GENERATION
        ? counter.lastAnswer?.[Field.generation]
        : check.generation;
    if (generation === undefined) return undefined;
    // A sliding window's count lasts through the next window, so two keys alternate.
    const turn =
      limit.algorithm.name === 'sliding-window'
        ? `~${Math.floor(this.clock() / limit.window) % 2}`
        : '';
    const key = `${counter.key}~${limit.id}~at${threshold}${turn}`;
    const once = ruleOf(rule.policy, [withQuota({ ...limit, soft: false }, 1, 1)], MARK);
    return [`${key}~${capacity}~${generation}`, key].map(
      (own) => new Check(this.counters.mark(own, counter.hashSlot), once, 1),
    );
  }

  private raiseOnce(marks: Check[], hasCrossed: boolean, raise: () => unknown): unknown {
    const at = this.clock();
    const keys = marks.map(({ counter }) => counter.key);
    if (at < (this.quietUntil.get(keys[hasCrossed ? 0 : 1]) ?? 0)) return undefined;
    this.quietUntil.set(keys[hasCrossed ? 0 : 1], at + RETRY_MS);
    const answers = (hasCrossed ? marks.map((mark) => [mark]) : [marks]).map((checks) =>
      this.store.consume(checks),
    );
    return andThen(allOf(answers), ([isOurs]) => {
      if (marks.some(({ source }) => source !== 'store')) return;
      const [first, second] = marks.map(({ outcomes }) => at + outcomes[0].resetMs);
      this.quietUntil.set(keys[0], first);
      this.quietUntil.set(keys[1], hasCrossed ? second : Math.max(first, second));
      if (isOurs) raise();
    });
  }
}
