import { isConcurrency, type LimitOutcome } from '../../model/decision.js';
import { MARK, ruleOf, withQuota, type Limit } from '../../model/limit.js';
import { Check } from '../../stores/check.js';
import type { CounterTable } from '../../stores/counters/counter-table.js';
import type { Store } from '../../stores/store.js';
import type { NearLimitEvent } from '../../telemetry/report.js';
import { lruCache } from '../../util/caches.js';
import { warnOfFailure, type Warn } from '../../util/log.js';
import { andThen, attempt } from '../../util/maybe-promise.js';
import type { Clock } from '../../util/time.js';
import type { PolicyCheck } from '../request/policy-check.js';

const MAX_QUIET_KEYS = 100_000;
/** The pause before the store is asked about the same alert again, if it has not answered. */
const RETRY_MS = 1000;

type Alert = (event: NearLimitEvent) => unknown;

function alertKey(check: PolicyCheck, limit: Limit, outcome: LimitOutcome, now: number): string {
  // A sliding window's count lasts through the next window, so two keys alternate.
  const isSliding = limit.algorithm.name === 'sliding-window';
  const turn = isSliding ? `~${Math.floor(now / limit.window) % 2}` : '';
  // A soft limit never refuses, so it gets a second alert when it is used up.
  const spent = limit.soft && outcome.remaining === 0 ? '~spent' : '';
  return `${check.counter.key}~${limit.id}~${outcome.quota}${turn}${spent}`;
}

/**
 * Raises one alert for each caller, limit and window over all instances. To agree on who raises it,
 * they charge a counter in the store that has a quota of 1 and the limit's own window.
 */
export class NearLimitWatch {
  private readonly quietUntil = lruCache<number>(MAX_QUIET_KEYS);

  constructor(
    private readonly store: Store,
    private readonly counters: CounterTable,
    private readonly clock: Clock,
    private readonly warn: Warn,
  ) {}

  inspect(check: PolicyCheck, alert: Alert): void {
    if (check.source !== 'store') return;
    for (let position = 0; position < check.outcomes.length; position++) {
      const outcome = check.outcomes[position];
      const usedShare = (outcome.quota - outcome.remaining) / outcome.quota;
      if (usedShare >= check.policy.nearLimit && !isConcurrency(outcome))
        this.raiseOnce(check, check.rule.limits[position], outcome, alert);
    }
  }

  clear(): void {
    this.quietUntil.clear();
  }

  private raiseOnce(check: PolicyCheck, limit: Limit, outcome: LimitOutcome, alert: Alert): void {
    const at = this.clock();
    const key = alertKey(check, limit, outcome, at);
    if (at < (this.quietUntil.get(key) ?? 0)) return;
    this.quietUntil.set(key, at + RETRY_MS);

    const { policy, name, quota, remaining, resetMs } = outcome;
    const caller = check.identity.toInfo();
    const once = ruleOf(policy, [withQuota({ ...limit, soft: false }, 1, 1)], MARK);
    const mark = new Check(this.counters.mark(key, check.counter.hashSlot), once, 1);
    const onAnswer = (): void => {
      if (mark.source !== 'store') return;
      this.quietUntil.set(key, at + mark.outcomes[0].resetMs);
      if (mark.fits) alert({ policy, caller, limit: name, quota, remaining, resetMs, at });
    };
    void attempt(
      () => andThen(this.store.consume([mark]), onAnswer),
      warnOfFailure(this.warn, `A near-limit alert under '${policy}'`),
    );
  }
}
