import { LRUCache } from 'lru-cache';
import type { SettingListener } from '../../../model/fleet.js';

/** Removals are remembered, here and in Redis, so that an old snapshot cannot undo them. */
export const MAX_REMOVALS = 100_000;

export interface Setting {
  readonly field: string;
  /** `undefined` when it has been removed. */
  readonly value: string | undefined;
  /** Orders the changes to one field: Redis's time in microseconds, or 0 if version 0.1 stored it. */
  readonly stamp: number;
}

/** What this instance knows of the live settings. */
export class SettingsCopy {
  listener: SettingListener | undefined;
  private readonly present = new Map<string, Setting>();
  /** Bounded by size, because `max` would allocate all of its room at once. */
  private readonly removed = new LRUCache<string, Setting>({
    maxSize: MAX_REMOVALS,
    sizeCalculation: () => 1,
  });

  get(field: string): string | undefined {
    return this.present.get(field)?.value;
  }

  set(setting: Setting): void {
    const { field, value } = setting;
    const hasChanged = this.get(field) !== value;
    this.present.delete(field);
    this.removed.delete(field);
    (value === undefined ? this.removed : this.present).set(field, setting);
    if (hasChanged) this.listener?.(field, value);
  }

  /** Removals come first, so that they make room when these are written to Redis. */
  all(): Setting[] {
    return [...this.removed.values(), ...this.present.values()];
  }

  keepOnly(fields: ReadonlySet<string>): void {
    for (const { field } of this.all()) {
      if (fields.has(field)) continue;
      this.removed.delete(field);
      if (this.present.delete(field)) this.listener?.(field, undefined);
    }
  }
}
