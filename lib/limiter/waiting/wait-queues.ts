import { isConcurrency } from '../../model/decision.js';
import type { Clock } from '../../util/time.js';
import type { TrackedDecision } from '../request/tracked-decision.js';

const MAX_WAITERS = 100_000;
const MAX_TIMER_MS = 2 ** 31 - 1;
const FIRST_GUESS = 32;
const MAX_BATCH_SIZE = 1024;
/** Below zero, so that not even a cost of 0 fits. */
const NO_ROOM = -1;

interface Wait {
  /** A waiter with no known cost gets a batch to itself. */
  readonly cost?: number;
  readonly maxWaitMs: number;
  readonly signal: AbortSignal | undefined;
  /** Tries to take the quota. */
  attempt(): Promise<TrackedDecision>;
  /** Whether an attempt's decision ends the wait. */
  endsWith(decision: TrackedDecision): boolean;
  /** Refunds an attempt, if the waiter has left meanwhile or an earlier waiter was refused. */
  undo(decision: TrackedDecision): void;
}

interface Waiter extends Wait {
  deadline: number;
  /** `resolve` and `reject` also take the waiter out of its queue. */
  resolve(decision: TrackedDecision | undefined): void;
  reject(error: unknown): void;
}

/** The first waiter that was refused and keeps waiting. No waiter behind it may pass. */
interface Blocker {
  readonly waiter: Waiter;
  readonly refusal: TrackedDecision;
}

/** Whether waiting would change nothing. */
export function isFinal({ allowed, reason, retryAfterMs }: TrackedDecision): boolean {
  return allowed || reason === 'denied' || retryAfterMs === Infinity;
}

/** When a refusal ends, on the store's clock. For a slot or an outage, that is not known. */
function certainEnd({ checks, limits, reason, retryAfterMs }: TrackedDecision): number | undefined {
  const onSlots = limits.some(
    (limit) => isConcurrency(limit) && limit.retryAfterMs === retryAfterMs,
  );
  const at = checks[0]?.source && checks[0].at;
  return reason === 'limit' && !onSlots && at !== undefined ? at + retryAfterMs : undefined;
}

/**
 * The waiters from the front of a queue that share one round trip to the store. It takes as many as
 * the last answer had room for, and a few more in case there is more room by now.
 */
class AttemptBatch {
  /** In queue order. An attempt that throws rejects its waiter, and gives no decision. */
  readonly attempts = new Map<Waiter, Promise<TrackedDecision | void>>();
  isOpen = true;
  private lastCost = 0;

  /**
   * @param guess How many waiters may try although no room is known for them.
   * @param room The quota that was left at the last answer, less the costs in this batch.
   */
  constructor(
    private readonly guess: number,
    private room: number,
  ) {}

  /** Starts the waiter's attempt. Gives false if the batch is full, and then takes no later waiter. */
  add(waiter: Waiter): boolean {
    const { cost } = waiter;
    this.isOpen &&= this.attempts.size === 0 || (cost !== undefined && this.hasPlaceFor(cost));
    if (!this.isOpen) return false;
    this.isOpen = cost !== undefined;
    this.lastCost = cost ?? 0;
    this.room -= this.lastCost;
    this.attempts.set(waiter, waiter.attempt().catch(waiter.reject));
    return true;
  }

  private hasPlaceFor(cost: number): boolean {
    const { size } = this.attempts;
    const mayOvertake = this.room < 0 && cost < this.lastCost;
    return size < MAX_BATCH_SIZE && (cost <= this.room || size < this.guess) && !mayOvertake;
  }
}

/** The calls that wait for one counter. It asks the store in batches, and sleeps after a refusal. */
class WaitQueue {
  private readonly waiters = new Set<Waiter>();
  /** Waiters whose `maxWait` ended during a batch. They get one more batch at most. */
  private readonly overdue = new Set<Waiter>();
  private batch = new AttemptBatch(FIRST_GUESS, NO_ROOM);
  private sleep: (Blocker & { readonly wake: () => void }) | undefined;
  private roomMade = false;

  constructor(private readonly clock: Clock) {}

