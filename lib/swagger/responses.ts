import { headerNames, type HeaderStyle } from '../http/quota-headers.js';
import type { RoutePolicy } from '../limiter/api/route-info.js';

export const SCHEMA_NAME = 'RateLimitRefusal';

export const REFUSAL_SCHEMA = {
  type: 'object',
  required: ['statusCode', 'message', 'error', 'retryAfter'],
  properties: {
    statusCode: { type: 'integer', example: 429 },
    message: { type: 'string' },
    error: { type: 'string', example: 'Too Many Requests' },
    retryAfter: {
      type: 'integer',
      nullable: true,
      description: 'Seconds to wait. Null if the request can never pass.',
    },
    policy: { type: 'string' },
  },
};

export const PROBLEM_SCHEMA = {
  type: 'object',
  required: ['type', 'title', 'status', 'detail'],
  properties: {
    type: { type: 'string', format: 'uri' },
    title: { type: 'string' },
    status: { type: 'integer', example: 429 },
    detail: { type: 'string' },
    'violated-policies': { type: 'array', items: { type: 'string' } },
  },
};

interface Operation {
  'x-rate-limits'?: object[];
  responses: Record<
    string,
    { description?: string; content?: object; headers?: object; $ref?: string } | undefined
  >;
}

function header(description: string, type = 'integer'): object {
  return { description, schema: { type } };
}

function quotaHeaders(styles: readonly HeaderStyle[]): object {
  const unit = styles.includes('x-ratelimit-epoch')
    ? 'The time, in seconds since the epoch,'
    : 'Seconds';
  const described: Record<string, object> = {
    'X-RateLimit-Limit': header('The quota of the tightest limit.'),
    'X-RateLimit-Remaining': header('What is left of that quota, with any credits.'),
    'X-RateLimit-Reset': header(`${unit} until that quota resets.`),
    'RateLimit-Policy': header('The quota and window of each limit that applies.', 'string'),
    RateLimit: header('What is left of the tightest limit, and for how long.', 'string'),
  };
  return Object.fromEntries(headerNames(styles).map((name) => [name, described[name]]));
}

function limitText(limit: RoutePolicy['limits'][number]): string {
  if (typeof limit === 'string') return limit;
  if ('concurrent' in limit) return `${limit.concurrent} at a time`;
  return `${limit.quota}/${limit.window}${limit.soft ? ' (soft)' : ''}`;
}

function policyText({ by, limits, tiers = {}, plan, cost }: RoutePolicy): string {
  const textOf = (some: RoutePolicy['limits']): string => some.map(limitText).join(', ');
  const callers = by.map((key) => key.replace('(function)', 'caller')).join(' or ');
  const sentences = [`- ${textOf(limits)} by ${callers}.`];
  for (const [tier, own] of Object.entries(tiers))
    sentences.push(`Tier ${tier}: ${textOf([own].flat())}.`);
  if (plan) sentences.push('Your plan may set other limits.');
  if (cost !== undefined)
    sentences.push(cost === '(function)' ? 'The cost varies.' : `A request costs ${cost}.`);
  return sentences.join(' ');
}

/** Adds the limits, the 429 and the headers to an operation. What the app has described itself stays. */
export function describeLimits(
  operation: Operation,
  policies: readonly RoutePolicy[],
  styles: readonly HeaderStyle[],
  mediaType: string,
): void {
  const { responses } = operation;
  // A document is often public, so it has no exempt addresses and no inline policy's class name.
  operation['x-rate-limits'] ??= policies.map(({ by, limits, tiers, cost }) => ({
    by,
    limits,
    ...(tiers && { tiers }),
    ...(cost !== undefined && { cost }),
  }));
  responses['429'] ??= {
    description: ['Too many requests. The limits are:', '', ...policies.map(policyText)].join('\n'),
    content: { [mediaType]: { schema: { $ref: `#/components/schemas/${SCHEMA_NAME}` } } },
  };
  for (const [status, response] of Object.entries(responses)) {
    if (!response || response.$ref) continue;
    const retry = status === '429' && {
      'Retry-After': header('Seconds after which the same request passes.'),
    };
    responses[status] = {
      ...response,
      headers: { ...retry, ...quotaHeaders(styles), ...response.headers },
    };
  }
}
