import {
  MAX_HISTORY,
  MAX_SETTINGS,
  type Fleet,
  type FreedListener,
  type SettingListener,
  type SettingWrite,
  type SharedSettings,
  type StoreStatus,
  type WriteResult,
} from '../../model/fleet.js';
import type { Clock } from '../../util/clock.js';

class MemorySettings implements SharedSettings {
  private readonly values = new Map<string, { value: string; expiresAt: number }>();
  private readonly history: string[] = [];
  private listener: SettingListener | undefined;

  constructor(private readonly clock: Clock) {}

  get(field: string): string | undefined {
    return this.values.get(field)?.value;
  }

  async write({
    field,
    value,
    expected,
    expiresAt = Infinity,
    entry,
  }: SettingWrite): Promise<WriteResult> {
    const replaced = this.get(field);
    if (expected && expected.value !== replaced) return 'conflict';
    if (value === undefined) this.values.delete(field);
    else if (this.values.has(field) || this.hasRoom()) this.values.set(field, { value, expiresAt });
    else return 'full';
    if (entry && value !== replaced)
      void this.addToHistory(expected || !replaced ? entry : `${entry}\n${replaced}`);
    this.listener?.(field, value);
    return 'ok';
  }

  listen(listener: SettingListener): void {
    this.listener = listener;
  }

  async addToHistory(entry: string): Promise<void> {
    if (this.history.push(entry) > MAX_HISTORY) this.history.shift();
  }

  async readHistory(max: number): Promise<string[]> {
    return this.history.slice(-max).reverse();
  }

  private hasRoom(): boolean {
    if (this.values.size < MAX_SETTINGS) return true;
    const now = this.clock();
    for (const [field, { expiresAt }] of this.values) {
      if (expiresAt <= now) void this.write({ field, value: undefined });
    }
    return this.values.size < MAX_SETTINGS;
  }
}

/** For an instance that shares its store with no other. */
export class MemoryFleet implements Fleet {
  readonly settings: SharedSettings;
  readonly instances = 1;
  readonly status: StoreStatus = { store: 'memory', state: 'up' };
  private readonly listeners: FreedListener[] = [];
  private refreshListener: ((callerId: string) => void) | undefined;

  constructor(readonly clock: Clock) {
    this.settings = new MemorySettings(clock);
  }

  onFreed(listener: FreedListener): void {
    this.listeners.push(listener);
  }

  announceFreed(key: string, wasReset?: boolean): void {
    for (const listener of this.listeners) listener(key, wasReset);
  }

  onManyFreed(): void {}

  announceRefresh(callerId: string): void {
    this.refreshListener?.(callerId);
  }

  onRefreshed(listener: (callerId: string) => void): void {
    this.refreshListener = listener;
  }

  shareReport(): void {}

  async otherReports(): Promise<string[]> {
    return [];
  }

  async start(): Promise<void> {}

  async close(): Promise<void> {}
}