  join(wait: Wait): Promise<TrackedDecision | undefined> {
    const { signal, maxWaitMs } = wait;
    return new Promise((resolve, reject) => {
      const leaveAnd =
        <Value>(finish: (value: Value) => void) =>
        (value: Value): void => {
          this.waiters.delete(waiter);
          this.overdue.delete(waiter);
          clearTimeout(timer);
          signal?.removeEventListener('abort', onAbort);
          if (this.sleep?.waiter === waiter) this.sleep.wake();
          finish(value);
        };
      const deadline = this.clock() + maxWaitMs;
      const waiter = { ...wait, deadline, resolve: leaveAnd(resolve), reject: leaveAnd(reject) };
      const onAbort = (): void => waiter.reject(signal?.reason);
      const timer =
        maxWaitMs > MAX_TIMER_MS ? undefined : setTimeout(() => this.timeOut(waiter), maxWaitMs);
      signal?.addEventListener('abort', onAbort);
      this.waiters.add(waiter);
      this.batch.add(waiter);
    });
  }

  /** Runs batches until the queue is empty. Call it once, after the first `join`. */
  async serve(onEmpty: () => void): Promise<void> {
    for (;;) {
      let blocker: Blocker | undefined;
      let served = 0;
      let room = 0;
      for (const [waiter, answer] of this.batch.attempts) {
        const decision = await answer;
        if (!decision) continue;
        if (!this.waiters.has(waiter) || (decision.allowed && blocker)) {
          waiter.undo(decision);
        } else if (waiter.endsWith(decision) || this.isTooLate(waiter, decision)) {
          waiter.resolve(decision);
          served++;
          room = decision.remaining;
        } else {
          blocker ??= { waiter, refusal: decision };
          this.batch.isOpen = false;
        }
      }
      this.batch.isOpen = false;
      if (blocker) await this.sleepOut(blocker);
      if (this.waiters.size === 0) return onEmpty();
      this.start(new AttemptBatch(2 * served + 1, blocker ? NO_ROOM : room));
    }
  }

  wake(): void {
    this.roomMade = true;
    this.sleep?.wake();
  }

  timeOutAll(): void {
    for (const waiter of this.waiters) this.timeOut(waiter);
  }

  private timeOut(waiter: Waiter): void {
    waiter.deadline = -Infinity;
    if (this.sleep) waiter.resolve(this.sleep.refusal);
    else this.overdue.add(waiter);
  }

  private isTooLate({ deadline }: Waiter, refusal: TrackedDecision): boolean {
    return (certainEnd(refusal) ?? this.clock()) > deadline;
  }

  private start(batch: AttemptBatch): void {
    this.roomMade = false;
    this.batch = batch;
    for (const waiter of this.waiters) if (!batch.add(waiter)) break;
    for (const waiter of this.overdue) if (!batch.attempts.has(waiter)) waiter.resolve(undefined);
  }

  private async sleepOut({ waiter, refusal }: Blocker): Promise<void> {
    for (const late of this.overdue) late.resolve(refusal);
    if (this.roomMade || !this.waiters.has(waiter)) return;
    const endsAt = certainEnd(refusal);
    const sleepMs = endsAt === undefined ? refusal.retryAfterMs : endsAt - this.clock();
    await new Promise<void>((wake) => {
      const timer = setTimeout(wake, Math.min(Math.max(sleepMs, 0), MAX_TIMER_MS));
      this.sleep = { waiter, refusal, wake: () => wake(clearTimeout(timer)) };
    });
    this.sleep = undefined;
  }
}

/** One FIFO queue for each counter that `acquire` or a broker's event is waiting for. */
export class WaitQueues {
  private readonly queues = new Map<string, WaitQueue>();
  private waiting = 0;
  private closed = false;

  constructor(private readonly clock: Clock) {}

  has(key: string): boolean {
    return this.queues.has(key);
  }

  /** Gives `undefined` for a call that never reached the store, because too many were ahead of it. */
  async join(key: string, wait: Wait): Promise<TrackedDecision | undefined> {
    wait.signal?.throwIfAborted();
    if (this.waiting >= MAX_WAITERS) return undefined;

    const existing = this.queues.get(key);
    const queue = existing ?? new WaitQueue(this.clock);
    this.queues.set(key, queue);
    this.waiting++;
    const decision = queue.join(wait);
    if (this.closed) queue.timeOutAll();
    if (!existing) void queue.serve(() => this.queues.delete(key));
    return decision.finally(() => this.waiting--);
  }

  wake(key: string): void {
    this.queues.get(key)?.wake();
  }

  wakeAll(): void {
    for (const queue of this.queues.values()) queue.wake();
  }

  /** Times out every waiter, present and future, so that none delays a shutdown. */
  close(): void {
    this.closed = true;
    for (const queue of this.queues.values()) queue.timeOutAll();
  }
}
