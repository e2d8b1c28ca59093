import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { addUser, PASSWORD, untilStore, warnings } from '../redis/servers';
import { Relay } from '../soak/relay.cjs';
import { inTurn, passed, startLimiter, testClock } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startReleased } from '../support/processes';
import { startRedis, until } from '../support/redis.cjs';
import { releasedBuild } from '../support/released.cjs';

beforeAll(() => releasedBuild(), 120_000);

const policies = {
  log: { limit: '1000/y' },
  window: { limit: '1000/y', algorithm: 'sliding-window' },
  bucket: { limit: { quota: 1, window: '1y', burst: 1000 } },
  fixed: { limit: '1000/2y', algorithm: 'fixed-window' },
  jobs: { limit: { concurrent: 1000 } },
  plan: {
    limit: { quota: 3, window: 'calendar-month', anchor: '2020-01-31', timeZone: 'Asia/Tokyo' },
  },
  synced: { limit: '1000/y', sync: { every: '10ms' } },
  login: { limit: '1/y', block: '2y' },
  prepaid: { limit: '0/calendar-month' },
};
const COUNTED = ['log', 'window', 'bucket', 'fixed', 'jobs'];

/** Both releases, as a Redis user that has only what the last release's docs grant. */
async function startBoth(more) {
  const server = await forThisTest(startRedis());
  const page = readFileSync(join(releasedBuild(), '../../docs/production.md'), 'utf8');
  const url = await addUser(server, .../on >password ([^`]+)/.exec(page)[1].trim().split(/\s+/));
  const relay = await forThisTest(Relay.before(server));
  const { ask } = await startReleased({ redis: url, policies, timeout: '5s' });
  const redis = relay.url.replace('//', `//app:${PASSWORD}@`);
  const present = await startLimiter({ redis, policies, timeout: '1s', ...more });
  const old = Object.fromEntries(
    ['consume', 'charge', 'peek', 'grant', 'pause', 'reset', 'usage'].map((method) => [
      method,
      (...args) => ask('limiter', method, ...args),
    ]),
  );
  const useAll = (limiter) =>
    inTurn(COUNTED.length, (index) => limiter.consume(COUNTED[index], 'a'));
  const leftIn = (limiter) =>
    inTurn(COUNTED.length, async (index) => (await limiter.peek(COUNTED[index], 'a')).remaining);
  return { server, relay, old, present, useAll, leftIn };
}

it('shares counters with the last release, under its ACL, through an outage and a lost reply', async () => {
  const { relay, old, present, useAll, leftIn } = await startBoth();
  await inTurn(2, () => useAll(old).then(() => useAll(present.limiter)));
  relay.set('losing replies');
  await useAll(present.limiter);
  await inTurn(2, () => present.limiter.consume('login', 'a'));
  await useAll(old);
  relay.set('none');
  await untilStore('up', present);

  await until(async () => `${await leftIn(old)}` === '994,994,994,994,994');
  expect((await old.peek('login', 'a')).retryAfterMs).toBeGreaterThan(400 * 86_400_000);
  await useAll(old);
  expect(await leftIn(present.limiter)).toEqual(Array(5).fill(993));
  expect(warnings(present.logs)).toEqual([expect.stringContaining('is unavailable')]);
});

it('leaves counters that have seen the clock step back open to the last release', async () => {
  const clock = testClock(Date.now() + 5000);
  const { old, present, useAll, leftIn } = await startBoth({ clock });
  await useAll(present.limiter);
  clock.advance(-5000);
  await useAll(present.limiter);
  await useAll(old);
  expect(await leftIn(old)).toEqual(Array(5).fill(997));
  expect(await leftIn(present.limiter)).toEqual(Array(5).fill(997));
});

it('shares billing periods, credits, pauses, resets and sync with the last release', async () => {
  const { old, present } = await startBoth();
  const both = [old, present.limiter];
  const byTurns = (count, call) => inTurn(count, (index) => call(both[index % 2], index));
  expect(
    await byTurns(4, (limiter, index) => limiter.grant('plan', 'a', 2, { id: `${index >> 1}` })),
  ).toEqual([true, false, true, false]);
  await present.limiter.grant('plan', 'a', 1, { expires: '1h' });
  const decisions = await byTurns(10, (limiter) => limiter.consume('plan', 'a'));
  expect(decisions.map(({ remaining }) => remaining)).toEqual([7, 6, 5, 4, 3, 2, 1, 0, 0, 0]);
  expect(passed(decisions)).toBe(8);
  expect(new Set(decisions.map(({ limits }) => limits[0].resetAt)).size).toBe(1);

  for (const [one, other] of [both, both.toReversed()]) {
    await one.pause('log', 'a', '1h');
    expect(await other.consume('log', 'a')).toMatchObject({ allowed: false });
    await one.reset('log', 'a');
    expect(await other.peek('log', 'a')).toMatchObject({ allowed: true, remaining: 1000 });
  }

  await byTurns(20, (limiter) => limiter.consume('synced', 'a'));
  for (const limiter of both)
    await until(async () => (await limiter.peek('synced', 'a')).remaining === 980);
});

it('takes the TTL off a balance and a grant id of the last release, at their next use', async () => {
  const { server, old, present } = await startBoth();
  await addUser(server, '+set');
  await old.grant('prepaid', 'a', 50, { id: 'p' });
  await old.grant('prepaid', 'a', 7, { expires: '1h' });
  await old.consume('prepaid', 'a', { cost: 2 });
  expect((await present.limiter.consume('prepaid', 'a')).remaining).toBe(54);
  expect(await present.limiter.grant('prepaid', 'a', 50, { id: 'p' })).toBe(false);
  const keys = await server.admin.keys('rl:1:prepaid:*');
  expect(await inTurn(keys.length, (index) => server.admin.pttl(keys[index]))).toEqual([-1, -1]);
});

it('keeps a debt and past usage that the last release writes beside', async () => {
  const kept = { ...policies, prepaid: { ...policies.prepaid, keepUsage: true } };
  const { server, old, present } = await startBoth({ policies: kept });
  const { limiter } = present;
  await addUser(server, '+set');
  await limiter.charge('prepaid', 'a', 30);
  await old.grant('prepaid', 'a', 100);
  expect((await old.consume('prepaid', 'a', { cost: 5 })).allowed).toBe(true);
  expect((await limiter.consume('prepaid', 'a')).remaining).toBe(64);
  expect(await limiter.pastUsage('prepaid', 'a')).toMatchObject([{ used: 31, creditsUsed: 31 }]);
});
