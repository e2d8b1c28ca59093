import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { posix } from 'node:path';
import { unescape, type ParsedUrlQuery } from 'node:querystring';
import type { ClientAddresses } from '../http/client-address.js';
import { queryOf } from '../http/field.js';
import { RateLimitConfigError } from '../util/errors.js';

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

/** A proxy that leaves one out would pass the client's own on, so it has to fail from the start. */
function required({ headers }: IncomingMessage, name: string): string {
  const value = headers[name];
  if (typeof value === 'string' && value !== '') return value;
  throw new RateLimitConfigError(`The header ${name} is missing. Have the proxy set it.`);
}

export function forwardedRequest(
  request: IncomingMessage,
  addresses: ClientAddresses,
): ForwardedRequest {
  if (!addresses.comesThroughProxy(request))
    throw new RateLimitConfigError(
      `${request.socket.remoteAddress} is not trusted to describe a client. If it is your proxy, add it to trustProxy.`,
    );
  required(request, addresses.header);
  const url = required(request, 'x-forwarded-uri');
  // A client may send a whole URL in place of a path.
  const path = url.replace(/^[a-z]+:\/\/[^/?#]*/i, '').split(/[?#]/, 1)[0];
  return {
    method: required(request, 'x-forwarded-method').toUpperCase(),
    url,
    path: posix.normalize(`/${unescape(path)}`),
    query: queryOf(url),
    headers: request.headers,
    ip: addresses.clientOf(request)?.text,
  };
}
