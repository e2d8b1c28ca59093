import type { Type } from '@nestjs/common';
import {
  httpExchange,
  isPreflight,
  rawOf,
  type HttpExchange,
  type PlatformResponse,
} from '../../http/exchange.js';
import { RequestCaller } from '../../http/request-caller.js';
import { Admission } from '../../limiter/request/admission.js';
import { attempt, ignore, type MaybePromise } from '../../util/maybe-promise.js';
import { errorFor, passOrRefuse } from '../refusal.js';
import { findEndpoint, type Endpoint } from '../routes/endpoints.js';
import type { RouteParts } from '../routes/route.js';
import { FOR_OPERATORS, OperatorAccess } from './operator-access.js';

/** Takes no error for a request that may go on. */
export type Done = (error?: unknown) => void;

/** What a request has to pass before it is routed: the overload queue and the edge policies. */
export class EdgeGate {
  private endpoints: readonly Endpoint[] = [];
  private exempted: readonly Endpoint[] = [];
  private readonly operators = new OperatorAccess(this.parts.callers.clock);
  private readonly answer = passOrRefuse('http', this.parts);

  constructor(private readonly parts: RouteParts) {}

  /** Leaves the endpoints of these controllers out of the edge policies: the admin page's, for operators only. */
  exempt(endpoints: readonly Endpoint[], controllers: readonly Type[]): void {
    this.endpoints = endpoints;
    this.exempted = endpoints.filter(({ handlers }) =>
      handlers.some(({ type }) => controllers.includes(type)),
    );
  }

  /** The queue comes first, so that a request that is shed costs no quota. */
  queueAndDecide(request: object, response: PlatformResponse, done: Done): void {
    const { parts } = this;
    if (isPreflight(rawOf(request), parts.config.identify.apiKey.header)) return done();
    if (!parts.shedder || !parts.config.enabled) return this.decide(request, response, done);
    parts.shedder.enter(request, response, (retryAfterMs) => {
      if (retryAfterMs === undefined) return this.decide(request, response, done);
      const refusal = (): unknown => {
        const caller = new RequestCaller(httpExchange(request, response), parts);
        return errorFor(new Admission(parts, caller).shed(retryAfterMs), 'http', parts);
      };
      done(attempt(refusal, (error) => error));
    });
  }

  decide(request: object, response: PlatformResponse, done: Done): void {
    if (!this.parts.config.enabled || this.parts.edge.length === 0) return done();
    let passed: MaybePromise<true>;
    try {
      passed = this.admit(request, response);
    } catch (error) {
      return done(error);
    }
    if (passed === true) done();
    else passed.then(() => done(), done);
  }

  private admit(request: object, response: PlatformResponse): MaybePromise<true> {
    const exchange = httpExchange(request, response);
    const { state } = exchange;
    if (state.admission || (this.exempted.length > 0 && this.isExempt(exchange))) return true;
    const admission = new Admission(this.parts, new RequestCaller(exchange, this.parts));
    state.admission = admission;
    return admission.decideThen(this.parts.edge, 'edge', this.answer);
  }

  /** A handshake is never exempt, because a WebSocket server may accept it on any path. */
  private isExempt(exchange: HttpExchange): boolean {
    const { raw } = exchange;
    const endpoint = raw.headers.upgrade === undefined && findEndpoint(this.exempted, raw);
    if (!endpoint) return false;
    if (!endpoint.handlers.some(({ type }) => Reflect.getMetadata(FOR_OPERATORS, type)))
      return true;
    // On Fastify the admin page has a wildcard, which the app's own routes go before.
    if (findEndpoint(this.endpoints, raw) !== endpoint) return false;
    const caller = new RequestCaller(exchange, this.parts);
    const charge = (): unknown => new Admission(this.parts, caller).decide(this.parts.edge, 'edge');
    return this.operators.skipsEdge(exchange, caller.address?.id ?? '', () =>
      attempt(charge, ignore),
    );
  }
}
