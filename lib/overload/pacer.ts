import { performance } from 'node:perf_hooks';
import { outsideRequests, runEvery } from '../util/time.js';
import type { TrackedRequest } from './in-flight.js';
import type { LoadController } from './load-controller.js';

const TICK_MS = 25;
/** Ticks go on through a lull, since a new timer for each request would cost more. */
const MAX_IDLE_TICKS = 40;
/**
 * Requests are started in time slices, and the sockets are read in between. While requests wait, a
 * slice is `ratio` times as long as the reading before it. Otherwise it has the greatest length.
 */
const SLICE = { minMs: 4, maxMs: 24, ratio: 4 };
/** A slice cannot time the work that follows an await, so the requests in flight grow only this fast. */
const RAMP = { requests: 32, everyMs: 2 };
/** Node accepts one connection per turn and reads it in the next, so new connections get extra turns. */
const ACCEPTING = { forMs: 1000, quietTurns: 2, maxTurns: 256 };

/** What the pacer needs of Node's event loop. A simulation passes its own. */
export const NODE_LOOP = {
  now: () => performance.now(),
  /** The total time that the loop has spent waiting for I/O or timers. */
  idleMs: () => performance.nodeTiming.idleTime,
  /** Calls back after the sockets that are ready have been read. */
  nextTurn: (callback: () => void) => outsideRequests(() => setImmediate(callback)),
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
  private sliceEndsAt = 0;
  private idleMsAtSlice = -1;
  private maxInFlight = 0;
  private rampedAt = -Infinity;
  /** True from `wake` until the end of the slice that it leads to. */
  private isAwake = false;
  private readingSince = 0;
  private readingTurns = 0;
  private quietTurns = 0;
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
    this.idleTicks = 0;
    this.stopTicks ??= loop.every(TICK_MS, () => this.tick());
    if (isNewConnection) {
      this.connectedAt = now;
      this.quietTurns = 0;
    }
    const starts = (controller.admits(request.route) && this.hasTime(now)) || controller.isFull;
    if (starts) controller.inFlight.start(request, now);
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
    this.loop.nextTurn(this.afterReading);
  }

  close(): void {
    this.stopTicks?.();
    this.stopTicks = undefined;
  }

  private hasTime(now: number): boolean {
    if (this.isInSlice(now)) return true;
    // A loop that has been idle since the last slice began has read all that there was.
    if (this.loop.idleMs() === this.idleMsAtSlice) return false;
    this.beginSlice(now, SLICE.maxMs);
    return this.isInSlice(now);
  }

  private isInSlice(now: number): boolean {
    return now < this.sliceEndsAt && this.controller.inFlight.requests.size < this.maxInFlight;
  }

  private beginSlice(now: number, ms: number): void {
    this.sliceEndsAt = now + ms;
    this.idleMsAtSlice = this.loop.idleMs();
    if (now - this.rampedAt < RAMP.everyMs) return;
    this.rampedAt = now;
    this.maxInFlight = this.controller.inFlight.requests.size + RAMP.requests;
  }

  private readonly afterReading = (): void => {
    const now = this.loop.now();
    const isAccepting =
      now - this.connectedAt < ACCEPTING.forMs && this.quietTurns++ < ACCEPTING.quietTurns;
    if (isAccepting && ++this.readingTurns < ACCEPTING.maxTurns) {
      this.loop.nextTurn(this.afterReading);
      return;
    }
    const ms = (now - this.readingSince) * SLICE.ratio;
    this.beginSlice(now, Math.min(Math.max(ms, SLICE.minMs), SLICE.maxMs));
    this.startNext();
  };

  private readonly startNext = (): void => {
    const { controller, loop } = this;
    const now = loop.now();
    const request = this.isInSlice(now) ? controller.next() : undefined;
    if (request) {
      controller.inFlight.start(request, now);
      loop.afterWork(this.startNext);
      return this.resume(request);
    }
    if (controller.queue.size === 0 && !controller.hasNext) this.beginSlice(now, SLICE.maxMs);
    this.isAwake = false;
    this.readingTurns = 0;
    this.quietTurns = 0;
    this.wake();
  };

  private tick(): void {
    this.controller.tick(this.loop.now());
    this.wake();
    if (this.controller.isIdle && ++this.idleTicks > MAX_IDLE_TICKS) this.close();
  }
}
