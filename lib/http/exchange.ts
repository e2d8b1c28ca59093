import type { IncomingMessage, ServerResponse } from 'node:http';
import { Socket } from 'node:net';
import { Readable, Stream } from 'node:stream';
import type { Decision, LimitOutcome } from '../model/decision.js';

const STATE = Symbol.for('nestjs-sluice:request-state');

/** An Express response, a Fastify reply, or Node's own. */
export interface PlatformResponse {
  readonly raw?: ServerResponse;
}

/** What the limiter keeps on an HTTP request. All that decide for it share this, two limiters too. */
export interface RequestState {
  /** That of Nest's edge and handler. */
  admission: unknown;
  headers: { show(decision: Decision, replaced?: readonly LimitOutcome[]): void } | undefined;
  isRefused: boolean;
}

/** Where one call's request and response are. It is all that a transport has to say. */
export interface Exchange {
  /** What the app's functions get as the request. */
  readonly request: unknown;
  /** The HTTP request or the handshake. A microservice has none. */
  readonly raw: IncomingMessage | undefined;
  /** Takes the quota headers. It is Node's own, since Fastify drops a reply's when a handler streams to that. */
  readonly response: ServerResponse | undefined;
  /** That of `raw`, where it is at hand. */
  readonly state?: RequestState;
  readonly isMadeUp?: boolean;
  /** Otherwise the transport says when the call has been answered. */
  readonly endsWithResponse?: boolean;
}

export interface HttpExchange extends Exchange {
  readonly raw: IncomingMessage;
  readonly response: ServerResponse;
  readonly state: RequestState;
}

/**
 * Reads a property of a request or response. Express gives each a shape of its own, so with a dot V8
 * would spend half a microsecond on a cache entry that it never uses again. Those that Fastify wraps
 * share their shapes, and are quicker to read with a dot.
 */
export const propertyOf = Reflect.get as <Holder extends object, Key extends keyof Holder>(
  holder: Holder,
  key: Key,
) => Holder[Key];

/** Node's own request or response, from Fastify's or from itself. An app may keep a body in its `raw`. */
export function rawOf<Raw extends object>(platform: { readonly raw?: Raw }): Raw {
  const raw = platform instanceof Stream ? undefined : platform.raw;
  return raw && !('emit' in platform) ? raw : (platform as Raw);
}

/** One property, since each that is added to an Express request costs a microsecond. */
export function stateOf(
  raw: IncomingMessage & { [STATE]?: RequestState },
  isWrapped = false,
): RequestState {
  const state = isWrapped ? raw[STATE] : propertyOf(raw, STATE);
  return state ?? (raw[STATE] = { admission: undefined, headers: undefined, isRefused: false });
}

/** A serverless adapter makes a request up from an event. Its socket may have no methods or address. */
export function isMadeUp(request: IncomingMessage, isWrapped = false): boolean {
  if ((isWrapped ? request.socket : propertyOf(request, 'socket')) instanceof Socket) return false;
  return request instanceof Readable && request.httpVersionMajor !== 2;
}

export function httpExchange(request: object, response: PlatformResponse): HttpExchange {
  const raw = rawOf<IncomingMessage>(request);
  const isWrapped = raw !== request;
  return {
    request,
    raw,
    response: isWrapped ? rawOf(response) : (response as ServerResponse),
    state: stateOf(raw, isWrapped),
    isMadeUp: isMadeUp(raw, isWrapped),
    endsWithResponse: true,
  };
}
