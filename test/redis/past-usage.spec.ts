import calculateSlot from 'cluster-key-slot';
import { ENGINE } from '../../lib/nest/tokens';
import { atOnce, collect, inTurn, testClock } from '../support/app';
import { until } from '../support/redis.cjs';
import { behindRelay, moveSlot, onOwnCluster, onOwnRedis } from './servers';

const DAY = 86_400_000;
const options = (more = {}) => ({
  policies: { api: { limit: '1000/calendar-month', keepUsage: true, ...more } },
  clock: testClock(),
  timeout: '5s',
});
const usedBy = async (limiter, by) =>
  (await limiter.pastUsage('api', 'ann', { by })).map(({ used }) => used);

describe.each([{ outage: 'local' }, { outage: 'split' }, { outage: 'allow' }, { sync: true }])(
  'past usage through an outage with %j',
  (fields) => {
    it('is in the days and periods of its use', async () => {
      const { limiter, onlooker, goDown, comeBack, clock, module } = await behindRelay(
        options(fields),
      );
      clock.set('2030-01-31T23:59Z');
      const before = await limiter.consume('api', 'ann', { cost: 20 });
      await goDown();
      const during = await limiter.consume('api', 'ann', { cost: 30 });
      clock.advance(120_000);
      await limiter.consume('api', 'ann', { cost: 4 });
      await limiter.settle(before, 10);
      await limiter.settle(during, 35);
      await onlooker.consume('api', 'ann');
      await expect(limiter.pastUsage('api', 'ann')).rejects.toThrow(/did not give the past usage/);
      await expect(collect(limiter.usageReport('api'))).rejects.toThrow(/the whole report/);
      await comeBack();
      await module.close();
      expect(await usedBy(onlooker, 'day')).toEqual([45, 5]);
      expect(await usedBy(onlooker, 'period')).toEqual([45, 5]);
    });

    it('is in the present day if its own is final by then', async () => {
      const { limiter, onlooker, goDown, comeBack, clock, module } = await behindRelay(
        options(fields),
      );
      await onlooker.charge('api', 'ann', 7);
      await goDown();
      await limiter.consume('api', 'ann', { cost: 30 });
      clock.advance(3 * DAY);
      await comeBack();
      await module.close();
      expect(await usedBy(onlooker, 'day')).toEqual([7, 30]);
    });
  },
);

it('reports every customer without a scan, also those who came while their slot moved', async () => {
  const settings = { ...options(), hashTags: 1 };
  const { cluster, limiter } = await onOwnCluster(settings);
  let customers = 0;
  const useAll = async () => {
    customers += 10;
    settings.clock.advance(2 * DAY);
    await atOnce(customers, (n) => limiter.consume('api', `c${n}`));
    return customers;
  };
  let expected = await useAll();
  const keys = await Promise.all(cluster.masters.map(({ admin }) => admin.keys('rl:*api*')));
  const from = cluster.masters[keys.findIndex(({ length }) => length > 0)];
  const [to, third] = cluster.masters.filter((master) => master !== from);
  await moveSlot(calculateSlot(keys.flat()[0]), from, to, [third], async () => {
    expected += await useAll();
  });

  await Promise.all(cluster.masters.map(({ admin }) => admin.config('RESETSTAT')));
  await until(async () => {
    const rows = await collect(limiter.usageReport('api'));
    return rows.reduce((sum, { used }) => sum + used, 0) === expected;
  });
  for (const master of cluster.masters) expect((await master.commandStats('scan')).calls).toBe(0);
}, 60_000);

it('removes past usage, credits and grant ids once they have expired, though they have no TTL', async () => {
  const settings = options({ keepUsage: '30d' });
  const { limiter, server, module } = await onOwnRedis(settings);
  const lasting = async () => {
    await module.get(ENGINE).store.books.sweep();
    const keys = await server.admin.keys('rl:1:api:*');
    const ttls = await Promise.all(keys.map((key) => server.admin.pttl(key)));
    return ttls.filter((ttl) => ttl === -1).length;
  };
  await inTurn(5, () => limiter.consume('api', 'ann').then(() => settings.clock.advance(DAY)));
  await limiter.grant('api', 'bob', 5, { id: 'p', expires: '90d' });
  await limiter.grant('api', 'eve', 5);
  const counts = await inTurn(4, (step) => {
    settings.clock.advance([0, 45, 50, 400][step] * DAY);
    return lasting();
  });
  expect(counts).toEqual([5, 3, 2, 1]);
  expect(await limiter.usage('eve')).toMatchObject([{ credits: 5 }]);
  expect(await server.admin.keys('rl:*~callers')).toEqual([]);
});

it('sweeps by itself, a minute after start-up and then every hour', async () => {
  const { server, module } = await onOwnRedis(options());
  const { books, link } = module.get(ENGINE).store;
  const sweep = jest.spyOn(books, 'sweep');
  const sweepsAfter = (ms) => {
    const now = jest.spyOn(performance, 'now').mockReturnValue(performance.now() + ms);
    link.connection.emit('tick');
    now.mockRestore();
    return sweep.mock.calls.length;
  };
  await server.admin.zadd('rl:1:~expiries', 1, 'gone');
  expect([0, 60_000, 3_000_000, 3_700_000].map(sweepsAfter)).toEqual([0, 1, 1, 2]);
  await until(async () => !(await server.admin.exists('rl:1:~expiries')));
});

it('reads the lots of credits of a counter that has no past usage', async () => {
  const settings = options();
  const { limiter, module } = await onOwnRedis(settings);
  await limiter.grant('api', 'bob', 7, { expires: '90d' });
  await limiter.grant('api', 'bob', 5, { expires: '2d' });
  const { store } = module.get(ENGINE);
  const [counter] = store.table.all();
  expect((await store.pastUsage(counter)).lots).toEqual([
    { expiresAt: settings.clock() + 2 * DAY, amount: 5 },
    { expiresAt: settings.clock() + 90 * DAY, amount: 7 },
  ]);
});
