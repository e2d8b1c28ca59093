import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cluster } from 'ioredis';
import { collect, inTurn, startLimiter } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startCluster, startRedis, until } from '../support/redis.cjs';
import { addUser, onOwnRedis, PASSWORD, untilStore, usedInRedis, warnings } from './servers';

const page = readFileSync(join(__dirname, '../../docs/production.md'), 'utf8');
const DOCUMENTED_RULES = /ACL SETUSER limiter on >password ([^`]+)/
  .exec(page)[1]
  .trim()
  .split(/\s+/);
const policies = { api: { limit: '5/h' }, paid: { limit: '5/h', keepUsage: true } };

describe('the documented ACL', () => {
  async function useEverything(redis, servers) {
    const [one, other] = await inTurn(2, () => startLimiter({ redis, policies, timeout: '5s' }));
    await one.limiter.settle(await one.limiter.consume('api', 'a', { cost: 3 }), 1);
    expect(await usedInRedis(other.limiter, 'api', 'a')).toBe(1);
    await one.limiter.reset('api', 'a');
    await one.policies.override('api', 'b', { limit: 'deny', for: '1h' });
    await one.policies.removeOverride('api', 'b');
    await one.policies.set('api', { limit: '9/h' });
    await until(async () => (await other.limiter.peek('api', 'a')).quota === 9);
    await until(async () => (await servers[0].keys('*instances:*')).length > 0);
    await other.stats.snapshot();
    await one.limiter.grant('paid', 'c', 9, { id: 'p', expires: '1d' });
    await one.limiter.charge('paid', 'c', 7, { id: 'job' });
    expect(await collect(other.limiter.usageReport('paid'))).toMatchObject([{ used: 7 }]);
    await one.limiter.forget('c');
    await one.module.close();
    expect(warnings([...one.logs, ...other.logs])).toEqual([]);
  }

  /** On Cluster, ioredis names a connection with CLIENT, and carries on when that is refused. */
  async function refusedCommands({ admin }) {
    const entries = await admin.acl('LOG');
    const names = entries.map((entry) => entry[entry.indexOf('object') + 1]);
    return names.filter((name) => name !== 'client|setname');
  }

  it('is enough on one server', async () => {
    const server = await forThisTest(startRedis());
    const hasChannelRules = !(await server.admin.info()).includes('redis_version:6.0.');
    const rules = DOCUMENTED_RULES.filter(
      (rule) => hasChannelRules || !/^(resetchannels|&)/.test(rule),
    );
    const url = await addUser(server, ...rules);
    await server.admin.select(2);
    await useEverything(`${url}/2`, [server.admin]);
    expect(await refusedCommands(server)).toEqual([]);
  });

  it('is enough on Cluster', async () => {
    const { masters, nodes } = await forThisTest(startCluster());
    for (const master of masters) await addUser(master, ...DOCUMENTED_RULES);
    const redisOptions = { username: 'app', password: PASSWORD };
    const redis = new Cluster(nodes, { lazyConnect: true, redisOptions });
    afterTest(() => redis.disconnect());
    const keys = async (pattern) =>
      (await Promise.all(masters.map(({ admin }) => admin.keys(pattern)))).flat();
    await useEverything(redis, [{ keys }]);
    for (const master of masters) expect(await refusedCommands(master)).toEqual([]);
  });

  it('is accepted where a new user has every channel, as on Redis 6.2', async () => {
    const server = await forThisTest(startRedis(['acl-pubsub-default allchannels']));
    await useEverything(await addUser(server, ...DOCUMENTED_RULES), [server.admin]);
  });

  it('is enough for a URL to a Cluster', async () => {
    const [node] = (await forThisTest(startCluster(1))).masters;
    await useEverything(await addUser(node, ...DOCUMENTED_RULES), [node.admin]);
    expect(await refusedCommands(node)).toEqual([]);
  });

  it.each(['-hmget', '-zadd', 'resetchannels', '-publish'])(
    'is pointed to, once, after %s',
    async (rule) => {
      const server = await forThisTest(startRedis());
      const redis = await addUser(server, ...DOCUMENTED_RULES, rule);
      const { limiter, logs } = await startLimiter({ redis, policies, timeout: '5s' });
      await until(() => warnings(logs).length > 0);
      const refusals = async () =>
        Number(/errorstat_NOPERM:count=(\d+)/.exec(await server.admin.info('errorstats'))[1]);
      const soFar = await refusals();
      await until(async () => (await refusals()) >= soFar + 2);
      expect(warnings(logs)).toEqual([expect.stringMatching(/cannot keep in touch.*NOPERM/)]);
      expect(await limiter.consume('api', 'a')).toMatchObject({ degraded: false, remaining: 4 });
    },
  );
});

describe('the eviction policy', () => {
  it.each(['allkeys-lru', 'volatile-ttl'])('gets a warning when it is %s', async (policy) => {
    const { logs } = await onOwnRedis({ policies, timeout: '5s' }, [`maxmemory-policy ${policy}`]);
    expect(warnings(logs)).toEqual([expect.stringContaining(`maxmemory-policy is ${policy}`)]);
  });

  it('gets none when the server will not say', async () => {
    const server = await forThisTest(startRedis(['maxmemory-policy allkeys-lru']));
    const redis = await addUser(server, ...DOCUMENTED_RULES, '-info');
    expect(warnings((await startLimiter({ redis, policies, timeout: '5s' })).logs)).toEqual([]);
  });

  it('is looked at when a Redis that was absent at start-up arrives', async () => {
    const { server, start } = await onOwnRedis({ policies }, ['maxmemory-policy allkeys-lru']);
    await server.kill();
    const instance = await start();
    await server.start();
    await untilStore('up', instance);
    await until(() => instance.logs.some((line) => line.includes('allkeys-lru')));
  });
});

it.each([
  ['a list', (admin, key) => admin.multi().del(key).rpush(key, 'x').exec()],
  ['a hash', (admin, key) => admin.multi().del(key).hset(key, 'x', 1).exec()],
  ['empty', (admin, key) => admin.set(key, '')],
  ['text', (admin, key) => admin.set(key, 'some text that another program has left here')],
  ['cut short', async (admin, key) => admin.set(key, (await admin.getBuffer(key)).subarray(0, -3))],
])('starts afresh only the caller whose key is %s', async (_name, spoil) => {
  const { server, limiter, logs } = await onOwnRedis({ policies, timeout: '5s' });
  await limiter.consume('api', 'spoilt');
  const [key] = await server.admin.keys('*api*');
  await limiter.consume('api', 'sound');
  await spoil(server.admin, key);

  const batch = ['sound', 'spoilt', 'sound', 'spoilt'];
  const decisions = await Promise.all(batch.map((caller) => limiter.consume('api', caller)));
  expect(decisions).toMatchObject(
    [3, 4, 2, 3].map((remaining) => ({ remaining, degraded: false })),
  );
  expect(await server.admin.pttl(key)).toBeGreaterThan(0);

  await spoil(server.admin, key);
  expect(await limiter.consume('api', 'spoilt')).toMatchObject({ remaining: 4, degraded: false });
  expect(warnings(logs)).toEqual([]);
});
