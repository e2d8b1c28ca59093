import type { SettingListener } from '../../../model/fleet.js';

/** Removals are remembered, here and in Redis, so that an old snapshot cannot undo them. */
export const MAX_REMOVALS = 100_000;

export interface Setting {
  readonly field: string;
  /** `undefined` when it has been removed. */
  readonly value: string | undefined;
  /** Orders the changes to one field: Redis's time in microseconds, or 0 if that is not known. */
  readonly stamp: number;
}

interface Entry extends Setting {
  /** The latest reading of everything that came across it. */
  reading: number;
}

/** What this instance knows of the live settings. */
export class SettingsCopy {
  listener: SettingListener | undefined;
  private readonly entries = new Map<string, Entry>();
  private readonly removals = new Set<string>();
  /** Kept, because a new iterator has to skip every deleted entry again. */
  private oldestRemovals: Iterator<string> | undefined;
  private reading = 0;

  get(field: string): string | undefined {
    return this.entries.get(field)?.value;
  }

  /** Whether this copy has a later change to the field than `stored`. */
  isAheadOf({ field, value, stamp }: Setting): boolean {
    const known = this.entries.get(field);
    if (!known) return false;
    return known.stamp > stamp || (known.stamp === stamp && known.value !== value);
  }

  take({ field, value, stamp }: Setting): void {
    const known = this.entries.get(field);
    const changed = known?.value !== value;
    // A change that came without a stamp of its own is still later than the one before it.
    const least = known ? known.stamp + Number(changed) : 0;
    this.entries.set(field, { field, value, stamp: Math.max(stamp, least), reading: this.reading });
    if (value === undefined) this.noteRemoval(field);
    else if (known) this.removals.delete(field);
    if (changed) this.listener?.(field, value);
  }

  beginReading(): void {
    this.reading++;
  }

  /** Those that have not been taken since `beginReading`. */
  unread(): Setting[] {
    const unread: Setting[] = [];
    for (const entry of this.entries.values()) if (entry.reading < this.reading) unread.push(entry);
    return unread;
  }

  private noteRemoval(field: string): void {
    if (this.removals.add(field).size <= MAX_REMOVALS) return;
    const oldest = (this.oldestRemovals ??= this.removals.values()).next().value as string;
    this.removals.delete(oldest);
    this.entries.delete(oldest);
  }
}
