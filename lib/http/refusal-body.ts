import { STATUS_CODES } from 'node:http';
import type { Decision } from '../model/decision.js';
import { seconds, uniqueNames } from './ietf-fields.js';

export const PROBLEM_TYPE = 'application/problem+json';
const QUOTA_EXCEEDED = 'https://iana.org/assignments/http-problem-types#quota-exceeded';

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
