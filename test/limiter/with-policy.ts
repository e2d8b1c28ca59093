import { startLimiter, storeOptions, testClock } from '../support/app';

/** A limiter on a test clock with one policy, `api`, and short ways to call it. */
export async function withPolicy(store, policy, options = {}) {
  const clock = testClock();
  const settings = {
    ...storeOptions(store),
    clock,
    ...options,
    policies: { api: policy, ...options.policies },
  };
  const started = await startLimiter(settings);
  return {
    ...started,
    clock,
    settings,
    consume: (cost = undefined, caller = 'ann') => started.limiter.consume('api', caller, { cost }),
    remaining: async (caller = 'ann') => (await started.limiter.peek('api', caller)).remaining,
  };
}
