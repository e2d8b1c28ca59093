// Tells a request's ending how its interceptors and its handler fare.
import { errorMonitor } from 'node:events';
import { Stream } from 'node:stream';
import { isNativeError } from 'node:util/types';
import { HttpException, StreamableFile, type ExecutionContext } from '@nestjs/common';
import { defer, filter, finalize, Observable, Subscription, tap } from 'rxjs';
import { followCallbacks } from '../http/response-end.js';
import type { Admission } from '../limiter/request/admission.js';
import type { RequestEnd } from '../limiter/request/request-end.js';
import { markAnswered } from './admissions.js';
import { givesObservables } from './internals.js';
import type { Route } from './routes/route.js';

const CLIENT_CLOSED_REQUEST = 499;

function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return (
    typeof (value as AsyncIterable<unknown> | undefined)?.[Symbol.asyncIterator] === 'function'
  );
}

/** A subscription's events, with a call when they end or the client stops listening. */
function untilDone(
  events: AsyncIterable<unknown>,
  onDone: () => void,
): AsyncIterableIterator<unknown> {
  const iterator = events[Symbol.asyncIterator]();
  const stop = async (): Promise<IteratorResult<unknown>> => {
    onDone();
    return (await iterator.return?.()) ?? { done: true, value: undefined };
  };
  const next = async (): Promise<IteratorResult<unknown>> => {
    let result: IteratorResult<unknown> | undefined;
    try {
      return (result = await iterator.next());
    } finally {
      if (result?.done !== false) onDone();
    }
  };
  const wrapped = { next, return: stop, throw: stop, [Symbol.asyncIterator]: () => wrapped };
  return wrapped;
}

/** An answer may be an error, which GraphQL takes for one that is thrown, or a stream that fails later. */
function noteErrorIn(ending: RequestEnd, value: unknown): void {
  if (isNativeError(value)) ending.threw(value);
  const stream = value instanceof StreamableFile ? value.getStream() : value;
  if (stream instanceof Stream) stream.once(errorMonitor, (error) => ending.threw(error));
}

/** Follows what the app's interceptors make of a call. Off HTTP, that is its answer. */
export function followCall(admission: Admission, answer: Observable<unknown>): Observable<unknown> {
  const { ending } = admission;
  return answer.pipe(
    tap({ next: (value) => noteErrorIn(ending, value), error: (error) => ending.threw(error) }),
    finalize(() => markAnswered(admission)),
  );
}

/** A handler that has the response may return at once, and answer from a callback. */
function holdForCallbacks({ exchange, checks, ending }: Admission): void {
  const { raw, response, endsWithResponse } = exchange ?? {};
  if (raw && response && endsWithResponse && checks.some(({ slot }) => slot))
    followCallbacks(raw, response, ending.hold());
}

/**
 * Puts off a request's end until its handler has stopped. Unsubscribing stops an observable, but not
 * a promise, so a promise is followed whether or not anyone still waits for it.
 */
export function followHandler(
  admission: Admission,
  { kind }: Route,
  context: ExecutionContext,
  handler: Observable<unknown>,
): Observable<unknown> {
  const { ending } = admission;
  const isObservable$ = givesObservables(context.getHandler());
  const followed = new Observable<unknown>((subscriber) => {
    const running = new Subscription(ending.hold());
    let hasResult = false;
    const next = (value: unknown): void => {
      hasResult = true;
      noteErrorIn(ending, (ending.result = value));
      if (subscriber.closed && value instanceof StreamableFile) value.getStream().destroy();
      if (subscriber.closed) return running.unsubscribe();
      const subscribes = kind === 'subscription' && isAsyncIterable(value);
      subscriber.next(subscribes ? untilDone(value, ending.holdSubscription()) : value);
    };
    const error = (cause: unknown): void => {
      ending.threw(cause);
      running.unsubscribe();
      subscriber.error(cause);
    };
    const complete = (): void => {
      running.unsubscribe();
      subscriber.complete();
    };
    running.add(handler.subscribe({ next, error, complete }));
    return () => {
      if (hasResult) running.unsubscribe();
      else running.add(isObservable$.pipe(filter(Boolean)).subscribe(() => running.unsubscribe()));
    };
  });
  return defer(() => {
    // Running it now would get round the limit.
    if (ending.slotsFreed) throw new HttpException('Client Closed Request', CLIENT_CLOSED_REQUEST);
    ending.handlerStarts();
    holdForCallbacks(admission);
    return followed;
  });
}
