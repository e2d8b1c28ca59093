import type { IncomingMessage, ServerResponse } from 'node:http';
import type { ExecutionContext } from '@nestjs/common';

/** An Express response, a Fastify reply, or Node's own. */
export interface PlatformResponse {
  readonly raw?: ServerResponse;
  header?(name: string, value: string): unknown;
}

/** One call to a handler, as far as limiting is concerned. */
export interface Exchange {
  /** What the app's functions get as the request. */
  readonly request: unknown;
  /** The HTTP request or the handshake. A microservice has none. */
  readonly raw: IncomingMessage | undefined;
  readonly response: PlatformResponse | undefined;
}

export interface Transport {
  /** An object that is the same for the guards, interceptors and parameters of one call alone. */
  anchorOf(context: ExecutionContext): object;
  exchangeOf(context: ExecutionContext, anchor: object): Exchange;
}

/**
 * Reads a property of a request or response. Express gives each a shape of its own, so with a dot V8
 * would spend half a microsecond on a cache entry that it never uses again.
 */
export const propertyOf = Reflect.get as <Holder extends object, Key extends keyof Holder>(
  holder: Holder,
  key: Key,
) => Holder[Key];

export function rawRequest(request: unknown): IncomingMessage | undefined {
  const raw = ((request as { raw?: unknown } | undefined)?.raw ?? request) as
    IncomingMessage | undefined;
  return raw?.socket && raw.headers ? raw : undefined;
}

export function rawResponse(response: PlatformResponse): ServerResponse {
  return propertyOf(response, 'raw') ?? (response as ServerResponse);
}

/** The request, with the `user` that a guard has left on one of the objects around it. */
export function withUser(request: object | undefined, holders: readonly unknown[]): unknown {
  const user = holders
    .map((holder) => (holder as { user?: unknown } | undefined)?.user)
    .find(Boolean);
  const own = (request as { user?: unknown } | undefined)?.user;
  return user === undefined || user === own
    ? request
    : Object.create(request ?? null, { user: { value: user } });
}
