import { AsyncResource } from 'node:async_hooks';
import type { IncomingMessage, ServerResponse } from 'node:http';
import {
  httpExchange,
  propertyOf,
  rawOf,
  streamOf,
  type PlatformResponse,
} from '../http/exchange.js';
import { isGone } from '../http/response-end.js';
import type { Identity } from '../model/identity.js';
import type { TrackedRequest } from './in-flight.js';
import { LoadController, ShadowController } from './load-controller.js';
import type { OverloadConfig } from './overload-options.js';
import { NODE_LOOP, Pacer } from './pacer.js';
import type { Priority, Rank } from './priority.js';
import { Ranker, type RankerTools } from './ranker.js';
import { RouteTrie, type RouteStats } from './routes.js';
import type { OverloadStatus, ShedEvent } from './status.js';

/** `Retry-After` is random up to this, so that clients that were shed together do not return together. */
const MAX_RETRY_AFTER_SECONDS = 5;
const SEEN = Symbol('nestjs-sluice:seen');

/** Called once. The argument is the `Retry-After` of a shed request, and is absent for one that may run. */
type Proceed = (retryAfterMs?: number) => void;

export interface ShedderObserver {
  shed(caller: Identity, event: Omit<ShedEvent, 'caller'>): void;
  overloadChanged(status: OverloadStatus): void;
}

class HttpRequest implements TrackedRequest {
  startedAt = 0;
  /** The async context of a request that waits, so that it does not resume in another's. */
  context: AsyncResource | undefined = undefined;

  constructor(
    readonly route: RouteStats,
    readonly raw: IncomingMessage,
    readonly response: ServerResponse,
    readonly proceed: Proceed,
  ) {}

  isGone(): boolean {
    return isGone(this.raw);
  }

  progress(): 'working' | 'transferring' | 'answered' {
    if (this.response.writableEnded) return 'answered';
    // On HTTP/2, a request with no body is not complete until it has been read.
    const hasArrived = this.raw.complete !== false || streamOf(this.raw)?.endAfterHeaders;
    return this.response.headersSent || !hasArrived ? 'transferring' : 'working';
  }
}

function isFirstOnConnection(request: IncomingMessage): boolean {
  const socket: object & { [SEEN]?: true } = propertyOf(request, 'socket');
  // The streams of an HTTP/2 connection each have a socket of their own.
  if (socket[SEEN] || propertyOf(request, 'httpVersionMajor') !== 1) return false;
  socket[SEEN] = true;
  return true;
}

/** Keeps an HTTP server at full speed under overload, by choosing which requests it serves. */
export class Shedder {
  /** Finds the priority that a request's route declares. A framework that has routes sets this. */
  declaredPriority: (request: IncomingMessage) => Priority | undefined = () => undefined;
  private readonly controller: LoadController<HttpRequest>;
  private readonly pacer: Pacer<HttpRequest>;
  private readonly ranker: Ranker;
  private readonly routes = new RouteTrie();
  private readonly shedCounts = { high: 0, normal: 0, low: 0 };

  constructor(
    private readonly config: OverloadConfig,
    tools: RankerTools,
    private readonly observer: ShedderObserver,
  ) {
    this.controller = new (
      config.mode === 'shadow' ? ShadowController : LoadController
    )<HttpRequest>({
      maxWaitMs: config.maxWait,
      shed: (request, rank, waitedMs) => this.shed(request, rank, waitedMs),
      overloadChanged: () => observer.overloadChanged(this.status()),
    });
    this.pacer = new Pacer(this.controller, NODE_LOOP, (request) =>
      request.context?.runInAsyncScope(this.run, this, request),
    );
    this.ranker = new Ranker(config, tools);
  }

  /**
   * Calls `proceed` when the request may run, which is mostly at once, or when it is shed. If the
   * client disconnects first, `proceed` is never called.
   *
   * @param request Node's own or the platform's, which is what the app's functions get.
   */
  enter(request: object, response: PlatformResponse, proceed: Proceed): void {
    const raw = rawOf<IncomingMessage>(request);
    const route = this.routes.find(propertyOf(raw, 'method') ?? '', propertyOf(raw, 'url') ?? '');
    const tracked = new HttpRequest(route, raw, rawOf<ServerResponse>(response), proceed);
    if (this.pacer.tryStart(tracked, isFirstOnConnection(raw))) return this.run(tracked);

    const declared = this.declaredPriority(raw);
    if (declared === 'critical') return proceed();
    const now = NODE_LOOP.now();
    const { rank, final } = this.ranker.rank(httpExchange(request, response), declared, now);
    if (rank.priority === 'critical') return proceed();
    tracked.context = new AsyncResource('nestjs-sluice');
    const entry = this.controller.enqueue(tracked, rank, now);
    this.pacer.wake();
    void final?.then((known) => this.controller.queue.rerank(entry, known, NODE_LOOP.now()));
  }

  status(): OverloadStatus {
    const { queue, inFlight, limit } = this.controller;
    return {
      mode: this.config.mode,
      overloaded: queue.backlog.overloaded,
      queued: queue.size,
      waitMs: queue.longestWaits(NODE_LOOP.now()),
      inFlight: inFlight.requests.size,
      inFlightLimit: limit?.value,
      shed: { ...this.shedCounts },
    };
  }

  close(): void {
    this.pacer.close();
  }

  private run(request: HttpRequest): void {
    const { response } = request;
    propertyOf(response, 'on').call(response, 'finish', () => this.pacer.finish(request));
    request.proceed();
  }

  /** A request that turned out to be critical while it waited runs instead of being shed. */
  private shed(request: HttpRequest, { priority, caller }: Rank, waitedMs: number): void {
    const shadow = this.config.mode === 'shadow';
    let retryAfterMs: number | undefined;
    if (priority !== 'critical') {
      retryAfterMs = 1000 * (1 + Math.floor(Math.random() * MAX_RETRY_AFTER_SECONDS));
      this.shedCounts[priority]++;
      this.observer.shed(caller, { priority, waitedMs, shadow });
    }
    if (!shadow) request.context?.runInAsyncScope(request.proceed, undefined, retryAfterMs);
  }
}
