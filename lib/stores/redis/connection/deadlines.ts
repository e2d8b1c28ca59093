import { performance } from 'node:perf_hooks';
import { RateLimitStoreError } from '../../../util/errors.js';
import { outsideRequests } from '../../../util/outside-requests.js';

const TICK_MS = 10;
/** Beyond this between two ticks the process was busy, and could not have heard an answer. */
const MAX_TICK_MS = 30;
/** How long a shutdown waits for a silent Redis, whatever `timeout` is, and for one that answers. */
const CLOSING_MS = 500;
const MAX_CLOSING_MS = 5000;

/** A class, since V8 may come to put a literal in its old space, from where it would keep a batch alive. */
export class Deadline {
  over = false;

  constructor(
    public dueAt: number,
    readonly expire: (error: Error) => void,
  ) {}
}

export class Timeout extends RateLimitStoreError {}

/** Times out calls to Redis with one timer, on a clock that stands while the event loop is stalled. */
export class Deadlines {
  isEnding = false;
  /** In the order in which they fall due, since all have one length. The first is never over. */
  readonly pending: Deadline[] = [];
  private timer: NodeJS.Timeout | undefined;
  private attentiveMs = 0;
  private tickedAt = 0;
  private endAt = Infinity;
  private lastEndAt = Infinity;

  constructor(private readonly timeoutMs: number) {}

  get isTimeLeftToEnd(): boolean {
    return this.isEnding && this.now() < this.endAt;
  }

  start(expire: (error: Error) => void, at = performance.now()): Deadline {
    if (!this.timer) {
      this.tickedAt = at;
      this.timer = outsideRequests(() => setInterval(() => this.tick(), TICK_MS));
    }
    const deadline = new Deadline(Math.min(this.now(at) + this.timeoutMs, this.endAt), expire);
    this.pending.push(deadline);
    return deadline;
  }

  /** The least real time that passes before a deadline expires. */
  msLeft(deadline: Deadline): number {
    return deadline.over ? 0 : deadline.dueAt - this.now();
  }

  /** False when it had expired already. */
  finish(deadline: Deadline): boolean {
    if (deadline.over) return false;
    deadline.over = true;
    while (this.pending.length > 0 && this.pending[0].over) this.pending.shift();
    return true;
  }

  /** Brings forward every deadline, those yet to be started included. */
  endAll(): void {
    this.isEnding = true;
    this.endAt = Math.min(this.endAt, this.now() + CLOSING_MS);
    this.lastEndAt = Math.min(this.lastEndAt, this.now() + MAX_CLOSING_MS);
    for (const deadline of this.pending) deadline.dueAt = Math.min(deadline.dueAt, this.endAt);
  }

  /** Redis is still answering, so calls that start from now on get their time again, up to the most. */
  postponeEnd(): void {
    this.endAt = Math.max(this.endAt, Math.min(this.now() + CLOSING_MS, this.lastEndAt));
  }

  race<T>(work: (deadline: Deadline) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const deadline = this.start(reject);
      void work(deadline)
        .then(resolve, reject)
        .finally(() => this.finish(deadline));
    });
  }

  /** @param at From `performance.now()`. */
  now(at = performance.now()): number {
    return this.attentiveMs + Math.min(at - this.tickedAt, MAX_TICK_MS);
  }

  private tick(): void {
    const stalled = performance.now() - this.tickedAt > MAX_TICK_MS;
    this.attentiveMs = this.now();
    this.tickedAt = performance.now();
    while (this.pending.length > 0) {
      const deadline = this.pending[0];
      // After a stall, answers that are waiting in the socket get one tick to be read.
      if (deadline.dueAt + (stalled ? MAX_TICK_MS : 0) > this.attentiveMs) return;
      this.finish(deadline);
      deadline.expire(new Timeout(`no answer within ${this.timeoutMs} ms`));
    }
    clearInterval(this.timer);
    this.timer = undefined;
  }
}
