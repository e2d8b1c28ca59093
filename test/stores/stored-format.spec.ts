import { KeyLayout } from '../../lib/stores/redis/key-layout';
import { sharedRedis, startLimiter, storeOptions } from '../support/app';
import fixture from './format-v1.json';

// The fixture is what version 1 wrote. It is never written again: a new version gets its own.
describe('data in format version 1', () => {
  async function open() {
    const options = storeOptions('redis');
    const redis = sharedRedis();
    for (const [key, hex] of Object.entries(fixture.counters)) {
      await redis.set(options.prefix + key, Buffer.from(hex, 'hex'), 'PX', 60_000);
    }
    await redis.hset(`${options.prefix}:1:{fleet}settings`, fixture.settings);
    const identify = { apiKey: { verify: false }, server: 'api-1' };
    return startLimiter({
      ...options,
      identify,
      policies: fixture.policies,
      clock: () => fixture.now,
    });
  }

  it('gives the usage, blocks, live changes and overrides that were stored', async () => {
    const { limiter } = await open();
    for (const { policy, caller, ...expected } of fixture.standings) {
      const { allowed, quota, remaining, resetMs } = await limiter.peek(policy, caller);
      expect({ policy, allowed, quota, remaining, resetMs }).toEqual({ policy, ...expected });
    }
  });

  it('keeps its hash tags on Cluster', () => {
    expect(new KeyLayout('rl', 12).tagPrefixes).toEqual(fixture.lanePrefixes);
  });
});
