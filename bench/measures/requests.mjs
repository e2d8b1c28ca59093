// Measures of a Nest app over HTTP, each beside the same app with no limiter.
import { Load, wasAdmitted } from '../load.mjs';
import { quantile } from '../statistics.mjs';
import { expectCharged, expectEqual, PROBE } from '../work.mjs';

const isBare = ({ library }) => library === 'bare';

async function warmedUp(trial) {
  const contestants = await trial.start('server');
  for (const contestant of contestants) {
    const { work, started } = contestant;
    const load = (contestant.load = await Load.open(started.port, work));
    contestant.loadedAt = performance.now();
    if (work.refused && !isBare(contestant)) {
      await load.sendCount(work.callers * work.quota);
      load.expectAdmitted = false;
    }
    await load.saturate(trial.pace.appWarmUpMs);
  }
  return contestants;
}

/** Throws unless the app counted the requests so far, and refuses what is over a quota. */
async function verify(contestant) {
  const { work, load, loadedAt } = contestant;
  // In a refused flood, every answer has been such a check.
  if (isBare(contestant) || work.refused) return;
  const [, remaining] = /x-ratelimit-remaining: (\d+)/i.exec(await load.sendAs(0)) ?? [];
  expectCharged(work, {
    calls: load.sent,
    remaining: Number(remaining) + (work.fields ?? 1),
    elapsedMs: performance.now() - loadedAt,
  });

  const failing = work.policy?.count === 'failures';
  const small = { quota: PROBE.quota, routes: 1, fields: work.fields && 1, failing };
  const { port } = await contestant.ask('start', small);
  const probe = await Load.open(port, { ...work, ...small, callers: 1, inFlight: 1 });
  let admitted = 0;
  for (let call = 0; call < PROBE.calls; call++)
    if (wasAdmitted(await probe.sendAs(PROBE.caller))) admitted++;
  expectEqual(admitted, PROBE.quota, `Admitted by the probe of ${contestant.name}`);
}

/** Gives each sample `added`: its figure less that of the bare app in the same round. */
function subtractBare({ samples }, contestants, figure, added) {
  for (const { name, work } of contestants.filter((contestant) => !isBare(contestant))) {
    const bare = contestants.find((other) => isBare(other) && other.work.routes === work.routes);
    samples[name].forEach((sample, round) => {
      sample[added] = sample[figure] - samples[bare.name][round][figure];
    });
  }
}

async function saturated(trial, rounds, roundMs) {
  const contestants = await warmedUp(trial);
  await trial.interleaveWhenSteady(contestants, rounds, (contestant) =>
    trial.meter(contestant, async () => {
      const before = await contestant.ask('cpu');
      const sent = await contestant.load.saturate(roundMs);
      return { ...sent, cpu: (await contestant.ask('cpu')) - before };
    }),
  );
  if (contestants.some(isBare)) subtractBare(trial, contestants, 'nodeCpu', 'addedCpu');
  for (const contestant of contestants) await verify(contestant);
}

/** The CPU that a limiter adds to a request, with the app saturated. */
export function requests(trial) {
  return saturated(trial, trial.pace.appRounds, trial.pace.roundMs);
}

/** The same in rounds of a second, which is as long as a refusal is remembered. */
export function flood(trial) {
  return saturated(trial, trial.pace.longRounds, trial.pace.roundMs * 5);
}

/** Every app gets the same rate: half of what the first contestant's app can serve. */
export async function latency(trial) {
  const { rounds, roundMs } = trial.pace;
  const contestants = await warmedUp(trial);
  const { count, elapsedMs } = await contestants[0].load.saturate(roundMs * 3);
  const rate = Math.round((count / elapsedMs) * 500);
  await trial.interleaveWhenSteady(contestants, rounds, async ({ load }) => ({
    p99: quantile(await load.atRate(rate, roundMs * 3), 0.99),
  }));
  subtractBare(trial, contestants, 'p99', 'addedP99');
  const bare = trial.samples[contestants.find(isBare).name].map(({ p99 }) => p99);
  const bareMs = quantile(bare, 0.5).toFixed(2);
  trial.note = `At ${rate} requests a second, where the bare app's p99 is ${bareMs} ms.`;
  for (const contestant of contestants) await verify(contestant);
}

/** From declaring the controllers to listening, in a fresh process each round. */
export function startUp(trial) {
  return trial.interleave(trial.row.entrants, trial.pace.longRounds, async (entrant) => {
    await trial.servers[0].admin.flushall();
    const [contestant] = await trial.start('server', [entrant]);
    const { port, startMs } = contestant.started;
    contestant.load = await Load.open(port, contestant.work);
    contestant.loadedAt = performance.now();
    await verify(contestant);
    await contestant.stop();
    return { startMs };
  });
}
