import { createLimiter } from 'nestjs-sluice/core';
import { MoneySimulation } from '../soak/money-simulation.cjs';
import { failOver, simulate } from '../soak/simulation.cjs';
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

it.each([
  ['one server', 1, startRedis, undefined],
  ['Cluster', 2, startCluster, undefined],
  ['a failover', 3, startSentinel, 0],
  ['a failover that loses writes', 4, startSentinel, 300],
])(
  'accounts for every credit on %s, under the faults of seed %i',
  async (_name, seed, start, lostMs) => {
    const setUp = await forThisTest(start());
    const during = (relays) => lostMs !== undefined && failOver(setUp, relays, lostMs);
    const simulation = new MoneySimulation({ losesWrites: lostMs > 0 });
    const { spent, degraded } = await simulate({ createLimiter, setUp, seed, during, simulation });
    expect(spent).toBeGreaterThan(0);
    expect(degraded).toBeGreaterThan(0);
  },
);
