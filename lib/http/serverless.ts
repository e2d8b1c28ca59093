import type { IncomingMessage, ServerResponse } from 'node:http';
import type { MaybePromise } from '../util/maybe-promise.js';
import { isMadeUp } from './exchange.js';

const held = new WeakSet<ServerResponse>();

/** Puts the end of a response off until `finish` is done, since the process is frozen right after. */
export function beforeEnd(response: ServerResponse, finish: () => MaybePromise<unknown>): void {
  if (held.has(response)) return;
  held.add(response);
  const { end } = response;
  let finished: MaybePromise<unknown>;
  response.end = function (this: ServerResponse, ...args: unknown[]): ServerResponse {
    finished ??= finish();
    if (!(finished instanceof Promise)) return Reflect.apply(end, this, args);
    // Frameworks take this as the sign that a request has been answered.
    if (!this.headersSent) this.writeHead(this.statusCode);
    void finished
      .then(() => Reflect.apply(end, this, args))
      .catch((error: Error) => this.destroy(error));
    return this;
  } as ServerResponse['end'];
}

/**
 * One adapter marks its request as unreadable as soon as the app first waits, and then no body can be
 * parsed. The function that this gives undoes that.
 */
export function keepReadable(request: IncomingMessage): (() => void) | undefined {
  if (!isMadeUp(request) || !request.readable) return undefined;
  return () => void (request.readable = true);
}
