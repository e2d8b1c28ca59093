// Decides a client's request from a proxy's description of it.
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { posix } from 'node:path';
import { unescape, type ParsedUrlQuery } from 'node:querystring';
import type { ClientAddresses } from '../http/client-address.js';
import type { HttpExchange } from '../http/exchange.js';
import { queryOf } from '../http/field.js';
import { RequestCaller } from '../http/request-caller.js';
import type { Engine } from '../limiter/engine.js';
import { bindNamed } from '../limiter/options/requirements.js';
import { Admission, type AdmissionParts } from '../limiter/request/admission.js';
import type { Decision } from '../model/decision.js';
import { isField } from '../policy/parse/policy-fields.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import { mistake, RateLimitConfigError } from '../util/errors.js';
import type { MaybePromise } from '../util/maybe-promise.js';

/** The client's request as a proxy describes it. Under `check`, the app's functions get this. */
export interface ForwardedRequest {
  readonly method: string;
  /** As the client sent it, with its query. */
  readonly url: string;
  /** As a proxy matches it: decoded, and without `..` or a doubled slash. */
  readonly path: string;
  readonly query: ParsedUrlQuery;
  readonly headers: IncomingHttpHeaders;
  readonly ip: string | undefined;
}

/** A proxy that does not set a header would pass the client's own on, so a missing one is an error. */
function requiredHeader({ headers }: IncomingMessage, name: string): string {
  const value = headers[name];
  if (typeof value === 'string' && value !== '') return value;
  throw new RateLimitConfigError(`The header ${name} is missing. Have the proxy set it.`);
}

function forwardedRequest(request: IncomingMessage, addresses: ClientAddresses): ForwardedRequest {
  if (!addresses.comesThroughProxy(request))
    throw new RateLimitConfigError(
      `${request.socket.remoteAddress} is not trusted to describe a client. If it is your proxy, add it to trustProxy.`,
    );
  requiredHeader(request, addresses.header);
  const url = requiredHeader(request, 'x-forwarded-uri');
  // A client may send a whole URL in place of a path.
  const path = url.replace(/^[a-z]+:\/\/[^/?#]*/i, '').split(/[?#]/, 1)[0];
  return {
    method: requiredHeader(request, 'x-forwarded-method').toUpperCase(),
    url,
    path: posix.normalize(`/${unescape(path)}`),
    query: queryOf(url),
    headers: request.headers,
    ip: addresses.clientOf(request)?.text,
  };
}

/** Throws if a policy needs more of a request than a proxy describes. */
function requireCheckable({ name, current }: PolicyEntry): void {
  const needs = (what: string): Error =>
    mistake('The policy', name, `check cannot serve it, since it needs to see ${what}.`);
  const purpose = current.holdsSlots ? 'free its slot' : 'know whether it counts';
  if (current.needsEnd)
    throw needs(`how the request ends, to ${purpose}. Apply it inside the service`);
  if (current.by.some(isField))
    throw needs("the request's body. Count by a function of its query or headers");
  if (current.perRoute) throw needs("the request's route. Give each route a policy of its own");
}

/** @internal Decides, and sets the quota headers. `policies` has names with commas between them. */
export function checkForProxy(
  parts: AdmissionParts & Pick<Engine, 'registry' | 'config'>,
  policies: string,
  exchange: HttpExchange,
): MaybePromise<Decision> {
  const request = forwardedRequest(exchange.raw, parts.addresses);
  const bindings = bindNamed(parts, policies);
  if (bindings.length === 0) throw mistake('The policy', policies, 'name at least one.');
  for (const { entry } of bindings) requireCheckable(entry);
  return new Admission(parts, new RequestCaller({ ...exchange, request }, parts)).decide(bindings);
}
