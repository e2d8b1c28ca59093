// Measures of an app over HTTP, each beside the same app with no limiter.
import { setTimeout as sleep } from 'node:timers/promises';
import { BUSIEST } from '../callers.mjs';
import { Load, wasAdmitted } from '../load.mjs';
import { meter } from '../meter.mjs';
import { quantile } from '../statistics.mjs';
import { expectCharged, expectEqual, PROBE } from '../work.mjs';

const WRITE_BACK_MS = 1200;

const isBare = ({ library }) => library === 'bare';

async function warmUp(contestant) {
  const { work, started } = contestant;
  const load = (contestant.load = await Load.open(started.port, work));
  if (work.refused && !isBare(contestant)) {
    await load.send(work.quota);
    load.expectAdmitted = false;
  }
  await load.send(work.calls * 3);
}

async function warmedUp(trial) {
  const contestants = await trial.start('server');
  await Promise.all(contestants.map(warmUp));
  return contestants;
}

/** Throws unless the app counted the requests so far, and refuses what is over a quota. */
async function verify(contestant) {
  const { work, load } = contestant;
  // In a refused flood, every answer has been such a check.
  if (isBare(contestant) || work.refused) return;
  const [, remaining] = /x-ratelimit-remaining: (\d+)/i.exec(await load.sendAs(BUSIEST)) ?? [];
  expectCharged(work, {
    calls: load.sentByBusiest + 1,
    remaining: Number(remaining),
    elapsedMs: performance.now() - load.openedAt,
  });

  const failing = work.policy?.count === 'failures';
  const { port } = await contestant.ask('start', { quota: PROBE.quota, routes: 1, failing });
  const probe = await Load.open(port, { ...work, inFlight: 1 });
  let admitted = 0;
  for (let call = 0; call < PROBE.calls; call++)
    if (wasAdmitted(await probe.sendAs(PROBE.caller))) admitted++;
  expectEqual(admitted, PROBE.quota, `Admitted by the probe of ${contestant.name}`);
}

/** Gives each sample `added`: its figure less that of the bare app in the same round. */
function subtractBare({ samples }, contestants, figure, added) {
  const bare = samples[contestants.find(isBare).name];
  for (const { name } of contestants.filter((contestant) => !isBare(contestant)))
    samples[name].forEach((sample, round) => {
      sample[added] = sample[figure] - bare[round][figure];
    });
}

/** What a request costs with the app saturated. A difference is noisy, so it has more rounds. */
export async function requests(trial) {
  const contestants = await warmedUp(trial);
  await trial.interleaveWhenSteady(contestants, trial.pace.rounds + 4, (contestant) =>
    meter(contestant, async () => {
      const before = await contestant.ask('cpu');
      const elapsedMs = await contestant.load.send(trial.work.calls);
      // What is written back afterwards belongs to these requests.
      if (contestant.work.policy?.sync) await sleep(WRITE_BACK_MS);
      return { elapsedMs, cpu: (await contestant.ask('cpu')) - before };
    }),
  );
  if (contestants.some(isBare)) subtractBare(trial, contestants, 'nodeCpu', 'addedCpu');
  for (const sample of Object.values(trial.samples).flat())
    if ('addedCpu' in sample) sample.totalCpu = sample.addedCpu + sample.redisCpu;
  for (const contestant of contestants) await verify(contestant);
}

/** Every app gets the same rate: the row's, or half of what the first contestant's app can serve. */
export async function latency(trial) {
  const { calls } = trial.work;
  const contestants = await warmedUp(trial);
  await trial.interleave(contestants, 1, ({ load }) => load.send(calls * 3));
  const topRate = (calls * 3 * 1000) / trial.samples[contestants[0].name][0];
  const rate = trial.work.rate ?? Math.round(topRate / 2);
  await trial.interleaveWhenSteady(contestants, trial.pace.rounds, async ({ load }) => ({
    p99: quantile(await load.sendAtRate(calls, rate), 0.99),
  }));
  subtractBare(trial, contestants, 'p99', 'addedP99');
  const bare = trial.samples[contestants.find(isBare).name].map(({ p99 }) => p99);
  const bareMs = quantile(bare, 0.5).toFixed(2);
  trial.note = `At ${rate} requests a second, where the bare app's p99 is ${bareMs} ms.`;
  for (const contestant of contestants) await verify(contestant);
}

/** From declaring the controllers to listening. */
export function startUp(trial) {
  return trial.oneAtATime('server', trial.pace.startUps, async (contestant) => {
    const { port, startMs } = contestant.started;
    contestant.load = await Load.open(port, contestant.work);
    await verify(contestant);
    return { startMs };
  });
}
