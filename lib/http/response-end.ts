import type { IncomingMessage, ServerResponse } from 'node:http';
import { isMadeUp, streamOf } from './exchange.js';

const ABANDONED_WORK_MS = 30_000;

/** Whether the client has disconnected or cancelled the request. */
export function isGone(request: IncomingMessage): boolean {
  return !isMadeUp(request) && (streamOf(request) ?? request.socket).destroyed;
}

/** Calls `onEnd` when a response has been sent in full, or never will be. */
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
  // A pipelined response has no socket until its turn, so it emits no 'close' if the client leaves.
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
 * Calls `onStop` when a handler that gives us no promise has stopped. If its client leaves before the
 * response has begun, the handler keeps working, and counts as stopped once it tries to respond.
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
  // A piped stream never calls `end` once the client has left, so any write then counts as the stop.
  const begin = (): void => {
    hasBegun = true;
    if (timer) stop();
  };
  // Wrap these now, because `response.end(await work)` reads the method before the work begins.
  beforeCall(response, 'end', stop);
  beforeCall(response, 'write', begin);
  response.once('pipe', begin);
  followResponse(request, response, () => {
    if (hasBegun || response.headersSent || response.writableEnded) stop();
    // The handler may have noticed that its client has left, and never respond.
    else timer = setTimeout(onStop, ABANDONED_WORK_MS).unref();
  });
}
