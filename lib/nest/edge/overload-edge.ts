import { httpExchange, type PlatformResponse } from '../../http/exchange.js';
import { Admission } from '../../limiter/request/admission.js';
import type { Engine } from '../../limiter/engine.js';
import { errorFor } from '../refusal.js';
import type { Passage } from './http-edge.js';

function errorForShed(
  engine: Engine,
  request: object,
  response: PlatformResponse,
  retryAfterMs: number,
): unknown {
  try {
    const exchange = httpExchange(request, response);
    const admission = Admission.of(exchange, engine);
    return errorFor(admission.shed(retryAfterMs), 'http', engine);
  } catch (error) {
    return error;
  }
}

/** Puts the overload queue ahead of `then`, so that a request which is shed has cost no quota. */
export function behindQueue(engine: Engine, then: Passage): Passage {
  const { shedder } = engine;
  if (!shedder) return then;
  return (request, response, next) => {
    if (!engine.enabled) return next();
    shedder.enter(request, response, (retryAfterMs) =>
      retryAfterMs === undefined
        ? then(request, response, next)
        : next(errorForShed(engine, request, response, retryAfterMs)),
    );
  };
}
