import { InFlightLimit } from './in-flight-limit.js';
import { InFlight, type Interval, type TrackedRequest } from './in-flight.js';
import type { Rank } from './priority.js';
import { MAX_QUEUED, RequestQueue, type QueueEntry, type QueueOptions } from './queue.js';
import type { RouteStats } from './routes.js';
import { SaturationDetector } from './saturation.js';

/** A request in flight for longer is taken for a long poll, and is no longer tracked. */
const MAX_AGE_MS = 10_000;
/** In shadow mode nothing is shed, so requests may be in flight for as long as an overload lasts. */
const SHADOW_MAX_AGE_MS = 120_000;
/** A trial delays requests, so each one that fails doubles the pause before the next. */
const BACKOFF = { firstMs: 250, maxMs: 16_000, resetMs: 60_000 };

/**
 * Decides which requests start, which wait and which are shed. It reads no clock and sets no timer,
 * so it can run in a simulation.
 */
export class LoadController<Request extends TrackedRequest> {
  readonly inFlight = new InFlight();
  readonly queue: RequestQueue<Request>;
  /** There is no limit until the app shows a queue of its own. */
  limit: InFlightLimit | undefined;
  private detector = new SaturationDetector();
  private trialFailedAt = -Infinity;
  private backoffMs = 0;

  constructor(options: QueueOptions<Request>) {
    this.queue = new RequestQueue(options);
  }

  /** Whether `tick` has nothing to do until a request comes. */
  get isIdle(): boolean {
    const { inFlight, queue, limit } = this;
    return inFlight.requests.size === 0 && queue.size === 0 && !queue.backlog.overloaded && !limit;
  }

  /** Whether `next` may return a request. */
  get hasNext(): boolean {
    return this.queue.unlimited.size > 0 || (this.queue.limited.size > 0 && this.hasRoom);
  }

  /** Whether a request must bypass a full queue. Only in shadow mode: an enforcing queue sheds instead. */
  get isFull(): boolean {
    return false;
  }

  protected get hasRoom(): boolean {
    return !this.limit || this.inFlight.limited < this.limit.value;
  }

  /** Whether a new request can start without passing one that waits. */
  admits(route: RouteStats): boolean {
    return !this.hasNext && (!route.isLimited || this.hasRoom);
  }

  enqueue(request: Request, rank: Rank, now: number): QueueEntry<Request> {
    return this.queue.add(request, rank, now);
  }

  next(): Request | undefined {
    return this.queue.take(this.hasRoom);
  }

  /**
   * Call this every few tens of milliseconds, unless the controller is idle.
   * @param pacedSince Set while starts are paced for the event loop's sake.
   */
  tick(now: number, pacedSince: number | undefined): void {
    this.measure(now, MAX_AGE_MS, pacedSince);
    this.queue.expire(now, this.limit?.state === 'trial');
  }

  protected measure(now: number, maxAgeMs: number, pacedSince: number | undefined): void {
    const interval = this.inFlight.sweep(now, maxAgeMs);
    if (this.limit) {
      for (const route of interval.routes.keys())
        if (route.isSlow) this.inFlight.limitRoute(route, now);
      this.adjustLimit(now, this.limit);
    } else if (now - this.trialFailedAt > this.backoffMs)
      this.limitIfSaturated(interval, now, now - (pacedSince ?? now));
  }

  protected adjustLimit(now: number, limit: InFlightLimit): void {
    const { inFlight, queue } = this;
    const hasWaiters = queue.limited.size > 0;
    if (!limit.isNeeded(now, hasWaiters)) return this.liftLimit();
    if (limit.adjust(inFlight.sampleAt(now), hasWaiters, queue.backlog.overloaded))
      inFlight.restartSample(now);
    if (limit.state !== 'failed') return;
    const isRepeat = now - this.trialFailedAt < BACKOFF.resetMs;
    this.backoffMs = isRepeat ? Math.min(this.backoffMs * 2, BACKOFF.maxMs) : BACKOFF.firstMs;
    this.trialFailedAt = now;
    if (!queue.backlog.overloaded) queue.backlog.reset();
    this.liftLimit();
  }

  protected liftLimit(): void {
    this.limit = undefined;
    this.detector = new SaturationDetector();
    this.inFlight.releaseRoutes();
  }

  private limitIfSaturated(interval: Interval, now: number, pacedMs: number): void {
    const saturation = this.detector.observe(interval, pacedMs);
    if (!saturation) return;
    for (const route of saturation.routes) this.inFlight.limitRoute(route, now);
    this.limit = new InFlightLimit(this.inFlight, saturation, now);
    this.inFlight.restartSample(now);
  }
}

/**
 * Starts every request in the order of arrival, and keeps the queue only as a model. One request
 * leaves the model each time that the app gets through one. Those that expire would have been shed.
 */
export class ShadowController<Request extends TrackedRequest> extends LoadController<Request> {
  private readonly waiting = new Set<Request>();

  override get hasNext(): boolean {
    return this.waiting.size > 0;
  }

  override get isFull(): boolean {
    return this.waiting.size >= MAX_QUEUED;
  }

  override enqueue(request: Request, rank: Rank, now: number): QueueEntry<Request> {
    this.waiting.add(request);
    return super.enqueue(request, rank, now);
  }

  override next(): Request | undefined {
    const [request] = this.waiting;
    if (this.waiting.delete(request)) super.next();
    return request;
  }

  /** A limit that holds no request back cannot be tried, so it is never on trial. */
  override tick(now: number, pacedSince: number | undefined): void {
    this.measure(now, this.limit ? SHADOW_MAX_AGE_MS : MAX_AGE_MS, pacedSince);
    this.queue.expire(now, false);
  }

  protected override adjustLimit(now: number, limit: InFlightLimit): void {
    const { inFlight, queue } = this;
    for (let left = inFlight.sampleAt(now).responses; left > 0; left--) queue.take(true);
    inFlight.restartSample(now);
    if (limit.isNeeded(now, queue.backlog.since !== undefined)) return;
    this.liftLimit();
    while (queue.size > 0) queue.take(true);
  }
}
