import * as nest from '@nestjs/common';
import { HttpException } from '@nestjs/common';
import { answerTo, refusalBody } from '../http/refusal-body.js';
import type { Engine } from '../limiter/engine.js';
import type { TransportName } from '../limiter/options/options.js';
import { tightestOutcome, type Decision } from '../model/decision.js';
import { rejection, type MaybePromise } from '../util/maybe-promise.js';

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

/** What Nest does not log. Nest 10 has no `IntrinsicException`, and spares only an `HttpException`. */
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

/** For an event that will never run. The `refusal` option is left out, since no client is told. */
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

/** Keeps an event that is going back to its broker from the handler, and from the app's filters. */
export class EventGivenBack {
  /** @param failure For a broker that takes an event back only from a handler that fails. */
  constructor(readonly failure?: unknown) {}
}

/** A stack trace costs more than all the rest of a refusal, and says nothing. */
function withoutStack<Made>(make: () => Made): Made {
  const limit = Error.stackTraceLimit;
  Reflect.set(Error, 'stackTraceLimit', 0);
  try {
    return make();
  } finally {
    Reflect.set(Error, 'stackTraceLimit', limit);
  }
}

/** An inline policy is named after its class, which is not for clients to see. */
function publicName({ policy, limits }: Decision, { registry }: Engine): string | undefined {
  return policy !== undefined && registry.find(policy)?.context.inline
    ? tightestOutcome(limits)?.name
    : policy;
}

/** The error that tells a client of a refusal. */
export function errorFor(decision: Decision, transport: TransportName, engine: Engine): Error {
  return withoutStack(() => {
    const own = engine.config.refusal?.(decision, transport);
    // An HttpException would reach a socket or a microservice's client as an internal error.
    const translated = own instanceof HttpException && transport !== 'http';
    if (own instanceof Error && !translated) return own;
    const body = own instanceof HttpException ? own.getResponse() : own;

    const usual = refusalBody(decision, publicName(decision, engine));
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

/** Gives true for a call that may go on, and otherwise rejects with its refusal. */
export type Answerer = (decision: Decision) => MaybePromise<true>;

export function answerer(transport: TransportName, engine: Engine): Answerer {
  return (decision) => decision.allowed || rejection(errorFor(decision, transport, engine));
}
