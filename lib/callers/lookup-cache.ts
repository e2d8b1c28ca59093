import { detached, digest } from '../model/identity.js';
import { lruCache } from '../util/caches.js';
import { causeOf } from '../util/errors.js';
import type { Warn } from '../util/log.js';
import { andThen, inTime, isThenable, type MaybePromise } from '../util/maybe-promise.js';
import type { Clock } from '../util/time.js';
import { Lookup } from './lookup.js';
import type { Refreshes } from './refreshes.js';

export const MAX_ENTRIES = 50_000;
const MAX_KEY_LENGTH = 256;
const MAX_IN_FLIGHT = 10_000;
const RETRY_AFTER_ERROR_MS = 1000;
const RETRY_AFTER_TIMEOUT_MS = 5000;

/** A counter, which holds a cache entry in far less memory than the cache's own map would. */
export interface LookupHolder {
  lookup: unknown;
}

export interface Query<Value> {
  readonly key: string;
  /** Holds the entry, in place of `key`. */
  readonly holder?: LookupHolder;
  /** Calls the app's function, and `makePrivate` if its answer depends on more than `key`. */
  readonly load: (makePrivate: () => void) => unknown;
  readonly parse: (answer: unknown, previous: Value | undefined) => Value | undefined;
  /** A refresh of any of these callers invalidates the answer. */
  readonly callerIds: (value: Value | undefined) => string[];
  /** Removed from an error's message before that is logged. */
  readonly secret?: string;
}

export interface LookupCacheOptions {
  /** Names the app's function in the log. */
  readonly name: string;
  /** Tells the log what happens to a caller while the function fails. */
  readonly fallback: string;
  readonly maxEntries?: number;
  /** Also cache the answers that come without a promise. */
  readonly cachesSync?: boolean;
}

function shortened(key: string): string {
  return key.length > MAX_KEY_LENGTH ? `\0${digest(key)}` : key;
}

/** Caches a function of the app's, with one call in flight for each key. It never throws or rejects. */
export class LookupCache<Value> {
  private readonly lookups = lruCache<Lookup<Value>>(this.options.maxEntries ?? MAX_ENTRIES);
  private inFlight = 0;

  constructor(
    private readonly options: LookupCacheOptions,
    private readonly refreshes: Refreshes,
    private readonly clock: Clock,
    private readonly timeoutMs: number,
    private readonly warn: Warn,
  ) {}

  /** Gives the cached entry, and starts a look-up if that is missing or out of date. */
  get(query: Query<Value>): Lookup<Value> {
    const { holder } = query;
    const key = shortened(query.key);
    const held = holder ? (holder.lookup as Lookup<Value> | undefined) : this.lookups.get(key);
    const cached = held?.isPrivate ? undefined : held;
    if (cached && !this.wasRefreshed(cached, query))
      return this.clock() < cached.expiresAt ? cached : this.load(cached, query);

    const lookup = this.load(cached?.replacement() ?? new Lookup(this.clock()), query);
    if (holder) holder.lookup = lookup;
    else if (lookup.isPrivate) this.lookups.delete(key);
    else this.lookups.set(detached(key), lookup);
    return lookup;
  }

  /** Waits for the answer of a function that may make it private. Adds its entry to `used`. */
  answer(used: Lookup<unknown>[], query: Query<Value>): MaybePromise<Value | undefined> {
    let isOwn = false;
    const load: Query<Value>['load'] = (makePrivate) => {
      isOwn = true;
      return query.load(makePrivate);
    };
    const found = this.get({ ...query, load });
    return andThen(found.value, (value) => {
      // The call that this request has waited for may turn out to be for another request alone.
      const lookup = isOwn || !found.isPrivate ? found : this.load(new Lookup(this.clock()), query);
      used.push(lookup);
      return lookup === found ? value : lookup.value;
    });
  }

  /** The quick path: gives the entry of `holder` if it is certainly up to date. */
  ready(holder: LookupHolder): Lookup<Value> | undefined {
    const lookup = holder.lookup as Lookup<Value> | undefined;
    const isFresh = lookup?.freshAt === this.refreshes.latest && !lookup.isPrivate;
    return isFresh && this.clock() < lookup.expiresAt ? lookup : undefined;
  }

  /** Gives the latest answer, however old, and starts no look-up. */
  peek(key: string): Value | undefined {
    return this.lookups.peek(shortened(key))?.lastGood;
  }

  clear(): void {
    this.lookups.clear();
  }

  private wasRefreshed(lookup: Lookup<Value>, { callerIds }: Query<Value>): boolean {
    const { refreshes } = this;
    const { value, freshAt } = lookup;
    if (freshAt === refreshes.latest) return false;
    // An answer in flight may yet name a caller who was refreshed, so it is checked again later.
    if (value instanceof Promise) return refreshes.anySince(freshAt, callerIds(undefined));
    if (refreshes.anySince(freshAt, callerIds(value))) return true;
    lookup.freshAt = refreshes.latest;
    return false;
  }

  /** Calls the app's function. An answer that comes after the timeout serves later requests. */
  private load(lookup: Lookup<Value>, { load, parse, secret }: Query<Value>): Lookup<Value> {
    const { name, fallback, cachesSync } = this.options;
    const succeed = (answer: unknown): Value | undefined =>
      lookup.succeed(parse(answer, lookup.lastGood), this.clock());
    const fail = (error: unknown, retryInMs = RETRY_AFTER_ERROR_MS): Value | undefined => {
      const cause = secret ? causeOf(error).replaceAll(secret, '***') : causeOf(error);
      this.warn(
        `${name} failed (${cause}), so unless an earlier answer is known, ${fallback}.`,
        name,
      );
      return lookup.fail(this.clock(), retryInMs);
    };

    lookup.begin(this.clock());
    lookup.freshAt = this.refreshes.latest;
    if (this.inFlight >= MAX_IN_FLIGHT) {
      fail('too many look-ups are waiting');
      return lookup;
    }
    try {
      const answer = load(() => (lookup.isPrivate = true));
      if (isThenable(answer)) {
        this.inFlight++;
        const settled = Promise.resolve(answer).then(succeed).catch(fail);
        lookup.value = Promise.resolve(inTime(settled, this.timeoutMs))
          .catch((error: unknown) => fail(error, RETRY_AFTER_TIMEOUT_MS))
          .finally(() => this.inFlight--);
        return lookup;
      }
      succeed(answer);
    } catch (error) {
      fail(error);
    }
    if (!cachesSync) lookup.isPrivate = true;
    return lookup;
  }
}
