import { performance } from 'node:perf_hooks';
import { alignDown } from '../../../algorithms/arithmetic.js';
import { runAfter } from '../../../util/time.js';
import type { Counter } from '../../counters/counter.js';

/** Due times are rounded down to this fraction of the delay, so that nearby counters share a timer. */
const BUCKETS_PER_DELAY = 16;
const RETRY_MS = 20;
const MAX_BACKOFF_MS = 30_000;

/** Decides when counters are written back. Those that are due together share a bucket and a timer. */
export class Schedule {
  /** By the time at which they are due. */
  private readonly buckets = new Map<number, Counter[]>();
  private readonly due: Counter[][] = [];
  private retries: Counter[] = [];
  private retryTimer: NodeJS.Timeout | undefined;
  /** The policies whose latest write failed, and those of them that are waiting out their backoff. */
  private readonly failures = new Map<string, number>();
  readonly pausedPolicies = new Set<string>();

  constructor(
    private readonly overdue: ReadonlySet<Counter>,
    private readonly onDue: () => void,
  ) {}

  /** Whether the backlog is more than one whole delay's worth of buckets. */
  get isBehind(): boolean {
    return this.due.length > BUCKETS_PER_DELAY;
  }

  add(counter: Counter, delayMs: number): void {
    const now = performance.now();
    const dueAt = alignDown(now + delayMs, Math.ceil(delayMs / BUCKETS_PER_DELAY));
    const bucket = this.buckets.get(dueAt);
    if (bucket) return void bucket.push(counter);
    this.buckets.set(dueAt, [counter]);
    runAfter(Math.floor(dueAt - now), () => this.release(dueAt));
  }

  next(): Counter | undefined {
    while (this.due[0]?.length === 0) this.due.shift();
    return this.due[0]?.pop();
  }

  /** Queues all overdue counters, as soon as the previous retry has been sent. */
  retrySoon(): void {
    if (this.overdue.size === 0) return;
    this.retryTimer ??= runAfter(RETRY_MS, () => {
      this.retryTimer = undefined;
      if (this.retries.length > 0) return this.retrySoon();
      this.retries = [...this.overdue];
      this.enqueue(this.retries);
    });
  }

  /** Makes everything due now. */
  flush(): void {
    this.pausedPolicies.clear();
    for (const dueAt of this.buckets.keys()) this.release(dueAt);
    this.enqueue([...this.overdue]);
  }

  succeeded(policy: string): void {
    this.failures.delete(policy);
  }

  /** Exponential backoff. Redis may refuse one policy's keys for good, and each try fails a whole batch. */
  failed(policy: string): void {
    if (this.pausedPolicies.has(policy)) return;
    const failures = this.failures.get(policy) ?? 0;
    this.failures.set(policy, failures + 1);
    this.pausedPolicies.add(policy);
    // The jitter separates a healthy policy from a failing one that was in the same batch.
    runAfter(Math.min(MAX_BACKOFF_MS, RETRY_MS * 2 ** failures) * (1 + Math.random()), () => {
      this.pausedPolicies.delete(policy);
      this.retrySoon();
    });
  }

  private release(dueAt: number): void {
    const bucket = this.buckets.get(dueAt);
    this.buckets.delete(dueAt);
    if (bucket) this.enqueue(bucket);
  }

  /** Reversed, since `next` takes from the end. */
  private enqueue(counters: Counter[]): void {
    this.due.push(counters.reverse());
    this.onDue();
  }
}
