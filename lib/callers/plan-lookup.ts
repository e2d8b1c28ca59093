// Asks the app what a caller has paid for: a policy's `plan`, and `identify.tier`.
import { idsOfNames, type Identity } from '../model/identity.js';
import { allOf, andThen, type MaybePromise } from '../util/maybe-promise.js';
import { tierName } from '../policy/parse/policy-fields.js';
import { Plan } from '../policy/plan.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { KnownCaller } from '../policy/policy-options.js';
import type { Account } from './accounts.js';
import type { CallerSource } from './caller.js';
import type { Callers } from './callers.js';
import { isNothing } from './ids.js';
import type { Home, Lookup, LookupCache, Question } from './lookup-cache.js';
import { watched } from './watched.js';

const MAX_PLANS = 200_000;

export interface PlanOrTier {
  readonly plan: Plan | undefined;
  readonly tier: string | undefined;
  /** The cached answers that they rest on. */
  readonly lookups: readonly Lookup<unknown>[];
}

/** The table of counters, as the home of plans. */
interface Counters {
  of(prefix: string, identity: Identity): Home;
  list(counter: Home): Home;
}

type Fact = keyof KnownCaller;

/** The facts that the counter's id stands for, which never differ between its requests. */
const OWN_FACTS: Partial<Record<Identity['kind'], Fact>> = {
  user: 'user',
  org: 'org',
  apiKey: 'apiKey',
  key: 'key',
  country: 'country',
};

function idsOf({ user, org, apiKey }: KnownCaller, identity: Identity): string[] {
  return [identity.id, ...idsOfNames({ user, org, apiKey })];
}

function readTier(answer: unknown): string | undefined {
  if (typeof answer !== 'object' || answer === null) return tierName(answer);
  throw new TypeError("it gave an object, not a tier's name");
}

/** A function's answers. One is shared by the callers of a counter who agree in all that it has read. */
interface Answers<Value> {
  readonly cache: LookupCache<Value>;
  /** The facts that the function has read so far. */
  readonly reads: Fact[];
}

/** The part of a question that follows what a function reads of a caller. */
function asking(
  reads: Fact[],
  caller: KnownCaller,
  { kind }: Identity,
  key: string,
  ask: (caller: KnownCaller, onUse: () => void) => unknown,
): Pick<Question<unknown>, 'key' | 'load'> {
  const own = OWN_FACTS[kind];
  const varying = reads.filter((fact) => fact !== own && caller[fact] !== undefined);
  const known = reads.length;
  // A caller that is named by a hashed id has lost its text, and must not answer for those who have it.
  const id = own && caller[own] === undefined ? `?${key}` : key;
  return {
    key: varying.length === 0 ? id : id + JSON.stringify(caller, varying),
    load: (onUse) => {
      const noteRead = (property: unknown): void => {
        const fact = property as Fact;
        if (fact === own || !Object.hasOwn(caller, fact)) return;
        if (!reads.includes(fact)) reads.push(fact);
        // The key of this answer lacks that fact.
        if (reads.indexOf(fact) >= known) onUse();
      };
      return ask(watched(caller, noteRead), onUse);
    },
  };
}

export class PlanLookup {
  private readonly tiers: Answers<string>;
  private readonly plans = new Map<PolicyEntry, Answers<Plan>>();

  constructor(
    private readonly callers: Callers,
    private readonly counters: Counters,
  ) {
    const cache = callers.newCache<string>('identify.tier', 'the caller gets the base limit');
    this.tiers = { cache, reads: ['user', 'org', 'apiKey'] };
  }

  find(
    entry: PolicyEntry,
    source: CallerSource,
    identity: Identity,
    counter = this.counters.of(entry.prefix, identity),
  ): MaybePromise<PlanOrTier> {
    const { plan } = entry.current;
    if (!plan && source.tier !== undefined) return { plan, tier: source.tier, lookups: [] };
    const verified = this.callers.accounts.lookUp(source);
    const ready = plan && this.readyPlan(entry, identity, counter);
    if (!(ready?.value instanceof Plan))
      return this.lookUp(entry, source, identity, counter, verified);
    // This plan does not rest on the key, so a failure to verify that leaves it sure.
    const lookups = verified && !verified.failed ? [verified, ready] : [ready];
    return { plan: ready.value, tier: undefined, lookups };
  }

