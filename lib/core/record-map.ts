import { ExpiringMap } from './expiring-map.js';
import type { Check, Clock } from './store.js';

/**
 * An array of numbers for each counter. A check's bookmark leads straight to it, since with many
 * callers a map look-up misses the CPU's caches and costs as much as the decision itself.
 */
export class RecordMap extends ExpiringMap<number[]> {
  constructor(maxSize: number, clock: Clock, expiresAt: (record: number[]) => number) {
    // Emptying a record tells the bookmarks that still lead to it.
    super(maxSize, clock, expiresAt, (record) => (record.length = 0));
  }

  find({ key, bookmark }: Check): number[] | undefined {
    if (!bookmark || this.nearCap) return this.get(key);
    if (bookmark.map === this && bookmark.record?.length) return bookmark.record;
    bookmark.map = this;
    return (bookmark.record = this.get(key));
  }
}
