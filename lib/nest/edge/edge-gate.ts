import type { IncomingMessage } from 'node:http';
import { httpExchange, type PlatformResponse } from '../../http/exchange.js';
import { Admission } from '../../limiter/request/admission.js';
import type { Engine } from '../../limiter/engine.js';
import type { MaybePromise } from '../../util/maybe-promise.js';
import { answerer, type Answerer } from '../refusal.js';
import { firstMatch, type PathPattern } from '../routes/paths.js';

/** Decides the edge policies of an HTTP request or a handshake. */
export class EdgeGate {
  /** The routes that edge policies leave out. */
  readonly beyondEdge: PathPattern[] = [];
  private readonly answer: Answerer;

  constructor(private readonly engine: Engine) {
    this.answer = answerer('http', engine);
  }

  /** Gives true, or rejects with the refusal. */
  pass(request: object, response: PlatformResponse): MaybePromise<true> {
    const exchange = httpExchange(request, response);
    const { raw, state } = exchange;
    if (!this.engine.enabled || state.admission) return true;
    if (this.beyondEdge.length > 0 && this.isBeyondEdge(raw)) return true;
    const admission = (state.admission = Admission.of(exchange, this.engine));
    return admission.decideThen(this.engine.edge, 'edge', this.answer);
  }

  /** A WebSocket server may take a handshake on any path. */
  private isBeyondEdge(request: IncomingMessage): boolean {
    return request.headers.upgrade === undefined && !!firstMatch(this.beyondEdge, request);
  }
}
