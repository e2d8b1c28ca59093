import { Controller, Get } from '@nestjs/common';
import calculateSlot from 'cluster-key-slot';
import { RateLimit } from 'nestjs-sluice';
import { atOnce, inTurn, passed, startApp, statuses } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { freePort } from '../support/ports.cjs';
import { startRedis, until } from '../support/redis.cjs';
import { moveSlot, onOwnCluster, scriptCalls, untilStore, usedInRedis, warnings } from './servers';
import { attentiveClock, startTraffic } from './traffic';

const CALLERS = Array.from({ length: 60 }, (_, index) => `caller${index}`);
const api = { limit: '100000/h' };

function stackedApp(redis, policies) {
  @Controller()
  class Routes {
    @Get()
    @RateLimit('first')
    @RateLimit('second')
    @RateLimit('fleet')
    hello() {}
  }
  const identify = { user: (request) => request.headers['x-user'] };
  return startApp({ controllers: [Routes] }, { redis, identify, policies, timeout: '5s' });
}

const counterKeys = ({ admin }) => admin.keys('rl:*api*');

it('spreads callers evenly over the masters, and batches their checks', async () => {
  const { cluster, limiter } = await onOwnCluster({ policies: { api }, timeout: '5s' });
  const calls = async () =>
    (await Promise.all(cluster.masters.map(scriptCalls))).reduce((sum, count) => sum + count);
  const before = await calls();
  const decisions = await atOnce(3000, (index) => limiter.consume('api', `caller${index}`));
  expect(decisions.filter(({ degraded }) => degraded)).toHaveLength(0);
  expect((await calls()) - before).toBeLessThan(3000 / 20);
  for (const master of cluster.masters) {
    expect(Math.abs((await counterKeys(master)).length - 1000)).toBeLessThan(100);
  }
});

it('charges stacked policies all or nothing', async () => {
  const { redis } = await onOwnCluster({}, { keyPrefix: 'shop:' });
  const { http, limiter, logs } = await stackedApp(redis, {
    first: { by: 'user', limit: '2/h' },
    second: { by: 'user', limit: '10/h' },
    fleet: { by: 'global', limit: '13/h' },
  });
  const users = CALLERS.slice(0, 8);
  const answers = await inTurn(8, (index) =>
    statuses(4, () => http.get('/').set('x-user', users[index])),
  );
  const admitted = [2, 2, 2, 2, 2, 2, 1, 0];
  expect(answers).toEqual(admitted.map((count) => Array(4).fill(429).fill(200, 0, count)));
  for (const policy of ['first', 'second']) {
    const used = await inTurn(8, (index) => usedInRedis(limiter, policy, { user: users[index] }));
    expect(used).toEqual(admitted);
  }
  expect(warnings(logs)).toEqual([]);
});

it.each([
  ['dead', 'kill', 'start'],
  ['frozen', 'freeze', 'thaw'],
])('degrades only the callers of a %s shard', async (_name, begin, end) => {
  const instance = await onOwnCluster({ policies: { api } });
  const { cluster, limiter, logs } = instance;
  const round = () => Promise.all(CALLERS.map((caller) => limiter.consume('api', caller)));
  const degraded = (decisions) => decisions.filter((decision) => decision.degraded).length;
  await round();
  const [, shard] = cluster.masters;
  const itsCallers = (await counterKeys(shard)).length;
  const traffic = startTraffic(round, 50);

  await shard[begin]();
  await untilStore('down', instance);
  await traffic.more(35);
  expect(traffic.results.slice(-20).map(degraded)).toEqual(Array(20).fill(itsCallers));

  await shard[end]();
  await until(async () => (await shard.admin.cluster('INFO')).includes('cluster_state:ok'));
  const now = attentiveClock();
  await untilStore('up', instance);
  expect(now()).toBeLessThan(2000);
  expect((await traffic.stop()).slowestMs).toBeLessThan(250 + 50);
  expect(degraded(await round())).toBe(0);
  // A master that has just restarted says CLUSTERDOWN, which is news of another kind.
  expect(logs.slice(1).filter((line) => !line.includes('CLUSTERDOWN'))).toEqual([
    expect.stringContaining('Redis Cluster is unavailable'),
    expect.stringContaining('Redis Cluster is back'),
  ]);
});

