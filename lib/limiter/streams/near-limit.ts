import { LRUCache } from 'lru-cache';
import type { CallerSource } from '../../callers/caller.js';
import { isConcurrency, type LimitOutcome } from '../../model/decision.js';
import { MARK, ruleOf, withQuota, type Limit, type Rule } from '../../model/limit.js';
import { warnOfFailure, type Warn } from '../../util/log.js';
import { andThen, attempt } from '../../util/maybe-promise.js';
import type { Clock } from '../../util/clock.js';
import { Check } from '../../stores/check.js';
import type { Store } from '../../stores/store.js';
import type { CounterTable } from '../../stores/counters/counter-table.js';
import type { NearLimitEvent } from '../../telemetry/report.js';
import type { PolicyCheck } from '../request/policy-check.js';

const MAX_QUIET_KEYS = 100_000;
/** How long to hold off while the store is being asked, or after it could not be. */
const ASKING_MS = 1000;

/** A sliding window's count lingers through the next window, so two keys take turns. */
function turnOf({ algorithm, window }: Limit, at: number): string {
  return algorithm.name === 'sliding-window' ? `~${Math.floor(at / window) % 2}` : '';
}

/**
 * Raises one alert for each caller, limit and window over all instances. The right to raise it is
 * itself a limit in the store, with a quota of one and the same algorithm and window.
 */
export class NearLimitWatch {
  private readonly quietUntil = new LRUCache<string, number>({
    maxSize: MAX_QUIET_KEYS,
    sizeCalculation: () => 1,
  });
  private readonly alertRules = new WeakMap<Limit, Rule>();

  constructor(
    private readonly store: Store,
    private readonly counters: CounterTable,
    private readonly clock: Clock,
    private readonly warn: Warn,
    private readonly alert: (
      event: NearLimitEvent,
      check: PolicyCheck,
      caller?: CallerSource,
    ) => void,
  ) {}

  inspect(check: PolicyCheck, caller?: CallerSource): void {
    const { rule, outcomes, source } = check;
    if (source !== 'store') return;
    for (let position = 0; position < outcomes.length; position++) {
      const outcome = outcomes[position];
      const used = (outcome.quota - outcome.remaining) / outcome.quota;
      if (!(used >= check.policy.nearLimit) || isConcurrency(outcome)) continue;
      this.raiseOnce(check, rule.limits[position], outcome, caller);
    }
  }

  clear(): void {
    this.quietUntil.clear();
  }

  private raiseOnce(
    check: PolicyCheck,
    limit: Limit,
    { policy, name, quota, remaining, resetMs }: LimitOutcome,
    caller: CallerSource | undefined,
  ): void {
    const at = this.clock();
    // No refusal tells of a soft limit that is used up, so that has an alert of its own.
    const stage = limit.soft && remaining === 0 ? '~spent' : '';
    const key = `${check.counter.key}~${limit.id}~${quota}${turnOf(limit, at)}${stage}`;
    if (at < (this.quietUntil.get(key) ?? 0)) return;
    this.quietUntil.set(key, at + ASKING_MS);

    let rule = this.alertRules.get(limit);
    if (!rule)
      this.alertRules.set(
        limit,
        (rule = ruleOf(policy, [withQuota({ ...limit, soft: false }, 1, 1)], MARK)),
      );
    const mark = new Check(this.counters.mark(key, check.counter.hashSlot), rule, 1);
    const onAnswer = (): void => {
      const { fits, source, outcomes } = mark;
      if (source !== 'store') return;
      this.quietUntil.set(key, at + outcomes[0].resetMs);
      if (fits)
        this.alert(
          {
            policy,
            caller: check.identity.toInfo(),
            limit: name,
            quota,
            remaining,
            resetMs,
            at,
          },
          check,
          caller,
        );
    };
    void attempt(
      () => andThen(this.store.consume([mark]), onAnswer),
      warnOfFailure(this.warn, `A near-limit alert under '${policy}'`),
    );
  }
}
