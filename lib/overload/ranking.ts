import type { PlanLookup } from '../callers/plan-lookup.js';
import type { Exchange } from '../http/exchange.js';
import { RequestCaller, type CallerTools } from '../http/request-caller.js';
import { causeOf } from '../util/errors.js';
import { Identity } from '../model/identity.js';
import { allOf, andThen, attempt, type MaybePromise } from '../util/maybe-promise.js';
import { parseChoice } from '../policy/parse/values.js';
import type { OverloadConfig } from './overload-options.js';
import { PRIORITIES, type Priority } from './priority.js';
import { RecentCounts } from './recent-counts.js';

/** Recent look-ups that have found no key: for one address, and in all. Past that, none starts. */
const MAX_FRUITLESS = { address: 32, all: 200 };
const ALL = '';
const UNKNOWN = Identity.of('ip', 'unknown');

export interface Standing {
  readonly priority: Priority;
  readonly caller: Identity;
}

/** A request does not wait for a look-up to join the queue. It may move once that has answered. */
export interface Ranked {
  readonly now: Standing;
  readonly later?: Promise<Standing>;
}

export interface RankingTools extends CallerTools {
  readonly terms: PlanLookup;
}

/** A verified key, or an address that `identify.tier` was asked about. */
type Account = { readonly identity: Identity; readonly tier: string | undefined } | undefined;

/** Finds the priority and the caller of a request that has to wait. */
export class Ranking {
  private readonly fruitless = new RecentCounts();

  constructor(
    private readonly settings: OverloadConfig,
    private readonly tools: RankingTools,
  ) {}

  /** @param declared The priority of its route, which comes before all else. */
  rank(exchange: Exchange, declared: Priority | undefined, time: number): Ranked {
    const source = new RequestCaller(exchange, this.tools);
    const address = source.address ?? UNKNOWN;
    const known = this.tools.callers.accounts.known(source);
    const own = declared ?? this.ask(exchange.request);
    const standing = (priority: Priority | undefined, account: Account): Standing => ({
      priority: priority ?? this.settings.tiers.get(account?.tier as string) ?? 'normal',
      caller: account?.identity ?? address,
    });

    const found = known ? this.lookUp(source) : this.lookUpStranger(source, address, time);
    const sure = andThen(allOf<unknown>([own, found]), ([priority, account]) =>
      standing(priority as Priority | undefined, account as Account),
    );
    if (!(sure instanceof Promise)) return { now: sure };
    return { now: standing(own instanceof Promise ? undefined : own, known), later: sure };
  }

  private ask(request: unknown): MaybePromise<Priority | undefined> {
    const { priority } = this.settings;
    const parse = (given: unknown): Priority | undefined =>
      given ? parseChoice(given, 'Its answer', PRIORITIES) : undefined;
    const fail = (error: unknown): undefined =>
      void this.tools.warn(`overload.priority failed, so it is ignored: ${causeOf(error)}`);
    return (
      priority &&
      andThen(
        attempt<unknown>(() => priority(request), fail),
        (given) => attempt(() => parse(given), fail),
      )
    );
  }

  /** A flood of made-up keys must not become one of queries to a database that is already behind. */
  private lookUpStranger(
    source: RequestCaller,
    address: Identity,
    time: number,
  ): MaybePromise<Account> {
    const { fruitless } = this;
    if (fruitless.get(address.id, time) >= MAX_FRUITLESS.address) return undefined;
    if (fruitless.get(ALL, time) >= MAX_FRUITLESS.all) return undefined;
    const found = this.lookUp(source);
    const asked = this.tools.callers.config.identify.verify && source.apiKey() !== undefined;
    if (!asked && !(found instanceof Promise)) return found;
    const counts = [address.id, ALL];
    for (const key of counts) fruitless.add(key, time);
    return andThen(found, (account) => {
      if (account && account.identity !== address)
        for (const key of counts) fruitless.takeBack(key, time);
      return account;
    });
  }

  /** A key that nothing has verified is no caller, or each made-up one would get a share. */
  private lookUp(source: RequestCaller): MaybePromise<Account> {
    const { callers, terms } = this.tools;
    return andThen(callers.accounts.lookUp(source)?.value, (account) => {
      if (this.settings.tiers.size === 0 || !callers.config.identify.tier) return account;
      const identity = account?.identity ?? source.address ?? UNKNOWN;
      return andThen(terms.askTier(source, identity, account), (tier = account?.tier) => ({
        identity,
        tier,
      }));
    });
  }
}
