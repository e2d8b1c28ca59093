import { hostname } from 'node:os';
import { Identity, type Customer } from '../model/identity.js';
import { countryCode } from '../policy/parse/countries.js';
import type { CallerKey } from '../policy/policy-options.js';
import type { Policy } from '../policy/policy.js';
import { occasionalWarning, type Log, type Warn } from '../util/log.js';
import { allOf, andThen, type MaybePromise } from '../util/maybe-promise.js';
import type { Clock } from '../util/time.js';
import { Accounts, type Account } from './accounts.js';
import { parseAddress, type Address } from './addresses.js';
import type { CallerSource } from './caller.js';
import type { IdentifyConfig } from './identify-config.js';
import { LookupCache, type LookupCacheOptions } from './lookup-cache.js';
import { Refreshes } from './refreshes.js';

export interface CallerConfig {
  readonly identify: IdentifyConfig;
  readonly ipv6Prefix: number;
  readonly timeoutMs: number;
}

/** What a caller has under one key of `by`: a name, a ready identity, or nothing. */
type Found = string | Identity | undefined;

const GLOBAL = Identity.of('global', 'all');

/** Turns what is known of a caller into an identity, an organisation and a country. */
export class Callers {
  readonly accounts: Accounts;
  readonly refreshes = new Refreshes();
  private readonly server: Identity;
  private readonly caches: { clear(): void }[] = [];
  private readonly countries: LookupCache<string>;
  private readonly warn: Warn;

  constructor(
    readonly config: CallerConfig,
    readonly clock: Clock,
    log: Log,
  ) {
    const { server = hostname(), apiKey } = config.identify;
    this.server = Identity.of('server', server);
    this.warn = occasionalWarning(log);
    const keys = this.newCache<Account>({
      name: 'identify.apiKey.verify',
      fallback: 'the key counts as unknown',
      cachesSync: true,
    });
    this.accounts = new Accounts(apiKey.verify, keys, this.warn);
    this.countries = this.newCache({
      name: 'identify.country',
      fallback: 'the country counts as unknown',
    });
  }

  newCache<Value>(options: LookupCacheOptions): LookupCache<Value> {
    const { refreshes, clock, config, warn } = this;
    const cache = new LookupCache<Value>(options, refreshes, clock, config.timeoutMs, warn);
    this.caches.push(cache);
    return cache;
  }

  forgetLookups(): void {
    for (const cache of this.caches) cache.clear();
  }

  address(text: string): Address | undefined {
    return parseAddress(text, this.config.ipv6Prefix);
  }

  /** The first of `by` that the caller has, or else its address. */
  identify(policy: Policy, source: CallerSource, from = 0): MaybePromise<Identity | undefined> {
    const { by } = policy;
    for (let index = from; index < by.length; index++) {
      const key = by[index];
      const kind = typeof key === 'string' ? key : 'key';
      const found = this.find(key, policy, source);
      if (found instanceof Promise)
        return found.then((late) =>
          typeof late === 'string'
            ? Identity.of(kind, late)
            : (late ?? this.identify(policy, source, index + 1)),
        );
      if (found !== undefined) return typeof found === 'string' ? Identity.of(kind, found) : found;
    }
    return source.address;
  }

  countryOf(source: CallerSource): MaybePromise<string | undefined> {
    const countryOf = this.config.identify.country?.lookUp;
    const known = source.country();
    const { address } = source;
    if (known !== undefined || !countryOf || !address) return known;
    return this.countries.get({
      key: address.text,
      load: () => countryOf(address.text),
      parse: countryCode,
      callerIds: () => [address.id],
    }).value;
  }

  /** The customer that events name. */
  customerOf(source: CallerSource): MaybePromise<Customer> {
    const account = this.accounts.known(source);
    return andThen(allOf([source.org(), source.user()]), ([org = account?.org, user]) => ({
      org,
      user,
      account: source.account ?? account?.shownId,
    }));
  }

  /** The caller's own organisation, or else that of its API key. */
  private orgOf(policy: Policy, source: CallerSource): MaybePromise<string | undefined> {
    const own = source.org();
    if (typeof own === 'string') return own;
    const ofAccount = (account: Account | undefined): string | undefined => {
      if (!account || account.org || policy.by.at(-1) !== 'org') return account?.org;
      const warning = `An API key has no org, so '${policy.context.name}' counts it by address. Have identify.apiKey.verify give { id, org }.`;
      return void this.warn(warning, warning);
    };
    return andThen(own, (org) => org ?? andThen(this.accounts.of(source), ofAccount));
  }

  private find(key: CallerKey, policy: Policy, source: CallerSource): MaybePromise<Found> {
    switch (key) {
      case 'ip':
        return source.address;
      case 'user':
        return source.user();
      case 'org':
        return this.orgOf(policy, source);
      case 'apiKey':
        return andThen(this.accounts.of(source), (account) => account?.identity);
      case 'country':
        return this.countryOf(source);
      case 'server':
        return this.server;
      case 'global':
        return GLOBAL;
      default:
        return source.ownKey(key, policy);
    }
  }
}
