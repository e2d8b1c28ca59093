import { atOnce, inTurn, storeOptions, STORES } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startRedis, until } from '../support/redis.cjs';
import { ANN, BOB, commandsForEach, fleetOf, startLive, startApart } from './live-limiter';

const ranking = (callers) => callers.map(({ label, count }) => [label, count]);

describe.each(STORES)('on the %s store', (store) => {
  it('ranks callers by requests and by refusals', async () => {
    const { call, stats, policies } = await startLive(store);
    await policies.override('api', BOB, { limit: '1/m' });
    await atOnce(12, () => call(ANN));
    await atOnce(5, () => call(BOB));
    const { byRequests, byRefusals } = await stats.topCallers('api');
    expect(ranking(byRequests)).toEqual([
      ['ann', 12],
      ['bob', 5],
    ]);
    expect(ranking(byRefusals)).toEqual([
      ['bob', 4],
      ['ann', 2],
    ]);
  });

  it("keeps shadow refusals apart, and names each caller's tier", async () => {
    const { call, stats, policies } = await startLive(store, { tiers: { pro: '2/m' } });
    await atOnce(3, () => call({ ...ANN, tier: 'Pro' }));
    await policies.set('api', { mode: 'shadow' });
    await atOnce(12, () => call(BOB));
    expect(await stats.topCallers('api')).toMatchObject({
      byRefusals: [{ label: 'ann', count: 1, tier: 'pro' }],
      byShadowRefusals: [{ label: 'bob', count: 2 }],
    });
  });

  it('forgets a caller after five minutes', async () => {
    const { call, stats, clock } = await startLive(store);
    await call(ANN);
    // A minute ends on a tick of real time, which the test clock does not hurry.
    const { telemetry } = stats.parts;
    const afterMinutes = async (minutes) => {
      await inTurn(minutes, async () => {
        await until(() => !telemetry.ticking);
        clock.advance(60_000);
        await telemetry.tick();
      });
      return ranking((await stats.topCallers('api')).byRequests);
    };
    expect(await afterMinutes(4)).toEqual([['ann', 1]]);
    expect(await afterMinutes(2)).toEqual([]);
    expect((await stats.snapshot()).traffic).toEqual([]);
  });
});

it('finds the heavy callers of two instances amid 20,000 one-off callers', async () => {
  const start = fleetOf(storeOptions('redis'));
  const fleet = [await start(), await start()];
  // Bob is second on each instance, and first over both.
  await inTurn(100, (round) =>
    atOnce(2, (side) => {
      const { call } = fleet[side];
      return Promise.all([
        atOnce(100, (index) => call({ user: `once-${round}-${side}-${index}` })),
        atOnce(3, () => call({ user: `local-${side}` })),
        atOnce(2, () => call(BOB)),
      ]);
    }),
  );
  for (const { stats } of fleet) {
    await until(async () => (await stats.snapshot()).policies[0].counts.allowed === 20_030);
    await until(async () => (await stats.snapshot()).policies[0].counts.refused === 970);
    const { byRequests, byRefusals } = await stats.topCallers('api');
    expect(byRequests).toHaveLength(20);
    expect(byRequests[0].label).toBe('bob');
    expect(byRequests[0].count).toBeGreaterThan(350);
    expect(byRequests[0].count).toBeLessThanOrEqual(400);
    expect(
      byRequests
        .slice(1, 3)
        .map(({ label }) => label)
        .sort(),
    ).toEqual(['local-0', 'local-1']);
    expect(byRefusals.map(({ count }) => count)).toEqual([390, 290, 290]);
  }
});

it('adds no Redis command to a request', async () => {
  const server = await forThisTest(startRedis());
  const commandsWith = async (telemetry) => {
    const { call } = await fleetOf({ redis: server.url, timeout: '5s', telemetry })();
    return commandsForEach(server, (index) => call({ user: `${telemetry}-${index}` }));
  };
  const without = await commandsWith(false);
  expect(without.evalsha).toBe(1);
  expect(await commandsWith(true)).toEqual(without);
});

it('counts the refusals of an outage, and lists their callers', async () => {
  const { far, setReachable } = await startApart();
  setReachable(false);
  await inTurn(13, () => far.call());
  const { policies, traffic } = await far.stats.snapshot();
  expect(policies[0].counts).toMatchObject({ degraded: 13, degradedRefusals: 3 });
  expect(traffic).toMatchObject([{ degraded: 13, degradedRefusals: 3 }]);
  expect(policies[0].byRefusals).toMatchObject([{ label: 'ann', count: 3 }]);
});
