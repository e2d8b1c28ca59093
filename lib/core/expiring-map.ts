import { outsideRequests } from './outside-requests.js';
import type { Clock } from './store.js';

const SWEEP_INTERVAL_MS = 1000;
const SWEEP_STEP = 1000;
/** With more keys than this a sweep takes several intervals, which bounds its share of the CPU. */
const SWEEP_STEPS_PER_INTERVAL = 50;

/**
 * A map with a cap, whose expired values one timer removes a few at a time. It serves where
 * lru-cache would cost too much for each key. A value may be read after it has expired.
 */
export class ExpiringMap<V> {
  private readonly values = new Map<string, V>();
  // Both iterators are kept, because a new one has to skip every deleted entry again.
  private oldest: Iterator<string> | undefined;
  private unswept: Iterator<[string, V]> | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly maxSize: number,
    private readonly clock: Clock,
    private readonly expiresAt: (value: V) => number,
  ) {}

  get size(): number {
    return this.values.size;
  }

  get(key: string): V | undefined {
    const value = this.values.get(key);
    // The order of use matters only near the cap, so only then is it worth keeping.
    if (value !== undefined && this.values.size * 2 > this.maxSize) {
      this.values.delete(key);
      this.values.set(key, value);
    }
    return value;
  }

  set(key: string, value: V): void {
    this.values.set(key, value);
    if (this.values.size > this.maxSize) {
      this.oldest ??= this.values.keys();
      this.values.delete(this.oldest.next().value as string);
    }
    this.timer ??= this.sweepAfter(SWEEP_INTERVAL_MS, SWEEP_STEPS_PER_INTERVAL);
  }

  delete(key: string): void {
    this.values.delete(key);
  }

  clear(): void {
    this.values.clear();
    clearTimeout(this.timer);
    this.timer = this.oldest = this.unswept = undefined;
  }

  private sweepAfter(delayMs: number, steps: number): NodeJS.Timeout {
    // A timer made during a request would otherwise keep that request's context alive.
    return outsideRequests(() => setTimeout(() => this.sweep(steps), delayMs).unref());
  }

  private sweep(steps: number): void {
    const now = this.clock();
    // A resting iterator holds on to every table that the map has outgrown.
    this.oldest = undefined;
    this.unswept ??= this.values.entries();
    for (let count = 0; count < SWEEP_STEP && this.unswept; count++) {
      const entry = this.unswept.next();
      if (entry.done) this.unswept = undefined;
      else if (this.expiresAt(entry.value[1]) <= now) this.values.delete(entry.value[0]);
    }
    if (this.values.size === 0) this.clear();
    else if (this.unswept && steps > 1) this.timer = this.sweepAfter(1, steps - 1);
    else this.timer = this.sweepAfter(SWEEP_INTERVAL_MS, SWEEP_STEPS_PER_INTERVAL);
  }
}
