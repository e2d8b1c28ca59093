import type { CallerSource } from '../../callers/caller.js';
import type { Callers } from '../../callers/callers.js';
import { tightestOutcome } from '../../model/decision.js';
import { customerIn, shortLabel, type Customer } from '../../model/identity.js';
import type { PolicyStats } from '../../telemetry/policy-stats.js';
import { reportedDetails } from '../../telemetry/report.js';
import type { Telemetry } from '../../telemetry/telemetry.js';
import { andThen, attempt, ignore, type MaybePromise } from '../../util/maybe-promise.js';
import type { NearLimitWatch } from '../streams/near-limit.js';
import type { EventStreams, RefusedEvent } from '../streams/rate-limit-events.js';
import type { PolicyCheck } from './policy-check.js';

/** Whether another request like this one would be refused. */
function isUsedUp({ credits, outcomes, rule, cost }: PolicyCheck): boolean {
  if ((credits?.left ?? 0) >= Math.max(1, cost)) return false;
  return outcomes.some(({ remaining }, index) => remaining < cost && !rule.limits[index].soft);
}

function refusedEvent(check: PolicyCheck): RefusedEvent {
  const { entry, identity, cost, deniedMs, blockedMs, outcomes, reason } = check;
  return {
    policy: entry.name,
    caller: identity.toInfo(),
    reason,
    cost,
    retryAfterMs: deniedMs || Math.max(blockedMs, tightestOutcome(outcomes)?.retryAfterMs ?? 0),
    shadow: !check.enforced,
    degraded: check.isDegraded,
  };
}

/** Feeds answered checks into the statistics and the event streams. */
export class Recorder {
  /** Most decisions are under the same policy as the one before. */
  private stats: PolicyStats | undefined;

  constructor(
    private readonly telemetry: Telemetry,
    private readonly events: EventStreams,
    private readonly callers: Callers,
    private readonly nearLimit: NearLimitWatch,
  ) {}

  /** For a refused request, it records only the policies that refused. */
  record(checks: readonly PolicyCheck[], allowed: boolean, caller?: CallerSource): void {
    const { telemetry } = this;
    const wantsAlerts = telemetry.showsAlerts || this.events.nearLimit.subject.observed;
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      const { fits, planOrTier } = check;
      if (!allowed && fits) continue;
      if (telemetry.enabled) {
        const { name } = check.entry;
        if (this.stats?.policy !== name) this.stats = telemetry.statsOf(name);
        this.stats.count(check);
        telemetry.usage.add(check);
        check.isRecorded = true;
      }
      if (fits && wantsAlerts) this.alertIfNearLimit(check, check.cost, caller);
      if (!fits && this.events.refused.subject.observed) this.emitRefusal(check, caller);
      // A caller who has run out may be about to upgrade, so its plan is looked up again soon.
      if (planOrTier && (!fits || isUsedUp(check)))
        for (const lookup of planOrTier.lookups) lookup.recheck();
    }
  }

  /** @param change How much a settlement is about to add to the check's cost. */
  correct(check: PolicyCheck, change: number): void {
    if (check.isRecorded && this.telemetry.enabled) this.telemetry.usage.add(check, change);
  }

  /** @param change How far the check's latest answer has moved the usage. */
  alertIfNearLimit(check: PolicyCheck, change: number, caller?: CallerSource): void {
    const isWanted = this.telemetry.showsAlerts || this.events.nearLimit.subject.observed;
    if (isWanted && check.enforced && !check.unsure) this.emitAlerts(check, change, caller);
  }

  private emitRefusal(check: PolicyCheck, caller?: CallerSource): void {
    const event = refusedEvent(check);
    void andThen(this.customerOf(check, caller), (customer) =>
      this.events.refused.emit({ ...event, ...customer }),
    );
  }

  private emitAlerts(check: PolicyCheck, change: number, caller?: CallerSource): void {
    const leftOut = caller?.reserves && change > 1 ? change : 0;
    this.nearLimit.inspect(check, change, leftOut, (event) =>
      andThen(this.customerOf(check, caller), (customer) => {
        this.telemetry.alerted({ ...event, ...customer, ...reportedDetails(check.details) });
        this.events.nearLimit.emit({ ...event, ...customer });
      }),
    );
  }

  /** A flood is counted by address, and must not cause calls of the app's `identify` functions. */
  private customerOf({ identity }: PolicyCheck, caller?: CallerSource): MaybePromise<Customer> {
    const mayAsk = caller && identity.kind !== 'ip';
    const found = mayAsk ? attempt(() => this.callers.customerOf(caller), ignore) : undefined;
    return andThen(found, (customer = customerIn(identity)) => {
      const known = Object.entries(customer).filter(([, text]) => text !== undefined);
      return Object.fromEntries(known.map(([kind, text]) => [kind, shortLabel(text)]));
    });
  }
}
