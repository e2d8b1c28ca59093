// The simulation under many seeds, on each kind of set-up and through failovers.
// Usage: node test/soak/seeds.mjs [--seeds 300] [--first 1]
import assert from 'node:assert/strict';
import { parseArgs } from 'node:util';
import { createLimiter } from '../../dist/esm/core/index.js';
import { startCluster, startRedis, startSentinel } from '../support/redis.cjs';
import { MoneySimulation } from './money-simulation.cjs';
import { failOver, simulate } from './simulation.cjs';
import { simulateSync } from './sync-simulation.cjs';

const { values } = parseArgs({
  options: { seeds: { type: 'string', default: '300' }, first: { type: 'string', default: '1' } },
});
const [seeds, first] = [Number(values.seeds), Number(values.first)];
assert(seeds > 0 && first > 0, 'Give --seeds and --first as numbers above 0.');

const KINDS = [
  { name: 'one server', start: startRedis },
  { name: 'Cluster', start: startCluster },
  { name: 'Sentinel', start: startSentinel },
  { name: 'Sentinel with a failover', start: startSentinel, fault: failOver },
];

/** @param lostMs Given for a failover. */
async function checkMoney(seed, start, lostMs) {
  const setUp = await start();
  const during = (relays) => lostMs !== undefined && failOver(setUp, relays, lostMs);
  const simulation = new MoneySimulation({ losesWrites: lostMs > 0 });
  const run = simulate({ createLimiter, setUp, seed, during, simulation });
  const { spent } = await run.finally(() => setUp.stop());
  console.log(`  ${spent} credits spent, and none made or lost`);
}

let slowestMs = 0;
for (let seed = first; seed < first + seeds; seed++) {
  const { name, start, fault } = KINDS[seed % KINDS.length];
  const setUp = await start();
  try {
    const during = fault && ((relays) => fault(setUp, relays));
    const run = await simulate({ createLimiter, setUp, seed, during });
    slowestMs = Math.max(slowestMs, run.exactAfterMs);
    console.log(
      `Seed ${seed}, ${name}: ${run.decisions} decisions, ${run.degraded} degraded, exact after ${Math.round(run.exactAfterMs)} ms`,
    );
    if (!setUp.sentinel) {
      const { mostOver } = await simulateSync({ createLimiter, setUp, seed });
      console.log(`  With sync, at most ${mostOver} over a quota`);
    }
  } finally {
    await setUp.stop();
  }
  await checkMoney(seed, start, fault && (seed % 8 < 4 ? 0 : 300));
}
console.log(
  `Passed: ${seeds} seeds, all exact within ${Math.round(slowestMs)} ms of the last fault.`,
);
