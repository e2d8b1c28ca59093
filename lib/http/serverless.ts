import type { IncomingMessage, ServerResponse } from 'node:http';
import type { MaybePromise } from '../util/maybe-promise.js';
import { isMadeUp } from './exchange.js';

const delayed = new WeakSet<ServerResponse>();

/** Delays the end of a response until `finish` is done, since the platform then freezes the process. */
export function beforeEnd(response: ServerResponse, finish: () => MaybePromise<unknown>): void {
  if (delayed.has(response)) return;
  delayed.add(response);
  const { end } = response;
  let finished: MaybePromise<unknown>;
  response.end = function (this: ServerResponse, ...args: unknown[]): ServerResponse {
    finished ??= finish();
    if (!(finished instanceof Promise)) return Reflect.apply(end, this, args);
    // Frameworks read `headersSent` to tell whether a request has been answered.
    if (!this.headersSent) this.writeHead(this.statusCode);
    void finished
      .then(() => Reflect.apply(end, this, args))
      .catch((error: Error) => this.destroy(error));
    return this;
  } as ServerResponse['end'];
}

/**
 * One adapter marks its request as unreadable as soon as the app first waits, and then no body can be
 * parsed. Returns a function that makes the request readable again.
 */
export function keepReadable(request: IncomingMessage): (() => void) | undefined {
  if (!isMadeUp(request) || !request.readable) return undefined;
  return () => {
    request.readable = true;
  };
}
