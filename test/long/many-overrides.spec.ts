import { fleetOf, startApart } from '../live/live-limiter';
import {
  ban,
  lift,
  putBackLines,
  SETTINGS,
  storeBans,
  untilBanned,
} from '../live/stored-overrides';
import { atOnce, inTurn } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startRedis, until } from '../support/redis.cjs';

describe('an instance that was cut off', () => {
  it('puts nothing back once Redis has forgotten removals that it missed', async () => {
    const { server, near, far, setReachable } = await startApart();
    await ban(near, 'lifted');
    await untilBanned([far], ['lifted']);
    setReachable(false);
    await lift(near, 'lifted');
    await inTurn(1010, (user) => lift(near, `one by one ${user}`));
    await inTurn(10, (round) => atOnce(10_000, (user) => lift(near, `${round}-${user}`)));
    const { admin } = server;
    expect(await admin.zcard('rl:1:{fleet}removals')).toBe(100_000);
    expect(await admin.hlen('rl:1:{fleet}stamps')).toBe(100_000);
    expect(await atOnce(2, (at) => admin.llen(`rl:1:{fleet}${['marks', 'changes'][at]}`))).toEqual([
      1000, 1000,
    ]);

    setReachable(true);
    await untilBanned([far, near], []);
    expect(putBackLines([far])).toEqual([]);
  });
});

it('starts with all of 250,000 bans whatever `timeout` is, and can put them back', async () => {
  const server = await forThisTest(startRedis());
  await storeBans(server, 250_000);
  const start = fleetOf({ redis: server.url, timeout: '20ms' });
  const first = await start();
  const reasons = await atOnce(100, async (at) => (await first.call({ user: at * 2500 })).reason);
  expect(new Set(reasons)).toEqual(new Set(['denied']));

  await server.admin.flushall('ASYNC');
  await until(() => server.admin.hexists(SETTINGS, '#restoring'));
  expect((await start()).policies.overrides('api', Infinity).length).toBe(250_000);
});

it('takes no more than 250,000 overrides', async () => {
  const server = await forThisTest(startRedis());
  await storeBans(server, 249_999);
  const one = await fleetOf({ redis: server.url, timeout: '5s' })();
  await ban(one, 'last');
  await expect(ban(one, 'too many')).rejects.toThrow('There are 250000 overrides already');
  await lift(one, 'last');
  await ban(one, 'instead');
});
