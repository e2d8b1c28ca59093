import type { IncomingMessage } from 'node:http';
import type { ExecutionContext } from '@nestjs/common';
import { rawOf, type Exchange } from '../../http/exchange.js';
import type { RequestEnd } from '../../limiter/request/request-end.js';

export interface Transport {
  /** An object that is the same for the guards, interceptors and parameters of one call alone. */
  anchorOf(context: ExecutionContext): object;
  exchangeOf(context: ExecutionContext): Exchange;
  /** What the client has sent, where that is no HTTP body. */
  inputOf?(context: ExecutionContext): unknown;
  /** For a call whose end is neither that of an HTTP response nor that of its handler. */
  followEnd?(context: ExecutionContext, ending: RequestEnd): void;
}

export function rawRequest(request: unknown): IncomingMessage | undefined {
  const raw = typeof request === 'object' && request ? rawOf<IncomingMessage>(request) : undefined;
  return raw?.socket && raw.headers ? raw : undefined;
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
