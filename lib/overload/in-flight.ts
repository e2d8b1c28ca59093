import type { RouteStats } from './routes.js';
import { Sample } from './sample.js';

/** Most requests finish before it is worth polling their progress. */
const POLL_AFTER_MS = 20;

/** A request, as the controller sees it. */
export interface TrackedRequest {
  readonly route: RouteStats;
  startedAt: number;
  /** Whether its client has disconnected. */
  isGone(): boolean;
  /** An upload or a stream is `'transferring'`: its latency now depends on the client. */
  progress(): 'working' | 'transferring' | 'answered';
}

/** The samples of one or more ticks: of all late requests, and of each route that responded. */
export class Interval {
  readonly late = new Sample();
  readonly routes = new Map<RouteStats, Sample>();

  sampleOf(route: RouteStats): Sample {
    const known = this.routes.get(route);
    if (known) return known;
    const sample = new Sample();
    this.routes.set(route, sample);
    return sample;
  }

  add(other: Interval): this {
    this.late.add(other.late);
    for (const [route, sample] of other.routes) this.sampleOf(route).add(sample);
    return this;
  }
}

/** Counts and times the requests that the app is working on. */
export class InFlight {
  readonly requests = new Set<TrackedRequest>();
  /** The number of requests on limited routes, which is what the in-flight limit caps. */
  limited = 0;
  private limitedRoutes: RouteStats[] = [];
  private sample = new Sample();
  private sampleStartedAt = 0;
  private interval = new Interval();
  private sweptAt = 0;

  start(request: TrackedRequest, now: number): void {
    request.startedAt = now;
    this.requests.add(request);
    this.count(request.route, 1, now);
  }

  finish(request: TrackedRequest, now: number): void {
    if (!this.remove(request, now)) return;
    const { route } = request;
    const latencyMs = now - request.startedAt;
    const isLate = latencyMs > route.lateAfterMs;
    this.interval.sampleOf(route).record(latencyMs, isLate);
    if (isLate) this.interval.late.record(latencyMs, isLate);
    if (route.isLimited) this.sample.record(latencyMs, isLate);
  }

  /** Brings the sample of the limited routes up to date, and returns it. */
  sampleAt(now: number): Sample {
    const ms = now - this.sampleStartedAt;
    this.sample.inFlightMs += this.limited * (ms - this.sample.ms);
    this.sample.ms = ms;
    return this.sample;
  }

  restartSample(now: number): void {
    this.sample = new Sample();
    this.sampleStartedAt = now;
  }

  limitRoute(route: RouteStats, now: number): void {
    if (route.isLimited) return;
    route.isLimited = true;
    this.limitedRoutes.push(route);
    this.sampleAt(now);
    this.limited += route.inFlight;
  }

  releaseRoutes(): void {
    for (const route of this.limitedRoutes) route.isLimited = false;
    this.limitedRoutes = [];
    this.limited = 0;
  }

  /**
   * Returns the interval since the last sweep. Stops tracking uploads, streams and requests older
   * than `maxAgeMs`. Also finds the responses to clients that have gone, which emit no event.
   */
  sweep(now: number, maxAgeMs: number): Interval {
    const { interval } = this;
    let overdue = 0;
    for (const request of this.requests) {
      const ageMs = now - request.startedAt;
      if (ageMs < POLL_AFTER_MS) continue;
      const progress = request.progress();
      if (progress === 'answered') this.finish(request, now);
      else if (progress === 'transferring' || ageMs > maxAgeMs) this.remove(request, now);
      else if (ageMs > request.route.lateAfterMs) overdue++;
    }
    interval.late.ms = now - this.sweptAt;
    interval.late.inFlightMs = overdue * interval.late.ms;
    for (const [route, sample] of interval.routes) route.update(sample, now);
    this.interval = new Interval();
    this.sweptAt = now;
    return interval;
  }

  private remove(request: TrackedRequest, now: number): boolean {
    const wasInFlight = this.requests.delete(request);
    if (wasInFlight) this.count(request.route, -1, now);
    return wasInFlight;
  }

  private count(route: RouteStats, change: number, now: number): void {
    route.inFlight += change;
    if (!route.isLimited) return;
    this.sampleAt(now);
    this.limited += change;
  }
}
