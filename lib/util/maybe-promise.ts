/** The in-process store and the caches answer at once, which spares a request its promises. */
export type MaybePromise<T> = T | Promise<T>;

export function andThen<T, R>(
  value: MaybePromise<T>,
  next: (value: T) => MaybePromise<R>,
): MaybePromise<R> {
  return value instanceof Promise ? value.then(next) : next(value);
}

export function allOf<T>(values: MaybePromise<T>[]): MaybePromise<T[]> {
  return values.some((value) => value instanceof Promise) ? Promise.all(values) : (values as T[]);
}

/** Also true of a query builder, or of a promise from another realm. */
export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === 'function';
}

/** Calls a function of the app's, and gives `onError`'s answer if it throws or rejects. */
export function attempt<T>(
  call: () => T | PromiseLike<T>,
  onError: (error: unknown) => T,
): MaybePromise<T> {
  try {
    const value = call();
    return isThenable(value) ? Promise.resolve(value as PromiseLike<T>).catch(onError) : value;
  } catch (error) {
    return onError(error);
  }
}

/** Rejects if a function of the app's gives a promise that has not settled in time. */
export function inTime<T>(answer: T | PromiseLike<T>, timeoutMs: number): MaybePromise<T> {
  if (!isThenable(answer)) return answer;
  return new Promise<T>((resolve, reject) => {
    const timer = setTimeout(
      () => reject(new Error(`no answer within ${timeoutMs} ms`)),
      timeoutMs,
    );
    void Promise.resolve(answer as PromiseLike<T>)
      .then(resolve, reject)
      .finally(() => clearTimeout(timer));
  });
}

export function ignore(): undefined {
  return undefined;
}

/**
 * Like `Promise.reject`, but it rejects a microtask later, when a handler has been attached. That
 * avoids Node's slow tracking of unhandled rejections.
 */
export function rejection(error: unknown): Promise<never> {
  return Promise.resolve({
    then: (_resolve: unknown, reject: (error: unknown) => void) => reject(error),
  }) as Promise<never>;
}
