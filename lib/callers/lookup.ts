import type { MaybePromise } from '../util/maybe-promise.js';

const FOUND_TTL_MS = 30_000;
const NOT_FOUND_TTL_MS = 5000;
/** How long an answer stands in for look-ups that fail, so that a database outage demotes nobody. */
const LAST_GOOD_TTL_MS = 600_000;
/** Once a caller's quota is spent, five rechecks expire its answer at once. Later ones wait a second. */
const QUICK_RECHECKS = 5;
const RECHECK_INTERVAL_MS = 1000;

/** One entry of a `LookupCache`. Every customer may have one, so each field costs memory. */
export class Lookup<Value> {
  value: MaybePromise<Value | undefined>;
  /** True if the latest attempt threw, or has not answered in time. */
  failed = false;
  /** True if the answer is only for the request that asked. */
  isPrivate = false;
  /** The value of `Refreshes.latest` when this answer was loaded or last validated. */
  freshAt = 0;
  /** Counts from `answeredAt`. A small integer takes a third of the memory of a timestamp. */
  private ttlMs = 0;
  private loadsInARow = 0;

  constructor(
    private answeredAt: number,
    public lastGood?: Value,
  ) {}

  get expiresAt(): number {
    return this.value instanceof Promise ? Infinity : this.answeredAt + this.ttlMs;
  }

  /** Until then the entry may be needed, if only to stand in for a look-up that fails. */
  get neededUntil(): number {
    return Math.max(this.expiresAt, this.lastGood ? this.answeredAt + LAST_GOOD_TTL_MS : 0);
  }

  /** Expires the answer early, since a caller who has run out may be about to upgrade. */
  recheck(): void {
    if (this.failed) return;
    this.ttlMs = this.loadsInARow > QUICK_RECHECKS ? RECHECK_INTERVAL_MS : 0;
  }

  /** A new entry with the same last good answer, which an answer in flight cannot overwrite. */
  replacement(): Lookup<Value> {
    return new Lookup(this.answeredAt, this.lastGood);
  }

  /** Look-ups count as in a row until the caller has gone a few seconds without one. */
  begin(now: number): void {
    const isInARow = now - this.answeredAt < QUICK_RECHECKS * RECHECK_INTERVAL_MS;
    this.loadsInARow = isInARow ? this.loadsInARow + 1 : 1;
  }

  succeed(value: Value | undefined, now: number): Value | undefined {
    this.answeredAt = Math.floor(now);
    this.ttlMs = value === undefined ? NOT_FOUND_TTL_MS : FOUND_TTL_MS;
    this.failed = false;
    this.lastGood = value;
    this.value = value;
    return value;
  }

  fail(now: number, retryInMs: number): Value | undefined {
    if (now >= this.answeredAt + LAST_GOOD_TTL_MS) this.lastGood = undefined;
    if (this.lastGood === undefined) this.answeredAt = Math.floor(now);
    this.ttlMs = Math.floor(now + retryInMs - this.answeredAt);
    this.failed = true;
    this.value = this.lastGood;
    return this.lastGood;
  }
}
