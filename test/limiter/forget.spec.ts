import { behindRelay } from '../redis/servers';
import { collect, inTurn, startLimiter, testClock } from '../support/app';
import { until } from '../support/redis.cjs';
import { storesAndCluster, withPolicy } from './with-policy';

const DAY = 86_400_000;
const api = { by: 'user', limit: '10/calendar-month', keepUsage: true };
const others = { login: { by: 'user', limit: '1/y', block: '1y' } };

async function leaveTraces({ limiter, policies, clock }, caller) {
  await limiter.grant('api', caller, 50, { id: 'p', expires: '90d' });
  await limiter.revoke('api', caller, 1, { id: 'r' });
  await inTurn(4, (id) => limiter.charge('api', caller, 13, { id }).then(() => clock.advance(DAY)));
  await inTurn(2, () => limiter.consume('login', caller));
  await policies.override('api', caller, { limit: '99/calendar-month' });
  await limiter.pause('api', caller, '1y');
}

describe.each(storesAndCluster())('forget on %s', (store) => {
  it.each(['ann', 'Ann Lee <ann@example.com>', 'a*'])('erases %j and nobody else', async (user) => {
    const started = await withPolicy(store, api, { policies: others });
    const { limiter, policies } = started;
    const neighbour = { user: `${user}2` };
    for (const caller of [{ user }, neighbour]) await leaveTraces(started, caller);
    const before = await limiter.usage(neighbour);

    await limiter.forget({ user });
    const afresh = { used: 0, credits: 0, creditsUsed: 0, debt: 0 };
    expect(await limiter.usage({ user })).toMatchObject([{ ...afresh, quota: 10 }, afresh]);
    expect(await limiter.pastUsage('api', { user })).toEqual([]);
    const named = [
      ...(await collect(limiter.usageReport('api'))),
      ...(await policies.history()),
      ...policies.overrides('api'),
    ];
    expect(new Set(named.map(({ caller }) => caller.label))).toEqual(new Set([neighbour.user]));
    expect(await limiter.usage(neighbour)).toEqual(before);
    expect((await limiter.consume(['api', 'login'], { user })).allowed).toBe(true);
    expect(await limiter.grant('api', { user }, 5, { id: 'p' })).toBe(true);
  });
});

it.each(['ann-4711', 'ann-4711 with a name too long for a key@example.com'])(
  'leaves no readable %j in Redis, and no instance puts it back',
  async (user) => {
    const settings = { policies: { api, ...others }, clock: testClock(), timeout: '5s' };
    const instance = await behindRelay(settings);
    const { server, onlooker, stats } = instance;
    await leaveTraces(instance, { user });
    await stats.snapshot();
    const holders = async () => {
      await server.admin.config('SET', 'rdbcompression', 'no');
      const keys = await server.admin.keys('*');
      const dumps = await Promise.all(keys.map((key) => server.admin.dumpBuffer(key)));
      return keys.filter((key, index) => `${key}${dumps[index]}`.includes('ann-4711'));
    };
    expect(await holders()).not.toEqual([]);

    await onlooker.forget({ user });
    await until(() => instance.policies.overrides('api').length === 0);
    expect(JSON.stringify(await stats.snapshot())).not.toContain('ann-4711');
    await instance.module.close();
    await startLimiter({ ...settings, redis: server.url });
    expect(await holders()).toEqual([]);
  },
);

it('rejects while Redis is down, and then has erased nothing', async () => {
  const settings = { policies: { api: { limit: '0/calendar-month' } }, timeout: '5s' };
  const { limiter, onlooker, goDown, comeBack, module } = await behindRelay(settings);
  await limiter.grant('api', 'ann', 1000);
  await limiter.consume('api', 'ann');
  await goDown();
  await limiter.consume('api', 'ann', { cost: 300 });
  await expect(limiter.forget('ann')).rejects.toThrow(/did not confirm the erasure/);
  await comeBack();
  await module.close();
  expect(await onlooker.usage('ann')).toMatchObject([{ credits: 699 }]);
});

it.each([
  [{}, /names nobody/],
  [{ user: 1, org: 2 }, /Give only one/],
  ['ann', /Write \{ user \}/],
])('rejects the caller %j', async (caller, message) => {
  const { limiter } = await withPolicy('memory', api);
  await expect(limiter.forget(caller)).rejects.toThrow(message);
});
