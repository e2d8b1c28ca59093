import { AsyncResource } from 'node:async_hooks';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { httpExchange, propertyOf, rawOf, type PlatformResponse } from '../http/exchange.js';
import { Controller } from './controller.js';
import { NODE_LOOP, type EventLoop } from './event-loop.js';
import { HttpJob, type Proceed } from './http-job.js';
import type { Rank } from './job.js';
import type { OverloadConfig } from './overload-options.js';
import { Pacer } from './pacer.js';
import type { Priority } from './priority.js';
import { Ranking, type RankingTools, type Standing } from './ranking.js';
import { RouteShapes } from './route-shapes.js';
import { ShadowController } from './shadow-controller.js';
import type { OverloadStatus, ShedEvent } from './status.js';

/** Clients that were shed together must not come back together. */
const MAX_RETRY_AFTER_SECONDS = 5;
const SEEN = Symbol('nestjs-sluice:seen');

export interface ShedderObserver {
  /** `describe` is costly enough to leave uncalled when nobody listens. */
  shed(describe: () => ShedEvent): void;
  overloadChanged(status: OverloadStatus): void;
}

function isFirstOnConnection(request: IncomingMessage): boolean {
  const socket: object & { [SEEN]?: true } = propertyOf(request, 'socket');
  // The streams of an HTTP/2 connection each have a socket of their own.
  if (socket[SEEN] || propertyOf(request, 'httpVersionMajor') !== 1) return false;
  return (socket[SEEN] = true);
}

function rankOf({ priority, caller }: Standing): Rank {
  return { priority: priority === 'critical' ? 'high' : priority, caller };
}

/** Keeps an HTTP server at full speed under overload, by choosing which requests it serves. */
export class Shedder {
  /** Gives the priority that a request's route declares. A framework that has routes sets it. */
  declaredPriority: (request: IncomingMessage) => Priority | undefined = () => undefined;
  private readonly controller: Controller<HttpJob>;
  private readonly pacer: Pacer<HttpJob>;
  private readonly ranking: Ranking;
  private readonly shapes = new RouteShapes();
  private readonly shedCounts = { high: 0, normal: 0, low: 0 };

  constructor(
    private readonly settings: OverloadConfig,
    tools: RankingTools,
    private readonly observer: ShedderObserver,
    private readonly loop: EventLoop = NODE_LOOP,
  ) {
    this.controller = new (settings.mode === 'shadow' ? ShadowController : Controller)<HttpJob>({
      maxWaitMs: settings.maxWaitMs,
      shed: (job, rank, waitedMs) => this.shed(job, rank, waitedMs),
      overloadChanged: () => observer.overloadChanged(this.status()),
    });
    this.pacer = new Pacer(this.controller, loop, (job) =>
      job.context?.runInAsyncScope(this.run, this, job),
    );
    this.ranking = new Ranking(settings, tools);
  }

  /**
   * Calls `proceed` when it is the request's turn, which is mostly at once, or when it is shed. If
   * its client goes first, it never does.
   *
   * @param request Node's own or the platform's, which is what the app's functions get.
   */
  enter(request: object, response: PlatformResponse, proceed: Proceed): void {
    const raw = rawOf<IncomingMessage>(request);
    const route = this.shapes.routeOf(
      propertyOf(raw, 'method') ?? '',
      propertyOf(raw, 'url') ?? '',
    );
    const job = new HttpJob(route, raw, rawOf<ServerResponse>(response), proceed);
    if (this.pacer.tryStart(job, isFirstOnConnection(raw))) return this.run(job);

    const declared = this.declaredPriority(raw);
    if (declared === 'critical') return proceed();
    const time = this.loop.now();
    const { now, later } = this.ranking.rank(httpExchange(request, response), declared, time);
    if (now.priority === 'critical') return proceed();
    job.context = new AsyncResource('nestjs-sluice');
    const waiter = this.controller.wait(job, rankOf(now), time);
    this.pacer.wake();
    void later?.then((standing) => {
      job.isCritical = standing.priority === 'critical';
      this.controller.queue.move(waiter, rankOf(standing), this.loop.now());
    });
  }

  status(): OverloadStatus {
    const { queue, flights, limit } = this.controller;
    return {
      mode: this.settings.mode,
      overloaded: queue.backlog.overloaded,
      queued: queue.size,
      waitMs: queue.longestWaits(this.loop.now()),
      inFlight: flights.size,
      inFlightLimit: limit?.value,
      shed: { ...this.shedCounts },
    };
  }

  close(): void {
    this.pacer.close();
  }

  private run(job: HttpJob): void {
    propertyOf(job.response, 'on').call(job.response, 'finish', () => this.pacer.end(job));
    job.proceed();
  }

  private shed(job: HttpJob, { priority, caller }: Rank, waitedMs: number): void {
    const shadow = this.settings.mode === 'shadow';
    if (!job.isCritical) {
      this.shedCounts[priority]++;
      this.observer.shed(() => ({ priority, caller: caller.toInfo(), waitedMs, shadow }));
    }
    if (shadow) return;
    const retryAfterMs = 1000 * (1 + Math.floor(Math.random() * MAX_RETRY_AFTER_SECONDS));
    job.context?.runInAsyncScope(job.proceed, undefined, job.isCritical ? undefined : retryAfterMs);
  }
}
