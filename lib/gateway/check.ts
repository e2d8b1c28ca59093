import type { IncomingMessage } from 'node:http';
import { httpExchange, type PlatformResponse } from '../http/exchange.js';
import { Admission } from '../limiter/request/admission.js';
import type { Engine } from '../limiter/engine.js';
import { bindNamed } from '../limiter/options/requirements.js';
import type { Decision } from '../model/decision.js';
import { mistake } from '../util/errors.js';
import type { MaybePromise } from '../util/maybe-promise.js';
import { isField } from '../policy/parse/policy-fields.js';
import type { Policy } from '../policy/policy.js';
import { forwardedRequest } from './forwarded-request.js';

/** What a policy needs to see, and a proxy's question does not show. */
function unseenBy({ needsEnd, holdsSlots, by, perRoute }: Policy): string | undefined {
  if (needsEnd)
    return `how the request ends, to ${holdsSlots ? 'free its slot' : 'know whether it counts'}. Apply it inside the service`;
  if (by.some(isField)) return "the request's body. Count by a function of its query or headers";
  return perRoute ? "the request's route. Give each route a policy of its own" : undefined;
}

/** Decides for the client that a proxy describes, and sets the quota headers. */
export function check(
  engine: Engine,
  policies: string,
  request: object,
  response: PlatformResponse,
): MaybePromise<Decision> {
  const exchange = httpExchange(request, response);
  const forwarded = forwardedRequest(exchange.raw as IncomingMessage, engine.addresses);
  const bindings = bindNamed(engine, policies);
  if (bindings.length === 0) throw mistake('The policy', policies, 'name at least one.');
  for (const { entry } of bindings) {
    const unseen = unseenBy(entry.current);
    if (unseen)
      throw mistake(
        'The policy',
        entry.name,
        `check cannot serve it, since it needs to see ${unseen}.`,
      );
  }
  const asked = { ...exchange, request: forwarded };
  return Admission.of(asked, engine).decide(bindings);
}
