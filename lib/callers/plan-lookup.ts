import { idsOfNames, type Identity } from '../model/identity.js';
import { tierName } from '../policy/parse/policy-fields.js';
import { Plan } from '../policy/plan.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { KnownCaller } from '../policy/policy-options.js';
import { RateLimitConfigError } from '../util/errors.js';
import { allOf, andThen, type MaybePromise } from '../util/maybe-promise.js';
import type { Account } from './accounts.js';
import type { CallerSource } from './caller.js';
import type { Callers } from './callers.js';
import { FactReads, watched } from './fact-reads.js';
import { isNothing } from './ids.js';
import type { LookupCache, LookupHolder } from './lookup-cache.js';
import type { Lookup } from './lookup.js';

const MAX_PLANS = 200_000;
const FALLBACK = 'the caller gets the base limit';

export interface PlanOrTier {
  readonly plan: Plan | undefined;
  readonly tier: string | undefined;
  /** The cache entries that the plan or the tier came from. */
  readonly lookups: readonly Lookup<unknown>[];
}

/** The table of counters, where most plans are cached. */
interface Counters {
  of(prefix: string, identity: Identity): LookupHolder;
  list(counter: LookupHolder): LookupHolder;
}

function idsOf({ user, org, apiKey }: KnownCaller, identity: Identity): string[] {
  return [identity.id, ...idsOfNames({ user, org, apiKey })];
}

function parseTier(answer: unknown): string | undefined {
  if (typeof answer !== 'object' || answer === null) return tierName(answer);
  throw new TypeError("it gave an object, not a tier's name");
}

/** Asks the app what a caller has paid for, through a policy's `plan` and `identify.tier`. */
export class PlanLookup {
  private readonly tiers: LookupCache<string>;
  private readonly tierReads = new FactReads(['user', 'org', 'apiKey']);
  private readonly plans = new Map<PolicyEntry, { cache: LookupCache<Plan>; reads: FactReads }>();

  constructor(
    private readonly callers: Callers,
    private readonly counters: Counters,
  ) {
    this.tiers = callers.newCache({ name: 'identify.tier', fallback: FALLBACK });
  }

  find(
    entry: PolicyEntry,
    source: CallerSource,
    identity: Identity,
    counter = this.counters.of(entry.prefix, identity),
  ): MaybePromise<PlanOrTier> {
    if (!entry.current.plan && source.tier !== undefined)
      return { plan: undefined, tier: source.tier, lookups: [] };
    const verified = this.callers.accounts.lookUp(source);
    // The quick path: most plans depend on the organisation alone, so no other fact is needed.
    const plans = identity.kind === 'org' ? this.plans.get(entry) : undefined;
    const ready = plans?.reads.facts.length === 1 ? plans.cache.ready(counter) : undefined;
    if (!(ready?.value instanceof Plan))
      return this.lookUp(entry, source, identity, counter, verified);
    // This plan does not depend on the API key, so a failure to verify the key does not matter.
    const lookups = verified && !verified.failed ? [verified, ready] : [ready];
    return { plan: ready.value, tier: undefined, lookups };
  }

  /** What `identify.tier` says of a caller, apart from any policy. */
  askTier(
    source: CallerSource,
    identity: Identity,
    account: Account | undefined,
  ): MaybePromise<string | undefined> {
    const caller = this.factsOf(source, identity, account);
    return andThen(caller, (facts) => this.tierOf(source, facts, identity, []));
  }

