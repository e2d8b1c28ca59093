import type { StoreStatus } from '../model/fleet.js';
import type { BatchStats } from '../telemetry/batch-stats.js';
import type { Settlement } from '../model/answer.js';
import type { Grant, GrantResult } from '../model/credits.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import type { Check } from './check.js';

export interface Store {
  /** Charges all of the checks or none, answers each, and says which it was. Their counters differ. */
  consume(checks: readonly Check[]): MaybePromise<boolean>;
  /** Answers a check, and charges nothing. */
  peek(check: Check): MaybePromise<Check>;
  /** Corrects an earlier charge. Gives a new check, with the figures after that. */
  settle(charge: Check, settlement: Settlement): MaybePromise<Check>;
  /** Tells a charge where it stands, so that any instance can settle it. Most know already. */
  locate?(charge: Check): MaybePromise<unknown>;
  grant(check: Check, grant: Grant): MaybePromise<GrantResult>;
  /**
   * It keeps the credits. One that fails has forgotten nothing.
   * @param mayWait Whether it can reach Redis later, in place of failing.
   */
  reset(check: Check, mayWait?: boolean): MaybePromise<void>;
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
  /** The store will never hear of a use or a settlement under this policy. */
  entryDropped(policy: string): void;
}
