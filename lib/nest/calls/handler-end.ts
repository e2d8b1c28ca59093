// Tells a call's `RequestEnd` when and how the app's interceptors and the handler finish.
import { HttpException, StreamableFile, type ExecutionContext } from '@nestjs/common';
import { errorMonitor } from 'node:events';
import { Stream } from 'node:stream';
import { isNativeError } from 'node:util/types';
import {
  BehaviorSubject,
  filter,
  finalize,
  isObservable,
  Observable,
  Subscription,
  tap,
} from 'rxjs';
import { followCallbacks, isGone } from '../../http/response-end.js';
import type { Admission } from '../../limiter/request/admission.js';
import type { RequestEnd } from '../../limiter/request/request-end.js';
import { memoize } from '../../util/caches.js';
import { isThenable } from '../../util/maybe-promise.js';
import { admissionIn } from './call-state.js';

const CLIENT_CLOSED_REQUEST = 499;

/** The errors that have come out of a handler. Any other that reaches our inner interceptor is a pipe's. */
const handlerErrors = new WeakSet<object>();

function noteHandlerError(error: unknown): void {
  if (Object(error) === error) handlerErrors.add(error as object);
}

function rethrowNoted(error: unknown): never {
  noteHandlerError(error);
  throw error;
}

/**
 * Emits whether a handler's latest result was an observable. An interceptor cannot tell a silent
 * observable from a pending promise, nor a handler's error from a pipe's. So we replace the `apply`
 * through which Nest calls the handler.
 */
const returnsObservable = memoize((handler: object): Observable<boolean> => {
  const kinds = new BehaviorSubject(false);
  const noted = (result: unknown): unknown => {
    kinds.next(isObservable(result));
    if (isObservable(result)) return result.pipe(tap({ error: noteHandlerError }));
    return isThenable(result) ? Promise.resolve(result).then(noted, rethrowNoted) : result;
  };
  Reflect.set(handler, 'apply', (instance: object, args: unknown[]): unknown => {
    try {
      return noted(Reflect.apply(handler as () => unknown, instance, args));
    } catch (error) {
      return rethrowNoted(error);
    }
  });
  return kinds;
});

/** Wraps a subscription's events, to keep the call open until they end or the client unsubscribes. */
function holdUntilDone(result: unknown, end: RequestEnd): unknown {
  const iterator = (result as AsyncIterable<unknown> | undefined)?.[Symbol.asyncIterator]?.();
  if (!iterator) return result;
  const release = end.holdSubscription();
  const stop = async (): Promise<IteratorResult<unknown>> => {
    release();
    return (await iterator.return?.()) ?? { done: true, value: undefined };
  };
  const next = async (): Promise<IteratorResult<unknown>> => {
    let event: IteratorResult<unknown> | undefined;
    try {
      event = await iterator.next();
      return event;
    } finally {
      if (event?.done !== false) release();
    }
  };
  const wrapped = { next, return: stop, throw: stop, [Symbol.asyncIterator]: () => wrapped };
  return wrapped;
}

/** A result can be an error, which GraphQL treats as thrown, or a stream that fails later. */
function noteErrorIn(result: unknown, end: RequestEnd): void {
  if (isNativeError(result)) end.threw(result);
  const stream = result instanceof StreamableFile ? result.getStream() : result;
  if (stream instanceof Stream) stream.once(errorMonitor, (error) => end.threw(error));
}

/** Marks a call as answered, unless its transport does that when the response ends. */
export function markAnswered({ exchange, end }: Admission): void {
  if (exchange?.endsWithResponse) return;
  end.answered(!(exchange?.response && exchange.raw && isGone(exchange.raw)));
}

/** A last guard. Nest runs a message's interceptors only for a subscriber, which may never come. */
export function endIfAbandoned(context: ExecutionContext): true {
  setImmediate(() => {
    const admission = admissionIn(context);
    if (admission?.end.reached === 'guards') markAnswered(admission);
  });
  return true;
}

/** Follows the output of the app's interceptors. Except on HTTP, that is the call's answer. */
export function followAnswer(
  admission: Admission,
  answer: Observable<unknown>,
): Observable<unknown> {
  const { end } = admission;
  return answer.pipe(
    tap({ next: (value) => noteErrorIn(value, end), error: (error) => end.threw(error) }),
    finalize(() => markAnswered(admission)),
  );
}

/** A handler that takes `@Res()` may return at once, and answer later from a callback. */
function holdForCallbacks({ exchange, checks, end }: Admission): void {
  const { raw, response, endsWithResponse } = exchange ?? {};
  if (raw && response && endsWithResponse && checks.some(({ slot }) => slot))
    followCallbacks(raw, response, end.hold());
}

/**
 * Delays the end of a call until its handler has stopped. Unsubscribing stops an observable but not
 * a promise, so a promise is followed even when nobody waits for it any more.
 */
export function followHandler(
  admission: Admission,
  handler: object,
  results: Observable<unknown>,
  isSubscription: boolean,
): Observable<unknown> {
  const { end } = admission;
  const cancellable = returnsObservable(handler).pipe(filter(Boolean));
  return new Observable((subscriber) => {
    // The client has left and its slots are free, so the handler would run outside the limit.
    if (end.slotsFreed) throw new HttpException('Client Closed Request', CLIENT_CLOSED_REQUEST);
    end.handlerStarts();
    holdForCallbacks(admission);

    const running = new Subscription(end.hold());
    let hasResult = false;
    const next = (result: unknown): void => {
      hasResult = true;
      end.result = result;
      noteErrorIn(result, end);
      if (subscriber.closed && result instanceof StreamableFile) result.getStream().destroy();
      if (subscriber.closed) running.unsubscribe();
      else subscriber.next(isSubscription ? holdUntilDone(result, end) : result);
    };
    const error = (cause: unknown): void => {
      if (!hasResult && Object(cause) === cause && !handlerErrors.has(cause as object))
        end.reached = 'pipes';
      end.threw(cause);
      running.unsubscribe();
      subscriber.error(cause);
    };
    const complete = (): void => {
      running.unsubscribe();
      subscriber.complete();
    };
    running.add(results.subscribe({ next, error, complete }));
    return () => {
      if (hasResult) running.unsubscribe();
      else running.add(cancellable.subscribe(() => running.unsubscribe()));
    };
  });
}
