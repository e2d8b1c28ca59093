import type { Clock } from '../util/clock.js';

/** The kind of thing that keeps decisions from reaching Redis. */
export type StoreFault =
  | 'unreachable'
  | 'credentials'
  | 'permission'
  | 'tls'
  | 'setup'
  | 'full'
  | 'read-only'
  | 'busy'
  | 'cluster'
  | 'algorithm'
  | 'other';

/** Whether decisions are being made on the store that was configured. */
export interface StoreStatus {
  readonly store: 'memory' | 'redis';
  /** `'down'` also when only one shard's or one policy's decisions are made without Redis. */
  readonly state: 'up' | 'down';
  /** Why it is down. It never holds a password. */
  readonly cause?: string;
  readonly fault?: StoreFault;
  /** What to do about it. */
  readonly fix?: string;
}

export interface SettingWrite {
  readonly field: string;
  /** `undefined` removes the setting. */
  readonly value: string | undefined;
  /** Write only if the stored value is still this one. */
  readonly expected?: { readonly value: string | undefined };
  /** `value` is then JSON that ends with this as its field `expiresAt`. */
  readonly expiresAt?: number;
  /**
   * One line for the history, stored with the write if that alters the value. Without `expected`,
   * the value that was replaced is added as a second line.
   */
  readonly entry?: string;
}

export type WriteResult = 'ok' | 'conflict' | 'full';

/** Called with a field that has changed, and with `undefined` when it is gone. */
export type SettingListener = (field: string, value: string | undefined) => void;

export const MAX_SETTINGS = 250_000;
export const MAX_HISTORY = 10_000;

/** Text that all instances share and that outlives them: live policies and overrides. */
export interface SharedSettings {
  /** The value as this instance last read it. */
  get(field: string): string | undefined;
  /** Unless it gives `'full'`, this instance's listener has heard the stored value by then. */
  write(change: SettingWrite): Promise<WriteResult>;
  listen(listener: SettingListener): void;
  /** For an entry that goes with no write. */
  addToHistory(entry: string): Promise<void>;
  /** The newest first. */
  readHistory(max: number): Promise<string[]>;
}

/** `wasReset` tells a counter that is empty now from one that has had something given back. */
export type FreedListener = (key: string, wasReset?: boolean) => void;

/** What an instance knows of, and tells, the others that share its store. */
export interface Fleet {
  readonly settings: SharedSettings;
  /** The store's time, as near as this instance knows it. */
  readonly clock: Clock;
  readonly instances: number;
  readonly status: StoreStatus;
  /** Hears the key of each counter that a reset, refund or release has made room in. */
  onFreed(listener: FreedListener): void;
  /** Hears that counters may have been freed whose keys were too many to tell, or were missed. */
  onManyFreed(listener: () => void): void;
  /** Tells every instance, this one at once, that what it has looked up about a caller is out of date. */
  announceRefresh(callerId: string): void;
  onRefreshed(listener: (callerId: string) => void): void;
  /** Leaves this instance's statistics for the others to read. */
  shareReport(report: string): void;
  /** The latest report of every other instance. */
  otherReports(): Promise<string[]>;
  start(): Promise<void>;
  close(): Promise<void>;
}
