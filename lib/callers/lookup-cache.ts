import { LRUCache } from 'lru-cache';
import { causeOf } from '../core/errors.js';
import { detached, digest } from '../core/identity.js';
import { isThenable, type MaybePromise } from '../core/maybe-promise.js';
import type { Clock } from '../core/store.js';

const MAX_ENTRIES = 50_000;
const MAX_KEY_LENGTH = 256;
const MAX_IN_FLIGHT = 10_000;
const FOUND_MS = 30_000;
const NOT_FOUND_MS = 5000;
const FAILED_MS = 1000;
/** A caller in doubt is looked up again five times at once, and then once a second. */
const DOUBT_INTERVAL_MS = 1000;
const DOUBT_BURST = 5;

/** One cached answer. */
export class Lookup<Value> {
  value: MaybePromise<Value | undefined>;
  expiresAt = 0;
  private paidUntil = 0;

  /** Has the next request look again, since a caller who has run out may be about to upgrade. */
  doubt(): void {
    if (this.value instanceof Promise) return;
    this.expiresAt = Math.min(this.expiresAt, this.paidUntil - DOUBT_BURST * DOUBT_INTERVAL_MS);
  }

  charge(now: number): void {
    this.paidUntil = Math.max(this.paidUntil, now) + DOUBT_INTERVAL_MS;
  }
}

export interface LookupSettings {
  readonly clock: Clock;
  readonly timeoutMs: number;
  /** Whether an answer that came without a promise is cached too. */
  readonly keepsImmediate: boolean;
  /** An error's message may quote the key, so this gets it with the key taken out. */
  readonly onFailure: (cause: string) => void;
}

/** Caches a look-up of the app's, with one in flight for each key. A failure gives `undefined`. */
export class LookupCache<Value> {
  private readonly lookups = new LRUCache<string, Lookup<Value>>({
    maxSize: MAX_ENTRIES,
    sizeCalculation: () => 1,
  });
  private inFlight = 0;

  constructor(private readonly settings: LookupSettings) {}

  get(
    key: string,
    load: () => unknown,
    read: (answer: unknown) => Value | undefined,
  ): Lookup<Value> {
    const cacheKey = key.length > MAX_KEY_LENGTH ? `\0${digest(key)}` : key;
    const now = this.settings.clock();
    const cached = this.lookups.get(cacheKey);
    if (cached && now < cached.expiresAt) return cached;

    const lookup = cached ?? new Lookup<Value>();
    const keep = (
      value: Value | undefined,
      lifeMs = value === undefined ? NOT_FOUND_MS : FOUND_MS,
    ): Value | undefined => {
      lookup.value = value;
      lookup.expiresAt = this.settings.clock() + lifeMs;
      return value;
    };
    const fail = (error: unknown, lifeMs = FAILED_MS): undefined => {
      this.settings.onFailure(causeOf(error).replaceAll(key, '***'));
      keep(undefined, lifeMs);
    };

    lookup.charge(now);
    try {
      if (this.inFlight >= MAX_IN_FLIGHT) throw new Error('too many look-ups are waiting');
      const answer = load();
      if (isThenable(answer)) {
        lookup.expiresAt = Infinity;
        lookup.value = this.await(
          Promise.resolve(answer)
            .then((value) => keep(read(value)))
            .catch(fail),
          (error) => fail(error, NOT_FOUND_MS),
        );
      } else {
        keep(read(answer));
        if (!this.settings.keepsImmediate) {
          this.lookups.delete(cacheKey);
          return lookup;
        }
      }
    } catch (error) {
      fail(error);
    }
    if (!cached) this.lookups.set(detached(cacheKey), lookup);
    return lookup;
  }

  clear(): void {
    this.lookups.clear();
  }

  /** An answer that comes after the timeout is too late for this request, and serves the next. */
  private await(
    answer: Promise<Value | undefined>,
    onTimeout: (error: Error) => undefined,
  ): Promise<Value | undefined> {
    const { timeoutMs } = this.settings;
    this.inFlight++;
    return new Promise<Value | undefined>((resolve) => {
      const timer = setTimeout(
        () => resolve(onTimeout(new Error(`no answer within ${timeoutMs} ms`))),
        timeoutMs,
      );
      void answer.then(resolve).finally(() => clearTimeout(timer));
    }).finally(() => this.inFlight--);
  }
}
