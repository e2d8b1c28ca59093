import type { ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import { propertyOf } from './exchange.js';
import { PROBLEM_TYPE } from './refusal-body.js';

/** Some caches obey these before `Cache-Control`. */
const CACHING = /-cache-control$|^(?:surrogate-control|expires|x-accel-expires)$/;
const SENDING_METHODS = ['json', 'send', 'end'];

function forbidCaching(response: ServerResponse): void {
  for (const name of propertyOf(response, 'getHeaderNames').call(response))
    if (CACHING.test(name)) response.removeHeader(name);
  propertyOf(response, 'setHeader').call(response, 'Cache-Control', 'no-store');
}

/**
 * Forbids caching, whatever headers the app sets, or a cache would serve one caller's refusal to all.
 * @param isProblem Whether the body is an RFC 9457 problem.
 * @param isFinal Whether no more app code runs, except middleware that has wrapped the response.
 */
export function markAsRefusal(
  response: ServerResponse,
  isProblem: boolean,
  isFinal: boolean,
): void {
  const isWrapped = SENDING_METHODS.some((method) => Object.hasOwn(response, method));
  if (isFinal && !isProblem && !isWrapped && !propertyOf(response, 'headersSent'))
    return forbidCaching(response);
  onHeaders(response, () => {
    forbidCaching(response);
    if (isProblem && String(response.getHeader('Content-Type')).startsWith('application/json'))
      response.setHeader('Content-Type', PROBLEM_TYPE);
  });
}
