import type { IncomingMessage } from 'node:http';
import { hasBody } from './field.js';

/** A CORS preflight is not limited, since a browser cannot read the 429 of a refused one. */
export function isPreflight(request: IncomingMessage): boolean {
  if (request.method !== 'OPTIONS') return false;
  return request.headers['access-control-request-method'] !== undefined && !hasBody(request);
}
