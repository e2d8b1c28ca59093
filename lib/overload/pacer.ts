import { performance } from 'node:perf_hooks';
import { outsideRequests, runAfter, runEvery } from '../util/time.js';
import type { TrackedRequest } from './in-flight.js';
import type { LoadController } from './load-controller.js';
import { StartBudget } from './start-budget.js';

const TICK_MS = 25;
/** Ticks go on through a lull, since a new timer for each request would cost more. */
const MAX_IDLE_TICKS = 40;
/**
 * Requests are started in time slices, and the sockets are read in between. While requests wait, a
 * slice is `ratio` times as long as the reading before it. Otherwise it has the greatest length.
 */
const SLICE = { minMs: 4, maxMs: 24, ratio: 4 };
/** Node accepts one connection per turn and reads it in the next, so new connections get extra turns. */
const ACCEPTING = { forMs: 1000, quietTurns: 2, maxMs: 4, behindAfter: 5 };

/** What the pacer needs of Node's event loop. A simulation passes its own. */
export const NODE_LOOP = {
  now: () => performance.now(),
  /** The total time that the loop has spent waiting for I/O or timers. */
  idleMs: () => performance.nodeTiming.idleTime,
  /** Calls back after the sockets that are ready have been read. */
  nextTurn: (callback: () => void) => outsideRequests(() => setImmediate(callback)),
  after: runAfter,
  /** Calls back within this turn, once the pending promises have run as far as they can. */
  afterWork: (callback: () => void) => queueMicrotask(() => process.nextTick(callback)),
  /** Returns the function that stops the timer. */
  every(ms: number, callback: () => void): () => void {
    const timer = runEvery(ms, callback);
    return () => clearInterval(timer);
  },
};

/**
 * Alternates between starting requests and reading new ones. Left to itself, Node runs each request
 * as it reads it, so a backlog stays in the kernel, where it can be neither ordered nor refused.
 */
export class Pacer<Request extends TrackedRequest> {
  private readonly budget = new StartBudget();
  private sliceEndsAt = 0;
  /** True from `wake` until the end of the slice that it leads to. */
  private isAwake = false;
  private readingSince = 0;
  private quietTurns = 0;
  /** How often in a row the reading has ended while connections were still arriving. */
  private unfinishedReadings = 0;
  private connectedAt = -Infinity;
  private idleTicks = 0;
  private stopTicks: (() => void) | undefined;

  /** @param resume Runs a request that has waited. */
  constructor(
    private readonly controller: LoadController<Request>,
    private readonly loop: typeof NODE_LOOP,
    private readonly resume: (request: Request) => void,
  ) {}

  /** Puts a new request in flight if it need not wait. If this returns false, enqueue it and call `wake`. */
  tryStart(request: Request, isNewConnection: boolean): boolean {
    const { controller, loop } = this;
    const now = loop.now();
    this.budget.load.arrived++;
    this.idleTicks = 0;
    this.stopTicks ??= loop.every(TICK_MS, () => this.tick());
    if (isNewConnection) {
      this.connectedAt = now;
      this.quietTurns = 0;
    }
    const starts = (controller.admits(request.route) && this.hasTime(now)) || controller.isFull;
    if (starts) this.start(request, now);
    return starts;
  }

  finish(request: Request): void {
    this.controller.inFlight.finish(request, this.loop.now());
    if (request.route.isLimited) this.wake();
  }

  /** Schedules a slice, if a waiting request could start. */
  wake(): void {
    if (this.isAwake || !this.controller.hasNext) return;
    this.isAwake = true;
    this.readingSince = this.loop.now();
    const waitMs = this.budget.waitMs(this.readingSince);
    if (waitMs > 0) this.loop.after(waitMs, this.afterReading);
    else this.loop.nextTurn(this.afterReading);
  }

  close(): void {
    this.stopTicks?.();
    this.stopTicks = undefined;
  }

  private start(request: Request, now: number): void {
    this.budget.load.started++;
    this.controller.inFlight.start(request, now);
  }

  private hasTime(now: number): boolean {
    if (now < this.sliceEndsAt) return true;
    // A loop that has been idle since the last slice has read all that there was.
    if (this.loop.idleMs() === this.budget.last.idleMs) return false;
    this.refill(now, false);
    if (this.budget.pacedSince === undefined) this.sliceEndsAt = now + SLICE.maxMs;
    return now < this.sliceEndsAt;
  }

  private refill(now: number, isAccepting: boolean): void {
    const { inFlight, queue } = this.controller;
    const reading = { now, idleMs: this.loop.idleMs(), inFlight: inFlight.requests.size };
    this.budget.refill(reading, queue.backlog.since !== undefined, isAccepting);
  }

  private readonly afterReading = (): void => {
    const now = this.loop.now();
    const readingMs = now - this.readingSince;
    const isAccepting =
      now - this.connectedAt < ACCEPTING.forMs && this.quietTurns++ < ACCEPTING.quietTurns;
    if (isAccepting && readingMs < ACCEPTING.maxMs) {
      this.loop.nextTurn(this.afterReading);
      return;
    }
    this.unfinishedReadings = isAccepting ? this.unfinishedReadings + 1 : 0;
    this.refill(now, this.unfinishedReadings > ACCEPTING.behindAfter);
    this.sliceEndsAt = now + Math.min(Math.max(readingMs * SLICE.ratio, SLICE.minMs), SLICE.maxMs);
    this.startNext();
  };

  private readonly startNext = (): void => {
    const { controller, loop, budget } = this;
    const now = loop.now();
    const request = now < this.sliceEndsAt && budget.allows ? controller.next() : undefined;
    if (request) {
      budget.spend();
      this.start(request, now);
      loop.afterWork(this.startNext);
      return this.resume(request);
    }
    budget.load.sliceMs += now - budget.last.now;
    this.sliceEndsAt = now;
    this.isAwake = false;
    this.quietTurns = 0;
    this.wake();
  };

  private tick(): void {
    const now = this.loop.now();
    this.controller.tick(now, this.budget.pacedSince);
    this.wake();
    if (this.controller.isIdle && ++this.idleTicks > MAX_IDLE_TICKS) this.close();
  }
}
