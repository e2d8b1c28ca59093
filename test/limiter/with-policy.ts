import { startLimiter, storeOptions, STORES, testClock } from '../support/app';
import { startCluster } from '../support/redis.cjs';

let cluster;

/** Both stores, and a Cluster that the tests of the file share. */
export function storesAndCluster() {
  beforeAll(async () => (cluster = await startCluster()), 60_000);
  afterAll(() => cluster.stop());
  return [...STORES, 'cluster'];
}

/** A limiter on a test clock with one policy, `api`, and short ways to call it. */
export async function withPolicy(store, policy, options = {}) {
  const clock = testClock();
  const settings = {
    ...storeOptions(store),
    ...(store === 'cluster' && { redis: cluster.masters[0].url }),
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
