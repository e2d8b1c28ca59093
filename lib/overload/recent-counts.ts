import { lruCache } from '../util/caches.js';

const HALF_LIFE_MS = 1000;
export const MAX_COUNTS = 10_000;

function decayed(count: number, ms: number): number {
  return count * 2 ** (-ms / HALF_LIFE_MS);
}

/** A count for each key, which halves every second. The least recently used keys are evicted. */
export class RecentCounts {
  private readonly counts = lruCache<{ count: number; at: number }>(MAX_COUNTS);

  get size(): number {
    return this.counts.size;
  }

  get(key: string, now: number): number {
    const entry = this.counts.get(key);
    return entry ? decayed(entry.count, now - entry.at) : 0;
  }

  /** Adds one, and returns the count from before. */
  add(key: string, now: number): number {
    const count = this.get(key, now);
    this.counts.set(key, { count: count + 1, at: now });
    return count;
  }

  /** Undoes an `add` that was made at `addedAt`. */
  subtract(key: string, addedAt: number): void {
    const entry = this.counts.peek(key);
    if (entry) entry.count = Math.max(0, entry.count - decayed(1, Math.max(0, entry.at - addedAt)));
  }
}
