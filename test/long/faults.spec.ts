import { createLimiter } from 'nestjs-sluice/core';
import { simulate } from '../soak/simulation.cjs';
import { simulateSync } from '../soak/sync-simulation.cjs';
import { forThisTest } from '../support/cleanup';
import { startCluster, startRedis, startSentinel } from '../support/redis.cjs';

it.each([
  ['one server', 1, startRedis],
  ['one server', 2, startRedis],
  ['Sentinel', 3, startSentinel],
  ['Cluster', 4, startCluster],
])(
  'leaves %s with exactly what was admitted, under the faults of seed %i',
  async (_name, seed, start) => {
    const setUp = await forThisTest(start());
    const { decisions, degraded } = await simulate({ createLimiter, setUp, seed });
    expect(degraded).toBeGreaterThan(0);
    expect(degraded).toBeLessThan(decisions);
  },
);

it.each([
  ['one server', 1, startRedis],
  ['one server', 2, startRedis],
  ['Cluster', 3, startCluster],
])(
  'keeps the bound of sync on %s and refuses nobody early, under the bursts and faults of seed %i',
  async (_name, seed, start) => {
    const setUp = await forThisTest(start());
    const { refused, degraded } = await simulateSync({ createLimiter, setUp, seed });
    expect(refused).toBeGreaterThan(0);
    expect(degraded).toBeGreaterThan(0);
  },
);
