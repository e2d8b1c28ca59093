import type { EventEmitter } from 'node:events';
import type { Clock } from '../util/time.js';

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
  /** If this is set, `value` must be JSON whose last field is `expiresAt`, with the same time. */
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
  /** When it resolves, this instance's listener has heard the stored value, unless it is `'full'`. */
  write(change: SettingWrite): Promise<WriteResult>;
  listen(listener: SettingListener): void;
  /** Adds an entry that belongs to no write. */
  addToHistory(entry: string): Promise<void>;
  /** Returns the newest entry first. */
  readHistory(max: number): Promise<string[]>;
  /** Removes the fields that start with `prefix`, and the history's entries that contain `text`, without a trace. */
  erase(prefix: string, text: string): Promise<void>;
}

export interface FleetEvents {
  /** A reset, a refund or a release has made room in a counter. After a reset, it is empty. */
  freed: [key: string, wasReset?: boolean];
  /** Any counter may have been freed: there were too many to name, or messages were missed. */
  manyFreed: [];
  /** What has been looked up about a caller is out of date. */
  refreshed: [callerId: string];
  /** A caller is being erased, so an instance must drop all that it knows of it. */
  forgotten: [callerId: string];
  /** Another instance may have changed the live settings, or have joined or left. */
  changed: [];
}

export type Counts = [field: string, count: number][];

/** The instances that share a store, as one of them sees it. */
export interface Fleet {
  readonly events: EventEmitter<FleetEvents>;
  readonly settings: SharedSettings;
  /** The store's time, as near as this instance knows it. */
  readonly clock: Clock;
  readonly instances: number;
  readonly status: StoreStatus;
  /** Emits `refreshed` on every instance, and on this one at once. */
  announceRefresh(callerId: string): void;
  /** Emits `forgotten` likewise, and removes the shared statistics that name the caller. */
  forget(callerId: string): Promise<void>;
  /** Leaves this instance's statistics for the others to read. */
  shareReport(report: string): void;
  /** The latest report of every other instance. */
  otherReports(): Promise<string[]>;
  /** Adds to counts that the instances share. The first field is not added to, but set if it is new. */
  addCounts(name: string, counts: Counts, ttlMs: number): Promise<unknown>;
  /** The counts under all of these names, in one list. */
  readCounts(names: readonly string[]): Promise<Counts>;
  start(): Promise<void>;
  close(): Promise<void>;
}
