import type { RateLimitOptions } from 'nestjs-sluice';
import { accountByKey } from './accounts.js';
import { planOf } from './subscriptions.js';

export const ANONYMOUS_QUOTA = 5;

export const rateLimits: RateLimitOptions = {
  // Without Redis, the process counts alone.
  redis: process.env.REDIS_URL || undefined,
  prefix: 'sample',
  // A key gives its account's id, organisation and tier. A caller with an unknown key is anonymous.
  identify: { apiKey: { verify: accountByKey } },
  policies: {
    flood: { by: 'ip', limit: '2000/10s' },
    // An organisation's keys share its plan, and REST and GraphQL draw on the same quota.
    api: {
      by: ['org', 'ip'],
      limit: `${ANONYMOUS_QUOTA}/m`,
      plan: ({ org }) => planOf(org),
      keepUsage: true,
    },
    // Counts words, not requests.
    words: {
      by: ['apiKey', 'ip'],
      limit: '500/h',
      tiers: { free: '1500/h', pro: 'unlimited' },
    },
    login: {
      by: { field: 'email' },
      limit: '3/15m',
      count: 'failures',
      resetOnSuccess: true,
      block: ['15m', '1h', '1d'],
    },
  },
  edge: ['flood'],
  global: ['api'],
  requireLimit: true,
};
