import type { CallerSource } from '../../callers/caller.js';
import type { Callers } from '../../callers/callers.js';
import type { Terms } from '../../callers/plan-lookup.js';
import { bindingOutcome } from '../../model/decision.js';
import { shortLabel, type Customer, type Identity } from '../../model/identity.js';
import type { Warn } from '../../util/log.js';
import { andThen, attempt, ignore } from '../../util/maybe-promise.js';
import type { Clock } from '../../util/clock.js';
import type { Store } from '../../stores/store.js';
import type { CounterTable } from '../../stores/counters/counter-table.js';
import { seenIn, type FoundTerms, type Result } from '../../telemetry/report.js';
import type { Telemetry } from '../../telemetry/telemetry.js';
import type { Claim } from './policy-check.js';
import type { EventStreams, RefusedEvent } from '../streams/rate-limit-events.js';
import { NearLimitWatch } from '../streams/near-limit.js';

function termsOf({ terms, country }: Claim): FoundTerms | undefined {
  return terms || country ? { tier: terms?.tier, plan: terms?.plan, country } : undefined;
}

function isSpent({ credits, outcomes, rule, cost }: Claim): boolean {
  if ((credits?.left ?? 0) >= Math.max(1, cost)) return false;
  return outcomes.some(({ remaining }, index) => remaining < cost && !rule.limits[index].soft);
}

function doubt({ lookups }: Terms): void {
  for (const lookup of lookups) lookup.doubt();
}

/** What a counter's own identity tells. */
function customerIn({ kind, id, label }: Identity): Customer {
  if (kind === 'apiKey') return label === id ? {} : { account: label };
  return kind === 'org' || kind === 'user' ? { [kind]: label } : {};
}

function refusedEvent(claim: Claim): RefusedEvent {
  const { entry, identity, cost, deniedMs, blockedMs, outcomes, reason } = claim;
  return {
    policy: entry.name,
    caller: identity.toInfo(),
    reason,
    cost,
    retryAfterMs: deniedMs || Math.max(blockedMs, bindingOutcome(outcomes)?.retryAfterMs ?? 0),
    shadow: !claim.enforced,
    degraded: claim.isDegraded,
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
    this.nearLimit = new NearLimitWatch(store, counters, clock, warn, (event, claim, source) =>
      this.withCustomer(event, claim, source, (named) => {
        telemetry.alerted({ ...named, ...seenIn(termsOf(claim)) });
        events.nearLimit.emit(named);
      }),
    );
  }

  /** Of a refused request, only the policies that refused it have decided anything. */
  record(claims: readonly Claim[], allowed: boolean, source?: CallerSource): void {
    const watches = this.telemetry.showsAlerts || this.events.nearLimit.subject.observed;
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index];
      const refused = !claim.fits;
      if (!allowed && !refused) continue;
      if (this.telemetry.enabled) this.count(claim, refused);
      if (refused) this.tellOfRefusal(claim, source);
      else if (watches) this.watch(claim, source);
      if (claim.terms && (refused || isSpent(claim))) doubt(claim.terms);
    }
  }

  watch(claim: Claim, source?: CallerSource): void {
    const wanted = this.telemetry.showsAlerts || this.events.nearLimit.observed;
    if (wanted && claim.enforced && !claim.unsure) this.nearLimit.inspect(claim, source);
  }

  clear(): void {
    this.nearLimit.clear();
  }

  /** The app's functions are not asked about a caller that is counted by its address, as a flood is. */
  private withCustomer<Event extends Customer>(
    event: Event,
    { identity }: Claim,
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

  private count(claim: Claim, refused: boolean): void {
    const { entry, identity, counter, source, enforced } = claim;
    const tally = this.telemetry.tallyOf(entry.name);
    const terms = claim.terms || claim.country ? termsOf(claim) : undefined;
    let result: Result = refused ? (enforced ? 'refused' : 'shadow') : 'allowed';
    if (source !== 'store' && source !== undefined) result = 'degraded';
    tally.count(result, identity, counter, terms);
    if (refused) tally.countRefusal(enforced, identity, counter, terms);
  }

  private tellOfRefusal(claim: Claim, source: CallerSource | undefined): void {
    const { refused } = this.events;
    if (refused.observed)
      this.withCustomer(refusedEvent(claim), claim, source, (event) => refused.emit(event));
  }
}
