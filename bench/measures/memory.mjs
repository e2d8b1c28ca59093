// Measures of memory, in Redis and in the process.
import { setTimeout as sleep } from 'node:timers/promises';
import { quantile } from '../statistics.mjs';

const WARM_UP_CALLS = 2000;
const OUTAGE_MS = 120_000;
const OUTAGE_STEPS = 12;
const SWEEP_WATCH_MS = 7000;

/** Runs `measure` on each contestant alone, in a fresh process each round. */
async function oneAtATime(trial, rounds, measure) {
  await trial.interleave(trial.row.entrants, rounds, async (entrant) => {
    for (const { admin } of trial.servers) await admin.flushall();
    const [contestant] = await trial.start('decider', [entrant]);
    const sample = await measure(contestant);
    await contestant.ask('verify');
    await contestant.stop();
    return sample;
  });
}

/** The growth of Redis's data, hash tables included, for each caller with one hit. */
export function redisBytes(trial) {
  const [{ admin }] = trial.servers;
  const usedBytes = async () => {
    // Redis trims and counts its clients' buffers ten times a second.
    await sleep(250);
    const info = await admin.info('memory');
    const field = (name) => Number(new RegExp(`^${name}:(\\d+)`, 'm').exec(info)[1]);
    return field('used_memory') - field('mem_clients_normal');
  };
  return oneAtATime(trial, 1, async (contestant) => {
    const count = trial.work.callers - WARM_UP_CALLS;
    await contestant.ask('fill', WARM_UP_CALLS);
    const before = await usedBytes();
    await contestant.ask('fill', count);
    return { bytes: ((await usedBytes()) - before) / count };
  });
}

/** The heap that the callers add, with one hit each. */
export function heap(trial) {
  return oneAtATime(trial, 1, async (contestant) => {
    const before = await contestant.ask('heap');
    await contestant.ask('fill', trial.work.callers);
    return { heap: (await contestant.ask('heap')) - before };
  });
}

/** Caches fill in the first half. A heap that is bounded does not grow in the second. */
function growthOf(trial, heaps) {
  trial.note = `Heap in MB, at even steps: ${heaps.map((size) => size.toFixed(1)).join(', ')}.`;
  return { heapGrowth: (heaps.at(-1) / heaps[(heaps.length - 1) / 2] - 1) * 100 };
}

export function heapOverCallers(trial) {
  return oneAtATime(trial, 1, async (contestant) => {
    const heaps = [await contestant.ask('heap')];
    for (let step = 0; step < 4; step++) {
      await contestant.ask('fill', trial.pace.scaled(trial.work.callers) / 4);
      heaps.push(await contestant.ask('heap'));
    }
    return growthOf(trial, heaps);
  });
}

/** Redis is frozen, not killed: an open socket is what lets a queue grow. */
export function heapOverOutage(trial) {
  return oneAtATime(trial, 1, async (contestant) => {
    await contestant.ask('run', trial.pace.warmUpMs);
    const heaps = [await contestant.ask('heap')];
    trial.servers[0].freeze();
    for (let step = 0; step < OUTAGE_STEPS; step++) {
      await contestant.ask('run', trial.pace.outageShare * (OUTAGE_MS / OUTAGE_STEPS));
      heaps.push(await contestant.ask('heap'));
    }
    return growthOf(trial, heaps);
  });
}

/** The longest stall of the event loop while every caller's counter expires and is removed. */
export function sweepStall(trial) {
  const idleGaps = [];
  return oneAtATime(trial, trial.pace.longRounds, async (contestant) => {
    await contestant.ask('watchTimers');
    const empty = await contestant.ask('heap');
    idleGaps.push((await contestant.ask('longestStall', SWEEP_WATCH_MS)).gapMs);
    await contestant.ask('fill', trial.work.callers);
    const full = await contestant.ask('heap');
    const stalls = await contestant.ask('longestStall', SWEEP_WATCH_MS);
    const left = await contestant.ask('heap');
    if (left - empty > (full - empty) / 2)
      throw new Error(`The sweep did not finish: the heap went from ${full} to ${left} MB`);
    if (stalls.longestMs === 0) throw new Error('No timer was seen to sweep');
    trial.note = `With no counters to sweep, the longest gap is ${quantile(idleGaps, 0.5).toFixed(2)} ms.`;
    return stalls;
  });
}
