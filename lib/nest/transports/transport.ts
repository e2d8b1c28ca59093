import type { ExecutionContext } from '@nestjs/common';
import type { IncomingMessage } from 'node:http';
import { rawOf, type Exchange } from '../../http/exchange.js';
import type { RequestEnd } from '../../limiter/request/request-end.js';

export const CALL_STATE = Symbol.for('nestjs-sluice:call-state');

/** An object that the guards, interceptors and parameters of one call share with no other call. */
export interface CallState {
  admission?: unknown;
}

/** Says where the parts of a call are among a handler's arguments. */
export interface Transport {
  stateOf(context: ExecutionContext): CallState;
  exchangeOf(context: ExecutionContext): Exchange;
  /** The payload or the arguments, on a transport that has no HTTP body. */
  inputOf?(context: ExecutionContext): unknown;
  /** Reports the end of a call that ends neither with an HTTP response nor with its handler. */
  followEnd?(context: ExecutionContext, end: RequestEnd): void;
}

export function rawRequest(request: unknown): IncomingMessage | undefined {
  const raw = typeof request === 'object' && request ? rawOf<IncomingMessage>(request) : undefined;
  return raw?.socket && raw.headers ? raw : undefined;
}

/** Returns the request, with the `user` that a guard has put on one of the `holders`. */
export function withUser(request: object | undefined, holders: readonly unknown[]): unknown {
  const userOf = (holder: unknown): unknown => (holder as { user?: unknown } | undefined)?.user;
  const user = holders.map(userOf).find(Boolean);
  if (user === undefined || user === userOf(request)) return request;
  return Object.create(request ?? null, { user: { value: user } });
}
