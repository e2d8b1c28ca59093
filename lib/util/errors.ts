import { inspect } from 'node:util';

/** A mistake in the options, a decorator, a live change or an argument. */
export class RateLimitConfigError extends Error {
  override readonly name = 'RateLimitConfigError';
}

/** Redis could not do something that has no fallback, such as a reset or a live change. */
export class RateLimitStoreError extends Error {
  override readonly name = 'RateLimitStoreError';
}

/** Every mistake is reported with its place, its value and its fix. */
export function mistake(place: string, value: unknown, fix: string): RateLimitConfigError {
  const shown = inspect(value, { depth: 1, breakLength: Infinity, maxStringLength: 80 });
  return new RateLimitConfigError(`${place} is ${shown.slice(0, 200)}: ${fix}`);
}

/** An error handler for a call to Redis that has no fallback. */
export function redisDidNot(what: string, advice = ''): (error: unknown) => never {
  return (error) => {
    throw new RateLimitStoreError(`Redis did not ${what}: ${causeOf(error)}.${advice}`);
  };
}

/** Anything can be thrown, with anything as its message. */
export function causeOf(error: unknown): string {
  const { message, code } = (error ?? {}) as { message?: unknown; code?: unknown };
  const cause = message || code || error;
  return typeof cause === 'string' ? cause : inspect(cause, { depth: 0, breakLength: Infinity });
}
