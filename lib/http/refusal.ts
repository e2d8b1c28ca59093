import { STATUS_CODES, type ServerResponse } from 'node:http';
import onHeaders from 'on-headers';
import type { Decision } from '../model/decision.js';
import { propertyOf } from './exchange.js';
import { seconds, uniqueNames } from './ietf-fields.js';

export const PROBLEM_TYPE = 'application/problem+json';
const QUOTA_EXCEEDED = 'https://iana.org/assignments/http-problem-types#quota-exceeded';
/** Some caches obey these headers before `Cache-Control`. */
const CACHING = /-cache-control$|^(?:surrogate-control|expires|x-accel-expires)$/;
const SENDING_METHODS = ['json', 'send', 'end'];

const ANSWERS = {
  limit: { statusCode: 429, code: 'RATE_LIMITED', summary: 'Rate limit exceeded.' },
  denied: { statusCode: 403, code: 'FORBIDDEN', summary: 'Access is denied.' },
  outage: {
    statusCode: 503,
    code: 'RATE_LIMIT_UNAVAILABLE',
    summary: 'Rate limiting is unavailable.',
  },
  overload: { statusCode: 503, code: 'OVERLOADED', summary: 'The server is overloaded.' },
  invalid: { statusCode: 400, code: 'BAD_REQUEST', summary: 'The request is not valid.' },
} as const;

export interface RefusalBody {
  readonly statusCode: number;
  readonly message: string;
  readonly error: string | undefined;
  /** In seconds. `null` when no wait will help. */
  readonly retryAfter: number | null;
  readonly policy: string | undefined;
}

/** The HTTP status of a refusal, and its code on other transports. */
export function answerTo({ reason }: Decision): (typeof ANSWERS)[keyof typeof ANSWERS] {
  return ANSWERS[reason ?? 'limit'];
}

/** @param policy The policy's name, if the client may see it. */
export function refusalBody(decision: Decision, policy: string | undefined): RefusalBody {
  const { statusCode, summary } = answerTo(decision);
  const retryAfter = decision.retryAfterMs < Infinity ? seconds(decision.retryAfterMs) : null;
  const advice = retryAfter === null ? decision.detail : `Try again in ${retryAfter} s.`;
  const message = advice === undefined ? summary : `${summary} ${advice}`;
  return { statusCode, message, error: STATUS_CODES[statusCode], retryAfter, policy };
}

/** Implements `refusal: 'problem-details'`: an RFC 9457 body, with the IETF draft's type for a limit. */
export function problemDetails(decision: Decision, transport: string): object | undefined {
  if (transport !== 'http') return undefined;
  const { statusCode: status, error: title, message: detail } = refusalBody(decision, undefined);
  if (decision.reason !== 'limit') return { type: 'about:blank', title, status, detail };
  const { limits } = decision;
  const violated = uniqueNames(limits).filter((_name, index) => limits[index].retryAfterMs > 0);
  return {
    type: QUOTA_EXCEEDED,
    title: 'Quota Exceeded',
    status,
    detail,
    'violated-policies': violated,
  };
}

/** The refusal to send where no framework writes one. If the app's `refusal` gives an error, throws it. */
export function httpRefusal(
  decision: Decision,
  refusal: ((decision: Decision, transport: 'http') => object | string | undefined) | undefined,
): { status: number; body: object } {
  const { statusCode } = answerTo(decision);
  const own = refusal?.(decision, 'http') ?? refusalBody(decision, decision.policy);
  if (own instanceof Error) throw own;
  return { status: statusCode, body: typeof own === 'string' ? { statusCode, message: own } : own };
}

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
