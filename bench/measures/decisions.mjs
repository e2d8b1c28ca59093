// Measures of a limiter that is called from code.
import { setTimeout as sleep } from 'node:timers/promises';
import { expectEqual } from '../work.mjs';

const SLOWLOG_FROM_US = 20;

/** Every caller has a counter, and the code is compiled, before anything is timed. */
async function warmedUp(trial) {
  const contestants = await trial.start('decider');
  if (trial.work.outage) {
    await Promise.all(trial.servers.map((server) => server.kill()));
    // The clients see their sockets close.
    await sleep(200);
  }
  for (const contestant of contestants) {
    await contestant.ask('fill', trial.pace.scaled(contestant.work.callers));
    await contestant.ask('run', trial.pace.warmUpMs);
  }
  return contestants;
}

/** A log with a short window empties between turns, so `leadInMs` of calls fill it again. */
async function timedRound(trial, contestant) {
  const { leadInMs } = contestant.work;
  if (leadInMs) await contestant.ask('run', leadInMs);
  return trial.meter(contestant, () => contestant.ask('run', trial.pace.roundMs));
}

/** Decisions a second, and the CPU for each. */
export async function decisions(trial) {
  const contestants = await warmedUp(trial);
  await trial.interleaveWhenSteady(contestants, trial.pace.rounds, (next) =>
    timedRound(trial, next),
  );
  for (const contestant of contestants) await contestant.ask('verify');
}

/** The longest command of each round, as Redis's SLOWLOG has it. */
export async function longestScript(trial) {
  const [{ admin }] = trial.servers;
  const contestants = await warmedUp(trial);
  await admin.config('SET', 'slowlog-log-slower-than', SLOWLOG_FROM_US);
  await admin.config('SET', 'slowlog-max-len', 1_000_000);
  await trial.interleaveWhenSteady(contestants, trial.pace.rounds, async (contestant) => {
    if (contestant.work.leadInMs) await contestant.ask('run', contestant.work.leadInMs);
    await admin.slowlog('RESET');
    const sample = await trial.meter(contestant, () => contestant.ask('run', trial.pace.roundMs));
    const scripts = (await admin.slowlog('GET', -1)).filter(([, , , [name]]) =>
      /^eval/i.test(name),
    );
    if (scripts.length === 0) throw new Error('SLOWLOG holds no script call');
    const longest = scripts.reduce((most, [, , microseconds]) => Math.max(most, microseconds), 0);
    return { ...sample, longestMs: longest / 1000 };
  });
  for (const contestant of contestants) await contestant.ask('verify');
}

/** Two processes wait for their turns under one limit with `burst: 1`. */
export async function turns(trial) {
  const { quota, windows, calls } = trial.work;
  const gapMs = (windows[0] * 1000) / quota;
  const [entrant] = trial.row.entrants;
  const pair = await trial.start('decider', [entrant, { ...entrant }]);
  const acquire = async (count, caller) =>
    (await Promise.all(pair.map((one) => one.ask('acquire', count / 2, caller)))).flat();
  await acquire(10, 0);
  for (let round = 1; round <= trial.pace.longRounds; round++) {
    const start = performance.now();
    const times = (await acquire(calls, round)).sort((a, b) => a - b);
    const elapsedMs = performance.now() - start;
    const early = times.filter((time, index) => time - times[index - 1] < gapMs);
    expectEqual(early.length, 0, 'Turns that came too early');
    trial.record(entrant, { overIdeal: (elapsedMs / ((calls - 1) * gapMs) - 1) * 100 });
  }
}