it('follows a shard to its promoted replica', async () => {
  const instance = await onOwnCluster({ policies: { api } });
  const { cluster, limiter } = instance;
  const [master, ...others] = cluster.masters;
  const busPort = await freePort();
  const replica = await forThisTest(
    startRedis([
      'cluster-enabled yes',
      `cluster-port ${busPort}`,
      'cluster-require-full-coverage no',
    ]),
  );
  for (const { admin } of [master, ...others])
    await admin.call('CLUSTER', 'MEET', replica.host, replica.port, busPort);
  await until(async () =>
    (await replica.admin.cluster('INFO')).includes('cluster_slots_assigned:16384'),
  );
  const masterId = await master.admin.cluster('MYID');
  await until(() => replica.admin.cluster('REPLICATE', masterId).catch(() => false));
  await Promise.all(CALLERS.map((caller) => limiter.consume('api', caller)));
  const held = (await counterKeys(master)).length;
  await until(async () => (await counterKeys(replica)).length === held);

  await master.kill();
  await untilStore('down', instance);
  await replica.admin.cluster('FAILOVER', 'TAKEOVER');
  await untilStore('up', instance);
  for (const caller of CALLERS) expect(await usedInRedis(limiter, 'api', caller)).toBe(1);
});

it('counts exactly while slots move under traffic', async () => {
  const { cluster, redis, limiter, logs } = await onOwnCluster({
    policies: { api },
    timeout: '5s',
  });
  const app = await stackedApp(redis, {
    first: { by: 'user', ...api },
    second: { by: 'user', ...api },
    fleet: { by: 'global', ...api },
  });
  const traffic = startTraffic(
    (round) =>
      Promise.all([...CALLERS, `new${round}`].map((caller) => limiter.consume('api', caller))),
    30,
  );
  const users = CALLERS.slice(0, 12);
  const requests = startTraffic((n) => app.http.get('/').set('x-user', users[n % 12]), 15);
  await traffic.more(8);

  const [from, to, third] = cluster.masters;
  const slots = new Set((await counterKeys(from)).map((key) => calculateSlot(key)));
  expect(slots.size).toBe(4);
  for (const slot of slots) await moveSlot(slot, from, to, [third], () => traffic.more(4));
  const [{ results }, responses] = await Promise.all([traffic.stop(), requests.stop()]);

  expect(await counterKeys(from)).toEqual([]);
  expect(results.flat().filter(({ degraded }) => degraded)).toHaveLength(0);
  for (const caller of CALLERS)
    expect(await usedInRedis(limiter, 'api', caller)).toBe(results.length);
  expect(passed(responses.results)).toBe(responses.results.length);
  for (const policy of ['first', 'second']) {
    const used = await inTurn(12, (n) => usedInRedis(app.limiter, policy, { user: users[n] }));
    expect(used.reduce((sum, count) => sum + count)).toBe(responses.results.length);
  }
  expect(warnings([...logs, ...app.logs])).toEqual([]);
});

it('grants once or asks for a retry while a slot moves, and stays up', async () => {
  const { cluster, limiter, logs } = await onOwnCluster({
    policies: { api },
    hashTags: 1,
    timeout: '5s',
  });
  await atOnce(CALLERS.length, (index) => limiter.consume('api', CALLERS[index]));
  const keys = await Promise.all(cluster.masters.map(counterKeys));
  const from = cluster.masters[keys.findIndex(({ length }) => length > 0)];
  const [to, third] = cluster.masters.filter((master) => master !== from);
  const grant = (id) => limiter.grant('api', CALLERS[0], 10, { id: `order ${id}` });
  const errors = [];
  let grants = 0;
  await moveSlot(calculateSlot(keys.flat()[0]), from, to, [third], () =>
    grant(grants++).catch((error) => errors.push(error.message)),
  );

  expect(errors).toContainEqual(expect.stringContaining('moving'));
  for (const error of errors) expect(error).toMatch(/moving.*safe to try again/);
  await inTurn(grants, (id) =>
    until(() =>
      grant(id).then(
        () => true,
        () => false,
      ),
    ),
  );
  expect(await limiter.usage(CALLERS[0])).toMatchObject([{ credits: 10 * grants }]);
  expect(warnings(logs)).toEqual([expect.stringContaining('Set hashTags')]);
});

