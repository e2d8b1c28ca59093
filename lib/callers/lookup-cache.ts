import { LRUCache } from 'lru-cache';
import { causeOf } from '../util/errors.js';
import { detached, digest } from '../model/identity.js';
import { andThen, ignore, inTime, isThenable, type MaybePromise } from '../util/maybe-promise.js';
import type { Clock } from '../util/clock.js';
import type { Refreshes } from './refreshes.js';

const MAX_KEY_LENGTH = 256;
const MAX_IN_FLIGHT = 10_000;
const UNTIL_ANSWERED_MS = 2 ** 30;
const FOUND_MS = 30_000;
const NOT_FOUND_MS = 5000;
const FAILED_MS = 1000;
/** How long a look-up that has not answered keeps another from starting. */
const HANGING_MS = 5000;
/** How long an answer stands in for look-ups that fail, so that a database outage demotes nobody. */
const LAST_GOOD_MS = 600_000;
/** A caller in doubt is looked up again five times at once, and then once a second. */
const DOUBT_INTERVAL_MS = 1000;
const DOUBT_BURST = 5;

/** One cached answer. */
export class Lookup<Value> {
  value: MaybePromise<Value | undefined>;
  /** The latest attempt threw, or has not answered in time. */
  failed = false;
  /** It has used the request that started it, so its answer is for no other. */
  ownedBy: object | undefined = undefined;
  /** The latest refresh that is known not to concern this answer. */
  freshAt = 0;
  lastGood: Value | undefined;
  private changedAt = 0;
  // These count from `changedAt`. As times, each would take three times the memory.
  private validMs = 0;
  private lastGoodMs = 0;
  private paidMs = 0;

  get expiresAt(): number {
    return this.changedAt + this.validMs;
  }

  /** Until when it may have to stand in for a look-up that fails. */
  get mattersUntil(): number {
    return this.changedAt + Math.max(this.validMs, this.lastGood ? this.lastGoodMs : 0);
  }

  /** Has the next request look again, since a caller who has run out may be about to upgrade. */
  doubt(): void {
    if (this.failed || this.value instanceof Promise) return;
    this.validMs = Math.min(this.validMs, this.paidMs - DOUBT_BURST * DOUBT_INTERVAL_MS);
  }

  /** Takes over, out of the reach of an answer that is still on its way. */
  successor(): Lookup<Value> {
    const { lastGood, changedAt, lastGoodMs } = this;
    return Object.assign(new Lookup<Value>(), { lastGood, changedAt, lastGoodMs });
  }

  begin(now: number): void {
    this.change(now, UNTIL_ANSWERED_MS);
    this.paidMs += DOUBT_INTERVAL_MS;
  }

  succeed(value: Value | undefined, now: number): Value | undefined {
    this.change(now, value === undefined ? NOT_FOUND_MS : FOUND_MS);
    this.failed = false;
    this.lastGoodMs = LAST_GOOD_MS;
    return (this.value = this.lastGood = value);
  }

  fail(now: number, forMs: number): Value | undefined {
    this.change(now, forMs);
    this.failed = true;
    return (this.value = this.lastGoodMs > 0 ? this.lastGood : undefined);
  }

  private change(now: number, validMs: number): void {
    const elapsed = Math.max(0, Math.floor(now) - this.changedAt);
    this.changedAt = Math.floor(now);
    this.validMs = validMs;
    this.lastGoodMs = Math.max(0, this.lastGoodMs - elapsed) | 0;
    this.paidMs = Math.max(0, this.paidMs - elapsed) | 0;
  }
}

/** Holds an answer in the cache's place, at a fraction of the memory. */
export interface Home {
  lookup: unknown;
}

export interface Question<Value> {
  readonly key: string;
  readonly home?: Home;
  /** Calls the app's function, and `onRequestUsed` if that uses the request. */
  readonly load: (onRequestUsed: () => void) => unknown;
  readonly read: (answer: unknown, previous: Value | undefined) => Value | undefined;
  /** The ids of the callers whose refresh outdates an answer. */
  readonly about: (value: Value | undefined) => string[];
  /** Taken out of an error's message before that is logged. */
  readonly secret?: string;
}

export interface Answered<Value> {
  readonly lookup: Lookup<Value>;
  readonly value: Value | undefined;
}

export interface LookupSettings {
  readonly clock: Clock;
  readonly timeoutMs: number;
  readonly maxEntries: number;
  readonly refreshes: Refreshes;
  /** Whether an answer that came without a promise is cached too. */
  readonly keepsImmediate: boolean;
  readonly onFailure: (cause: string) => void;
}

