import * as nest from '@nestjs/common';
import { HttpException } from '@nestjs/common';
import { answerTo, refusalBody } from '../http/refusal.js';
import type { Engine } from '../limiter/engine.js';
import type { TransportName } from '../limiter/options/options.js';
import { tightestOutcome, type Decision } from '../model/decision.js';
import { rejection, type MaybePromise } from '../util/maybe-promise.js';

type Parts = Pick<Engine, 'config' | 'registry'>;

/** What an HTTP refusal throws. An exception filter can catch it and read the decision. */
export class RateLimitException extends HttpException {
  constructor(
    readonly decision: Decision,
    body: string | object,
  ) {
    super(body, answerTo(decision).statusCode);
  }

  /** For error handlers that are not Nest's, such as that of Mercurius. */
  get statusCode(): number {
    return this.getStatus();
  }
}

/** Nest does not log these errors. Nest 10 has no `IntrinsicException`, so there we extend `HttpException`. */
const UnloggedError: new (message: string) => Error =
  Reflect.get(nest, 'IntrinsicException') ??
  class extends HttpException {
    constructor(message: string) {
      super(message, 429);
    }
  };

/** What a refusal throws in a resolver, a gateway or a microservice. Nest does not log it. */
export class RateLimitError extends UnloggedError {
  constructor(
    readonly decision: Decision,
    message: string,
    /** `code`, `retryAfter` in seconds, and `policy`. GraphQL sends them under this name. */
    readonly extensions: Record<string, unknown>,
  ) {
    super(message);
  }
}

/** Thrown for an event that will never run. The `refusal` option does not apply: no client is told. */
export class RefusedEventError extends RateLimitError {
  constructor(
    decision: Decision,
    message: string,
    readonly dropped: boolean,
  ) {
    const { retryAfter, policy } = refusalBody(decision, decision.policy);
    super(decision, message, { code: answerTo(decision).code, retryAfter, policy });
  }
}

/** Thrown for an event that goes back to its broker. Neither the handler nor the app's filters see it. */
export class EventGivenBack {
  /** @param failure Set if the broker takes an event back only when its handler fails. */
  constructor(readonly failure?: unknown) {}
}

/** A stack trace would cost more than all the rest of a refusal. */
function withoutStack<Made>(make: () => Made): Made {
  const limit = Error.stackTraceLimit;
  Reflect.set(Error, 'stackTraceLimit', 0);
  try {
    return make();
  } finally {
    Reflect.set(Error, 'stackTraceLimit', limit);
  }
}

/** An inline policy is named after its class, so clients see the name of its limit instead. */
function publicName({ policy, limits }: Decision, { registry }: Parts): string | undefined {
  return policy !== undefined && registry.find(policy)?.context.inline
    ? tightestOutcome(limits)?.name
    : policy;
}

/** The error that tells a client of a refusal. */
export function errorFor(decision: Decision, transport: TransportName, parts: Parts): Error {
  return withoutStack(() => {
    const own = parts.config.refusal?.(decision, transport);
    // An HttpException would reach a socket or a microservice's client as an internal error.
    const translated = own instanceof HttpException && transport !== 'http';
    if (own instanceof Error && !translated) return own;
    const body = own instanceof HttpException ? own.getResponse() : own;

    const usual = refusalBody(decision, publicName(decision, parts));
    const { retryAfter, policy } = usual;
    if (transport === 'http') {
      const exception = new RateLimitException(decision, body ?? usual);
      exception.message = usual.message;
      return exception;
    }

    const { message = usual.message, ...fields } = (
      typeof body === 'string' ? { message: body } : (body ?? {})
    ) as { message?: unknown };
    const { code } = answerTo(decision);
    return new RateLimitError(decision, String(message), { code, retryAfter, policy, ...fields });
  });
}

/** Makes the function that returns true for an allowed call, and otherwise rejects with the refusal. */
export function passOrRefuse(
  transport: TransportName,
  parts: Parts,
): (decision: Decision) => MaybePromise<true> {
  return (decision) => decision.allowed || rejection(errorFor(decision, transport, parts));
}
