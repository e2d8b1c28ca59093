import type { CallerSource } from '../../callers/caller.js';
import type { Callers } from '../../callers/callers.js';
import type { PlanOrTier } from '../../callers/plan-lookup.js';
import { tightestOutcome } from '../../model/decision.js';
import { shortLabel, type Customer, type Identity } from '../../model/identity.js';
import type { Warn } from '../../util/log.js';
import { andThen, attempt, ignore } from '../../util/maybe-promise.js';
import type { Clock } from '../../util/clock.js';
import type { Store } from '../../stores/store.js';
import type { CounterTable } from '../../stores/counters/counter-table.js';
import { seenIn, type FoundTerms, type Result } from '../../telemetry/report.js';
import type { Telemetry } from '../../telemetry/telemetry.js';
import type { PolicyCheck } from './policy-check.js';
import type { EventStreams, RefusedEvent } from '../streams/rate-limit-events.js';
import { NearLimitWatch } from '../streams/near-limit.js';

function termsOf({ planOrTier, country }: PolicyCheck): FoundTerms | undefined {
  return planOrTier || country
    ? { tier: planOrTier?.tier, plan: planOrTier?.plan, country }
    : undefined;
}

function isSpent({ credits, outcomes, rule, cost }: PolicyCheck): boolean {
  if ((credits?.left ?? 0) >= Math.max(1, cost)) return false;
  return outcomes.some(({ remaining }, index) => remaining < cost && !rule.limits[index].soft);
}

function doubt({ lookups }: PlanOrTier): void {
  for (const lookup of lookups) lookup.doubt();
}

/** What a counter's own identity tells. */
function customerIn({ kind, id, label }: Identity): Customer {
  if (kind === 'apiKey') return label === id ? {} : { account: label };
  return kind === 'org' || kind === 'user' ? { [kind]: label } : {};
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

/** Tells statistics, events and the look-ups what a request came to. */
export class Recorder {
  private readonly nearLimit: NearLimitWatch;

  constructor(
    private readonly telemetry: Telemetry,
    private readonly events: EventStreams,
    private readonly callers: Callers,
    store: Store,
    counters: CounterTable,
    clock: Clock,
    warn: Warn,
  ) {
    this.nearLimit = new NearLimitWatch(store, counters, clock, warn, (event, check, source) =>
      this.withCustomer(event, check, source, (named) => {
        telemetry.alerted({ ...named, ...seenIn(termsOf(check)) });
        events.nearLimit.emit(named);
      }),
    );
  }

  /** Of a refused request, only the policies that refused it have decided anything. */
  record(checks: readonly PolicyCheck[], allowed: boolean, source?: CallerSource): void {
    const watches = this.telemetry.showsAlerts || this.events.nearLimit.subject.observed;
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      const refused = !check.fits;
      if (!allowed && !refused) continue;
      if (this.telemetry.enabled) this.count(check, refused);
      if (refused) this.tellOfRefusal(check, source);
      else if (watches) this.watch(check, source);
      if (check.planOrTier && (refused || isSpent(check))) doubt(check.planOrTier);
    }
  }

  watch(check: PolicyCheck, source?: CallerSource): void {
    const wanted = this.telemetry.showsAlerts || this.events.nearLimit.observed;
    if (wanted && check.enforced && !check.unsure) this.nearLimit.inspect(check, source);
  }

  clear(): void {
    this.nearLimit.clear();
  }

  /** The app's functions are not asked about a caller that is counted by its address, as a flood is. */
  private withCustomer<Event extends Customer>(
    event: Event,
    { identity }: PolicyCheck,
    source: CallerSource | undefined,
    emit: (event: Event) => void,
  ): void {
    const asks = source && identity.kind !== 'ip';
    const found = asks ? attempt(() => this.callers.customerOf(source), ignore) : undefined;
    void andThen(found, (customer = customerIn(identity)) => {
      const known = Object.entries(customer).filter(([, text]) => text !== undefined);
      emit({
        ...event,
        ...Object.fromEntries(known.map(([kind, text]) => [kind, shortLabel(text)])),
      });
    });
  }

  private count(check: PolicyCheck, refused: boolean): void {
    const { entry, identity, counter, source, enforced } = check;
    const stats = this.telemetry.statsOf(entry.name);
    const terms = check.planOrTier || check.country ? termsOf(check) : undefined;
    let result: Result = refused ? (enforced ? 'refused' : 'shadow') : 'allowed';
    if (source !== 'store' && source !== undefined) result = 'degraded';
    stats.count(result, identity, counter, terms);
    if (refused) stats.countRefusal(enforced, identity, counter, terms);
  }

  private tellOfRefusal(check: PolicyCheck, source: CallerSource | undefined): void {
    const { refused } = this.events;
    if (refused.observed)
      this.withCustomer(refusedEvent(check), check, source, (event) => refused.emit(event));
  }
}