  private lookUp(
    entry: PolicyEntry,
    source: CallerSource,
    identity: Identity,
    counter: LookupHolder,
    verified: Lookup<Account> | undefined,
  ): MaybePromise<PlanOrTier> {
    const { plan: hasPlan, hasTiers } = entry.current;
    const { accounts, config } = this.callers;
    const asksTier = hasTiers && config.identify.tier && source.tier === undefined;
    const lookups: Lookup<unknown>[] = verified ? [verified] : [];
    return andThen(verified ? verified.value : accounts.of(source), (account) => {
      const withTier = (tier = source.tier ?? account?.tier): PlanOrTier => {
        // A look-up that has failed is no guess: its caller's credits wait for the answer.
        if (hasTiers && !verified && source.omitsTier && !lookups.some(({ failed }) => failed))
          this.requireNoTierInKey(entry, identity);
        return { plan: undefined, tier, lookups };
      };
      if (!hasPlan && !asksTier) return withTier();

      return andThen(this.factsOf(source, identity, account), (caller) =>
        andThen(
          hasPlan && this.planOf(entry, source, caller, identity, counter, lookups),
          (plan) => {
            if (plan) return { plan, tier: undefined, lookups };
            if (!asksTier) return withTier();
            return andThen(this.tierOf(source, caller, identity, lookups), withTier);
          },
        ),
      );
    });
  }

  /** Requests with a key share this counter. Under a guessed base limit, credits would be spent early. */
  private requireNoTierInKey({ name }: PolicyEntry, { kind }: Identity): void {
    const { tier, apiKey } = this.callers.config.identify;
    if (tier || !apiKey.verify || (kind !== 'org' && kind !== 'apiKey')) return;
    throw new RateLimitConfigError(
      `Policy '${name}' has tiers, and only an API key can tell this caller's. Give its apiKey or its tier too, or tier: null if it has none.`,
    );
  }

  private factsOf(
    source: CallerSource,
    identity: Identity,
    account: Account | undefined,
  ): MaybePromise<KnownCaller> {
    const facts = [source.user(), source.org(), this.callers.countryOf(source)];
    return andThen(allOf(facts), (found) => ({
      user: found[0],
      org: found[1] ?? account?.org,
      apiKey: account?.id,
      key: identity.ownKey,
      ip: source.address?.text,
      country: found[2],
      tier: source.tier ?? account?.tier,
    }));
  }

  private tierOf(
    source: CallerSource,
    caller: KnownCaller,
    identity: Identity,
    lookups: Lookup<unknown>[],
  ): MaybePromise<string | undefined> {
    const { request } = source;
    const { tier } = this.callers.config.identify;
    const reads = this.tierReads;
    return this.tiers.answer(lookups, {
      // An answer that was given without a request must not serve a call that has one.
      key: `${request !== undefined} ${reads.keyOf(caller, identity)}`,
      load: (makePrivate) =>
        tier?.(reads.watch(caller, identity, makePrivate), watched(request, makePrivate)),
      parse: parseTier,
      callerIds: () => idsOf(caller, identity),
      secret: source.apiKey(),
    });
  }

  private planOf(
    entry: PolicyEntry,
    source: CallerSource,
    caller: KnownCaller,
    identity: Identity,
    counter: LookupHolder,
    lookups: Lookup<unknown>[],
  ): MaybePromise<Plan | undefined> {
    let plans = this.plans.get(entry);
    if (!plans) {
      const name = `The plan of '${entry.name}'`;
      const options = { name, fallback: FALLBACK, maxEntries: MAX_PLANS, cachesSync: true };
      plans = { cache: this.callers.newCache(options), reads: new FactReads(['org']) };
      this.plans.set(entry, plans);
    }
    const { cache, reads } = plans;
    const key = reads.keyOf(caller, identity);
    return cache.answer(lookups, {
      key,
      // An answer that is the same for all of a counter's requests is kept with the counter.
      holder: key === identity.id ? this.counters.list(counter) : undefined,
      load: (makePrivate) => entry.current.plan?.(reads.watch(caller, identity, makePrivate)),
      parse: (answer, previous) =>
        isNothing(answer) ? undefined : Plan.of(answer, entry.current, previous),
      callerIds: () => idsOf(caller, identity),
      secret: caller.apiKey && source.apiKey(),
    });
  }
}