it('removes the records of its batches when it closes', async () => {
  const { cluster, limiter, module } = await onOwnCluster({ policies: { api }, timeout: '5s' });
  const records = async () =>
    (await Promise.all(cluster.masters.map(({ admin }) => admin.keys('*batch.*')))).flat();
  await atOnce(1000, (index) => limiter.consume('api', `caller${index}`));
  expect((await records()).length).toBeGreaterThan(12);
  await module.close();
  expect(await records()).toEqual([]);
});

it('shares settling, slots, blocks, resets and live changes between instances', async () => {
  const one = await onOwnCluster({
    timeout: '5s',
    policies: {
      tokens: { limit: '100/h' },
      jobs: { limit: { concurrent: 1 } },
      login: { limit: '1/m', block: '1h' },
    },
  });
  const other = await one.start();

  await one.limiter.settle(await one.limiter.consume('tokens', 'a', { cost: 80 }), 30);
  expect(await usedInRedis(other.limiter, 'tokens', 'a')).toBe(30);

  const slot = await one.limiter.consume('jobs', 'a');
  expect(await other.limiter.consume('jobs', 'a')).toMatchObject({ allowed: false });
  await one.limiter.release(slot);
  expect(await other.limiter.consume('jobs', 'a')).toMatchObject({ allowed: true });

  await inTurn(2, () => one.limiter.consume('login', 'a'));
  expect((await other.limiter.consume('login', 'a')).retryAfterMs).toBeGreaterThan(3_500_000);
  await one.limiter.reset('login', 'a');
  await until(async () => (await other.limiter.consume('login', 'a')).allowed);

  await one.policies.set('tokens', { limit: '500/h' });
  await one.policies.override('tokens', 'b', { limit: 'deny' });
  await until(async () => (await other.limiter.peek('tokens', 'b')).reason === 'denied');
  const { limiter } = await one.start();
  expect(await limiter.peek('tokens', 'a')).toMatchObject({ quota: 500, remaining: 470 });
});

it('moves its subscription away from a frozen node', async () => {
  const { cluster } = await onOwnCluster({ policies: { api } });
  const subscribed = async (masters) => {
    const channels = await Promise.all(masters.map(({ admin }) => admin.pubsub('CHANNELS')));
    return masters.find((_, index) => channels[index].length > 0);
  };
  const first = await until(() => subscribed(cluster.masters));
  first.freeze();
  const others = cluster.masters.filter((master) => master !== first);
  expect(others).toContain(await until(() => subscribed(others)));
});

it('starts while the whole Cluster is absent, and uses it once it is there', async () => {
  const { cluster, start, module } = await onOwnCluster({ policies: { api }, timeout: '5s' });
  await module.close();
  await Promise.all(cluster.masters.map((master) => master.kill()));
  const instance = await start();
  expect(await instance.limiter.consume('api', 'a')).toMatchObject({ degraded: true });
  await Promise.all(cluster.masters.map((master) => master.start()));
  await untilStore('up', instance);
  const { degraded } = await instance.limiter.consume('api', 'a');
  expect(degraded).toBe(false);
  expect(warnings(instance.logs).filter((line) => !line.includes('CLUSTERDOWN'))).toEqual([
    expect.stringContaining('is unavailable'),
  ]);
});

it('warns when there are more masters than hash tags', async () => {
  const { logs } = await onOwnCluster({ policies: { api }, hashTags: 2, timeout: '5s' });
  await until(() => warnings(logs).join().includes('Set hashTags to a multiple of 3'));
  expect(warnings(logs)).toHaveLength(1);
});