  /** What `identify.tier` says of a caller, apart from any policy. */
  askTier(
    source: CallerSource,
    identity: Identity,
    account: Account | undefined,
  ): MaybePromise<string | undefined> {
    return andThen(this.factsOf(source, identity, account), (caller) =>
      this.tierOf(source, caller, identity, []),
    );
  }

  private lookUp(
    entry: PolicyEntry,
    source: CallerSource,
    identity: Identity,
    counter: Home,
    verified: Lookup<Account> | undefined,
  ): MaybePromise<PlanOrTier> {
    const { plan, hasTiers } = entry.current;
    const { accounts, config } = this.callers;
    const lookups: Lookup<unknown>[] = verified ? [verified] : [];
    return andThen(verified ? verified.value : accounts.of(source), (account) => {
      const withTier = (tier = source.tier ?? account?.tier): PlanOrTier => ({
        plan: undefined,
        tier,
        lookups,
      });
      const asksTier = hasTiers && config.identify.tier && source.tier === undefined;
      if (!plan && !asksTier) return withTier();

      return andThen(this.factsOf(source, identity, account), (caller) =>
        andThen(plan && this.planOf(entry, caller, identity, counter, lookups), (found) => {
          if (found) return { plan: found, tier: undefined, lookups };
          return asksTier
            ? andThen(this.tierOf(source, caller, identity, lookups), withTier)
            : withTier();
        }),
      );
    });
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
    // An answer that was given without a request must not stand for one that reads it.
    const key = `${request !== undefined} ${identity.id}`;
    const answered = this.tiers.cache.answered({
      ...asking(this.tiers.reads, caller, identity, key, (facts, onUse) =>
        tier?.(facts, watched(request, onUse)),
      ),
      read: readTier,
      about: () => idsOf(caller, identity),
      secret: source.apiKey(),
    });
    return andThen(answered, ({ lookup, value }) => (lookups.push(lookup), value));
  }

  /** Most plans depend on the organisation alone, and then nothing else has to be found out. */
  private readyPlan(
    entry: PolicyEntry,
    identity: Identity,
    counter: Home,
  ): Lookup<Plan> | undefined {
    const { cache, reads } = this.plansOf(entry);
    return identity.kind === 'org' && reads.length === 1 ? cache.ready(counter) : undefined;
  }

  private planOf(
    entry: PolicyEntry,
    caller: KnownCaller,
    identity: Identity,
    counter: Home,
    lookups: Lookup<unknown>[],
  ): MaybePromise<Plan | undefined> {
    const { cache, reads } = this.plansOf(entry);
    const { id } = identity;
    const { key, load } = asking(reads, caller, identity, id, (facts) =>
      entry.current.plan?.(facts),
    );
    // An answer that is the same for all of a counter's requests is kept with the counter.
    const home = key === id ? this.counters.list(counter) : undefined;
    const answered = cache.answered({
      key,
      home,
      load,
      read: (answer, previous) =>
        isNothing(answer) ? undefined : Plan.of(answer, entry.current, previous),
      about: () => idsOf(caller, identity),
    });
    return andThen(answered, ({ lookup, value }) => (lookups.push(lookup), value));
  }

  private plansOf(entry: PolicyEntry): Answers<Plan> {
    let plans = this.plans.get(entry);
    if (!plans) {
      const cache = this.callers.newCache<Plan>(
        `The plan of '${entry.name}'`,
        'the caller gets the base limit',
        { maxEntries: MAX_PLANS, keepsImmediate: true },
      );
      this.plans.set(entry, (plans = { cache, reads: ['org'] }));
    }
    return plans;
  }
}
