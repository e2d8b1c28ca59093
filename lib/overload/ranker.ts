import type { Account } from '../callers/accounts.js';
import type { PlanLookup } from '../callers/plan-lookup.js';
import type { Exchange } from '../http/exchange.js';
import { RequestCaller, type CallerTools } from '../http/request-caller.js';
import { Identity } from '../model/identity.js';
import { causeOf } from '../util/errors.js';
import { andThen, attempt, type MaybePromise } from '../util/maybe-promise.js';
import { parseChoice } from '../util/parse-values.js';
import type { OverloadConfig } from './overload-options.js';
import { PRIORITIES, type Priority, type Rank } from './priority.js';
import { RecentCounts } from './recent-counts.js';

/** No look-up starts after this many recent ones have found no key, for one address or in all. */
const MAX_MISSES = { address: 32, all: 200 };
const ALL = '';

export interface RankerTools extends CallerTools {
  readonly plans: PlanLookup;
}

/** A verified key, or an address that `identify.tier` was asked about. */
type Found = Pick<Account, 'identity' | 'tier'> | undefined;

/** Finds the priority and the caller of a request that has to wait. */
export class Ranker {
  private readonly misses = new RecentCounts();

  constructor(
    private readonly config: OverloadConfig,
    private readonly tools: RankerTools,
  ) {}

  /**
   * Returns the rank as far as it is known at once. While a look-up is pending, `final` follows it.
   * @param declared The priority of the request's route, which overrides any other.
   */
  rank(
    exchange: Exchange,
    declared: Priority | undefined,
    now: number,
  ): { rank: Rank; final?: Promise<Rank> } {
    const source = new RequestCaller(exchange, this.tools);
    const address = source.address ?? Identity.UNKNOWN;
    const rankOf = (priority: Priority | undefined, found: Found): Rank => ({
      priority: priority ?? this.config.tiers.get(found?.tier as string) ?? 'normal',
      caller: found?.identity ?? address,
    });
    const cached = this.tools.callers.accounts.known(source);
    const own = declared ?? this.askApp(exchange.request);
    const found = cached ? this.lookUp(source, address) : this.lookUpUnknown(source, address, now);
    const final = andThen(own, (priority) => andThen(found, (caller) => rankOf(priority, caller)));
    if (!(final instanceof Promise)) return { rank: final };
    return { rank: rankOf(own instanceof Promise ? undefined : own, cached), final };
  }

  private askApp(request: unknown): MaybePromise<Priority | undefined> {
    const { priority } = this.config;
    if (!priority) return undefined;
    const parse = (given: unknown): Priority | undefined =>
      given ? parseChoice(given, 'Its answer', PRIORITIES) : undefined;
    const fail = (error: unknown): undefined => {
      this.tools.warn(`overload.priority failed, so it is ignored: ${causeOf(error)}`);
    };
    const answer = attempt<unknown>(() => priority(request), fail);
    return andThen(answer, (given) => attempt(() => parse(given), fail));
  }

  /** A flood of made-up keys must not become a flood of queries to a database that is already behind. */
  private lookUpUnknown(
    source: RequestCaller,
    address: Identity,
    now: number,
  ): MaybePromise<Found> {
    const { misses } = this;
    if (misses.get(address.id, now) >= MAX_MISSES.address) return undefined;
    if (misses.get(ALL, now) >= MAX_MISSES.all) return undefined;
    const found = this.lookUp(source, address);
    const hasKey =
      this.tools.callers.config.identify.apiKey.verify && source.apiKey() !== undefined;
    if (!hasKey && !(found instanceof Promise)) return found;
    // The look-up counts as a miss until it has found a key.
    const keys = [address.id, ALL];
    for (const key of keys) misses.add(key, now);
    return andThen(found, (caller) => {
      if (caller && caller.identity !== address) for (const key of keys) misses.subtract(key, now);
      return caller;
    });
  }

  /** Only a verified key is a caller, or each made-up one would get a share of its own. */
  private lookUp(source: RequestCaller, address: Identity): MaybePromise<Found> {
    const { callers, plans } = this.tools;
    return andThen(callers.accounts.lookUp(source)?.value, (account) => {
      if (this.config.tiers.size === 0 || !callers.config.identify.tier) return account;
      const identity = account?.identity ?? address;
      const asked = plans.askTier(source, identity, account);
      return andThen(asked, (tier) => ({ identity, tier: tier ?? account?.tier }));
    });
  }
}
