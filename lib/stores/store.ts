import type { StoreStatus } from '../model/fleet.js';
import type { BatchStats } from '../telemetry/batch-stats.js';
import type { Settlement } from '../model/answer.js';
import type { Adjusted, Adjustment } from '../model/credits.js';
import type { StoredUsage } from '../model/usage-row.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import type { Check } from './check.js';
import type { Counter } from './counters/counter.js';

/** A short reset is announced as the reset of its counter's key plus this, which 0.2 passes over. */
export const SHORT_RESET = '~short';

export interface Store {
  /** Charges all of the checks or none, and answers each. Each check must have a different counter. */
  consume(checks: readonly Check[]): MaybePromise<boolean>;
  /** Answers a check, and charges nothing. */
  peek(check: Check): MaybePromise<Check>;
  /** Corrects an earlier charge. Returns a new check, with the figures after the correction. */
  settle(charge: Check, settlement: Settlement): MaybePromise<Check>;
  /** Waits until Redis has a charge that `sync` admitted, so that any instance can settle it. */
  locate?(charge: Check): MaybePromise<unknown>;
  /** Grants or revokes credits. With an id, the history gets it from whoever sends it again first. */
  adjust(check: Check, adjustment: Adjustment): MaybePromise<Adjusted>;
  /**
   * Clears a counter's usage and keeps its account. A reset that fails changes nothing.
   * @param mayWait If Redis is down, write the reset back later rather than fail. Such a reset does
   * not cancel what other instances have yet to write back.
   */
  reset(check: Check, mayWait?: boolean): MaybePromise<void>;
  /** Clears only a counter's short limits, its block and its pause. It needs Redis. */
  resetShort(check: Check): MaybePromise<void>;
  pastUsage(counter: Counter): MaybePromise<StoredUsage>;
  /** The past usage of every counter with this prefix. */
  allUsage(prefix: string): AsyncIterable<StoredUsage> | Iterable<StoredUsage>;
  /** Removes all of a caller's counters, with their accounts and ids. */
  forget(callerId: string): MaybePromise<void>;
  /** Forgets every counter. */
  clear(): MaybePromise<void>;
  close(): MaybePromise<void>;
}

/** What a store tells about its own work. */
export interface StoreObserver {
  readonly batches: BatchStats;
  statusChanged(status: StoreStatus): void;
  /** The store is back, and may have lost what it held. */
  reconnected(): void;
  /** A use or a settlement under this policy was lost, and will never reach the store. */
  entryDropped(policy: string): void;
}
