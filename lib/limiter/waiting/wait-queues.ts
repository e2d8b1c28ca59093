import type { Clock } from '../../util/time.js';
import type { TrackedDecision } from '../request/tracked-decision.js';
import { queueTooLong, WaitQueue } from './wait-queue.js';
import type { Wait } from './wait-round.js';

const MAX_WAITERS = 100_000;

/** One FIFO queue for each counter that `acquire` or a broker's event is waiting for. */
export class WaitQueues {
  private readonly queues = new Map<string, WaitQueue>();
  private waiting = 0;
  private closed = false;

  constructor(private readonly clock: Clock) {}

  join(wait: Wait): Promise<TrackedDecision> {
    const { signal, key } = wait;
    signal?.throwIfAborted();
    if (this.waiting >= MAX_WAITERS) return Promise.resolve(queueTooLong(wait));

    const existing = this.queues.get(key);
    const queue = existing ?? new WaitQueue(this.clock, () => this.waiting--);
    this.queues.set(key, queue);
    this.waiting++;
    const decision = queue.join(wait);
    if (this.closed) queue.timeOutAll();
    if (!existing) void queue.serve(() => this.queues.delete(key));
    return decision;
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
