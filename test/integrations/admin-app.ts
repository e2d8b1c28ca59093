import { RateLimitAdminModule } from 'nestjs-sluice/admin';
import { startApp } from '../support/app';

export const OPEN = { canActivate: () => true };
export const SECRET_KEY = 'sk_live_4f9c2b7e1d8a6035';

/** Every route of the API, each POST with a body that is valid. */
export const READS = ['stats', 'policies', 'overrides', 'overview'];
export const POSTS = {
  history: { max: 5 },
  'policies/preview': { policy: 'api', changes: { limit: '1/m' } },
  'callers/standing': { caller: { user: 'ann' } },
  'policies/set': { policy: 'api', changes: { limit: '1/m' } },
  'policies/restore': { policy: 'api' },
  'callers/look-up': { policy: 'api', caller: { user: 'ann' } },
  'callers/reset': { policy: 'api', caller: { user: 'ann' } },
  'overrides/preview': { policy: 'api', caller: { user: 'ann' }, limit: '1/h' },
  'overrides/set': { policy: 'api', caller: { user: 'ann' }, limit: 'deny', for: '1h' },
  'overrides/remove': { policy: 'api', caller: { user: 'ann' } },
};

export async function startAdmin({ admin, ...setup } = {}, options = {}) {
  const started = await startApp(
    { ...setup, imports: [RateLimitAdminModule.forRoot({ guard: OPEN, ...admin })] },
    {
      identify: { apiKey: { verify: (key) => key === SECRET_KEY } },
      policies: {
        api: { by: ['apiKey', 'user'], limit: '5/m', tiers: { pro: '50/m' } },
        login: { by: (request) => request.body?.email, limit: '3/m' },
      },
      ...options,
    },
  );
  return {
    ...started,
    get: (route) => started.http.get(`/rate-limits/api/${route}`),
    post: (route, body = POSTS[route]) => started.http.post(`/rate-limits/api/${route}`).send(body),
  };
}
