import { EventEmitter } from 'node:events';
import {
  MAX_HISTORY,
  MAX_SETTINGS,
  type Fleet,
  type FleetEvents,
  type SettingListener,
  type SettingWrite,
  type SharedSettings,
  type WriteResult,
} from '../../model/fleet.js';
import type { Clock } from '../../util/time.js';

class MemorySettings implements SharedSettings {
  private readonly values = new Map<string, { value: string; expiresAt: number }>();
  private history: string[] = [];
  private listener: SettingListener | undefined;

  constructor(private readonly clock: Clock) {}

  get(field: string): string | undefined {
    return this.values.get(field)?.value;
  }

  async write(change: SettingWrite): Promise<WriteResult> {
    const { field, value, expected, expiresAt = Infinity, entry } = change;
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

  async erase(prefix: string, text: string): Promise<void> {
    for (const field of this.values.keys())
      if (field.startsWith(prefix)) await this.write({ field, value: undefined });
    this.history = this.history.filter((entry) => !entry.includes(text));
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

/** The fleet of an instance that shares its store with no other. */
export function memoryFleet(clock: Clock): Fleet {
  const events = new EventEmitter<FleetEvents>();
  return {
    events,
    settings: new MemorySettings(clock),
    clock,
    instances: 1,
    status: { store: 'memory', state: 'up' },
    announceRefresh: (callerId) => events.emit('refreshed', callerId),
    forget: async (callerId) => void events.emit('forgotten', callerId),
    shareReport: () => {},
    otherReports: async () => [],
    addCounts: async () => {},
    readCounts: async () => [],
    start: async () => {},
    close: async () => {},
  };
}
