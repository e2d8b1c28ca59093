import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerRequest } from 'node:http2';
import { isMadeUp } from './exchange.js';

const ABANDONED_WORK_MS = 30_000;

export function streamOf(request: IncomingMessage): Http2ServerRequest['stream'] | undefined {
  return request.httpVersionMajor === 2
    ? (request as unknown as Http2ServerRequest).stream
    : undefined;
}

export function isGone(request: IncomingMessage): boolean {
  return !isMadeUp(request) && (streamOf(request) ?? request.socket).destroyed;
}

/** Calls `onEnd` when a response has been sent whole, or never will be. */
export function followResponse(
  request: IncomingMessage,
  response: ServerResponse,
  onEnd: (finished: boolean) => void,
): void {
  if (isGone(request) || response.writableEnded) return onEnd(false);
  const stream = streamOf(request);
  // On HTTP/2 a cancelled stream emits 'finish' as well.
  const isWhole = (): boolean =>
    !stream || (response.writableEnded && !stream.aborted && !stream.rstCode);
  // A pipelined response that is waiting for its turn hears nothing of its connection.
  const connection = response.socket || stream || isMadeUp(request) ? undefined : request.socket;
  const end = (finished: boolean): void => {
    connection?.off('close', onClose);
    onEnd(finished);
  };
  const onClose = (): void => end(false);
  response.once('finish', () => end(isWhole())).once('close', onClose);
  connection?.setMaxListeners(0).once('close', onClose);
}

function beforeCall(response: ServerResponse, name: 'write' | 'end', listener: () => void): void {
  const method = response[name];
  Reflect.set(response, name, function (this: ServerResponse, ...args: unknown[]): unknown {
    listener();
    return Reflect.apply(method, this, args);
  });
}

/**
 * Calls `onStop` when a handler that is out of our sight has stopped. One whose client leaves before
 * its answer has begun works on, and is taken to have stopped once it tries to answer.
 */
export function followCallbacks(
  request: IncomingMessage,
  response: ServerResponse,
  onStop: () => void,
): void {
  let timer: NodeJS.Timeout | undefined;
  let hasBegun = false;
  const stop = (): void => {
    clearTimeout(timer);
    onStop();
  };
  // A stream never ends a response that has lost its client.
  const begin = (): void => {
    hasBegun = true;
    if (timer) stop();
  };
  // Now, since `response.end(await work)` takes the method before the work has begun.
  beforeCall(response, 'end', stop);
  beforeCall(response, 'write', begin);
  response.once('pipe', begin);
  followResponse(request, response, () => {
    if (hasBegun || response.headersSent || response.writableEnded) stop();
    // It may have noticed, and never answer.
    else timer = setTimeout(onStop, ABANDONED_WORK_MS).unref();
  });
}