function shortened(key: string): string {
  return key.length > MAX_KEY_LENGTH ? `\0${digest(key)}` : key;
}

/** Caches a look-up of the app's, with one in flight for each key. It never throws or rejects. */
export class LookupCache<Value> {
  private readonly lookups: LRUCache<string, Lookup<Value>>;
  private inFlight = 0;

  constructor(private readonly settings: LookupSettings) {
    this.lookups = new LRUCache({ maxSize: settings.maxEntries, sizeCalculation: () => 1 });
  }

  get(question: Question<Value>): Lookup<Value> {
    const { home } = question;
    const key = shortened(question.key);
    const cached = home ? (home.lookup as Lookup<Value> | undefined) : this.lookups.get(key);
    const isFresh = cached !== undefined && this.isFresh(cached, question);
    if (isFresh && this.settings.clock() < cached.expiresAt) return cached;

    const keep = (kept: Lookup<Value> | undefined): unknown =>
      home ? (home.lookup = kept) : this.lookups.set(detached(key), kept);
    const lookup = isFresh ? cached : (cached?.successor() ?? new Lookup<Value>());
    lookup.freshAt = this.settings.refreshes.latest;
    const immediate = this.start(lookup, question, () => {
      lookup.ownedBy = question;
      if ((home ? home.lookup : this.lookups.peek(key)) === lookup) keep(undefined);
    });
    if (lookup.ownedBy || (immediate && !this.settings.keepsImmediate)) keep(undefined);
    else if (!isFresh) keep(lookup);
    return lookup;
  }

  /** What `get` would give without asking or waiting, for a caller who can spare the question. */
  ready(home: Home): Lookup<Value> | undefined {
    const { refreshes, clock } = this.settings;
    const lookup = home.lookup as Lookup<Value> | undefined;
    const isReady = lookup?.freshAt === refreshes.latest && !(lookup.value instanceof Promise);
    return isReady && clock() < lookup.expiresAt ? lookup : undefined;
  }

  /** Waits for an answer. If that has turned out to be another request's own, it asks again. */
  answered(question: Question<Value>): MaybePromise<Answered<Value>> {
    const withValue = (lookup: Lookup<Value>): MaybePromise<Answered<Value>> =>
      andThen(lookup.value, (value) => ({ lookup, value }));
    return andThen(withValue(this.get(question)), (answered) => {
      if ((answered.lookup.ownedBy ?? question) === question) return answered;
      const own = new Lookup<Value>();
      this.start(own, question, ignore);
      return withValue(own);
    });
  }

  /** The answer at hand, with nothing asked. */
  known(key: string): Value | undefined {
    const lookup = this.lookups.peek(shortened(key));
    return lookup?.value instanceof Promise ? lookup.lastGood : lookup?.value;
  }

  clear(): void {
    this.lookups.clear();
  }

  private isFresh(lookup: Lookup<Value>, { about }: Question<Value>): boolean {
    const { refreshes } = this.settings;
    if (lookup.freshAt === refreshes.latest) return true;
    const { value } = lookup;
    const isAwaited = value instanceof Promise;
    if (refreshes.anySince(lookup.freshAt, about(isAwaited ? undefined : value))) return false;
    // Whom an awaited answer is about may still turn out to have been refreshed.
    if (!isAwaited) lookup.freshAt = refreshes.latest;
    return true;
  }

  /** Says whether the answer came at once. One that comes after the timeout serves the next request. */
  private start(lookup: Lookup<Value>, question: Question<Value>, onUse: () => void): boolean {
    const { clock, timeoutMs, onFailure } = this.settings;
    const { load, read, secret } = question;
    const succeed = (answer: unknown): Value | undefined =>
      lookup.succeed(read(answer, lookup.lastGood), clock());
    const fail = (error: unknown, forMs = FAILED_MS): Value | undefined => {
      onFailure(secret ? causeOf(error).replaceAll(secret, '***') : causeOf(error));
      return lookup.fail(clock(), forMs);
    };

    lookup.begin(clock());
    try {
      if (this.inFlight >= MAX_IN_FLIGHT) throw new Error('too many look-ups are waiting');
      const answer = load(onUse);
      if (isThenable(answer)) {
        this.inFlight++;
        lookup.value = Promise.resolve(
          inTime(Promise.resolve(answer).then(succeed).catch(fail), timeoutMs),
        )
          .catch((error: unknown) => fail(error, HANGING_MS))
          .finally(() => this.inFlight--);
        return false;
      }
      succeed(answer);
    } catch (error) {
      fail(error);
    }
    return true;
  }
}
