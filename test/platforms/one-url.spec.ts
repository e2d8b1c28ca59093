import { Cluster, Redis } from 'ioredis';
import { addUser, untilStore, usedInRedis } from '../redis/servers';
import { compile, inTurn, servicesOf, startLimiter } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { freePort } from '../support/ports.cjs';
import { startCluster, startRedis, until } from '../support/redis.cjs';
import { CALLERS, expectOneSharedLimit, healthOf, options, startFleet, warningsOf } from './fleet';

/** A Cluster that only the user `app` may use, and that user's URL to one node. */
async function clusterUrl(size, ...rules) {
  const cluster = await forThisTest(startCluster(size));
  const urls = await inTurn(size, async (index) => {
    const url = await addUser(cluster.masters[index], '~*', '&*', '+@all', ...rules);
    await cluster.masters[index].admin.acl('SETUSER', 'default', '-@scripting');
    return url;
  });
  return { ...cluster, url: urls.at(-1) };
}

describe.each([1, 3])('a plain URL to a Cluster of %i', (size) => {
  it.each([[[]], [['-cluster', '-info']]])('shares limits and live changes %j', async (rules) => {
    const { url, masters } = await clusterUrl(size, ...rules);
    const fleet = await startFleet(url);
    await expectOneSharedLimit(fleet);
    for (const { admin } of masters) expect(await admin.keys('*api*')).not.toEqual([]);

    await fleet[0].policies.set('api', { limit: '12/h' });
    await until(async () => (await fleet[2].limiter.peek('api', CALLERS[0])).remaining === 2);
    expect(warningsOf(fleet)).toEqual([]);
  });

  it('is found out when Redis was absent at start-up, and after it has restarted', async () => {
    const { url, masters } = await clusterUrl(size);
    const entry = masters.at(-1);
    await entry.admin.config('REWRITE');
    await entry.kill();
    const fleet = await startFleet(url);
    expect(healthOf(fleet[0])).toMatchObject({
      status: 'down',
      message: expect.stringContaining('ECONNREFUSED'),
    });
    for (const callers of [CALLERS.slice(0, 15), CALLERS.slice(15)]) {
      await entry.kill();
      for (const instance of fleet) await untilStore('down', instance);
      await entry.start();
      for (const instance of fleet) await untilStore('up', instance);
      await expectOneSharedLimit(fleet, callers);
    }
  });
});

it('counts in the same keys through a URL, a Redis client and a Cluster client', async () => {
  const { masters, nodes } = await forThisTest(startCluster());
  const lazy = { lazyConnect: true };
  const sources = [masters[0].url, new Redis(masters[1].url, lazy), new Cluster(nodes, lazy)];
  await expectOneSharedLimit(
    await inTurn(3, (index) => startLimiter({ redis: sources[index], ...options })),
  );
});

it('charges the right counter for a decision that is asked before start-up', async () => {
  const { url } = await clusterUrl(1);
  const { module } = await compile({ redis: url, ...options });
  afterTest(() => module.close());
  const { limiter } = servicesOf(module);
  const early = Promise.all(CALLERS.map((caller) => limiter.consume('api', caller)));
  await module.init();
  expect((await early).filter(({ degraded }) => degraded)).toEqual([]);
  for (const caller of CALLERS) expect(await usedInRedis(limiter, 'api', caller)).toBe(1);
});

async function startClustered(server) {
  server.args.push('--cluster-enabled', 'yes', '--cluster-port', String(await freePort()));
  await server.start();
  // On loading, a node has taken the slots of the keys that it holds.
  const taken = await until(() => server.admin.cluster('SLOTS').catch(() => false));
  const free = Array.from({ length: 16_384 }, (_, slot) => slot).filter(
    (slot) => !taken.some(([from, to]) => slot >= from && slot <= to),
  );
  await server.admin.cluster('ADDSLOTS', free);
}

it('closes after a server has turned clustering on with batches in flight', async () => {
  const server = await forThisTest(startRedis());
  const instance = await startLimiter({ redis: server.url, ...options, timeout: '200ms' });
  const { limiter, module } = instance;
  const reserved = await limiter.consume('api', CALLERS[0], { cost: 4 });
  server.freeze();
  await Promise.all([
    limiter.settle(reserved, 6),
    ...CALLERS.map((caller) => limiter.consume('api', caller)),
  ]);
  await server.kill();
  await startClustered(server);
  await untilStore('up', instance);
  await until(async () => (await usedInRedis(limiter, 'api', CALLERS[1])) === 1);
  await module.close();
});

it('follows a server that turns clustering on, with its counters', async () => {
  const server = await forThisTest(startRedis());
  const instance = await startLimiter({ redis: server.url, ...options });
  const { limiter } = instance;
  await Promise.all(CALLERS.map((caller) => limiter.consume('api', caller, { cost: 4 })));
  expect(await server.admin.keys('*{*api*')).toEqual([]);

  await server.admin.save();
  await server.kill();
  await untilStore('down', instance);
  await startClustered(server);
  await untilStore('up', instance);
  await until(() => instance.logs.some((line) => line.includes('Carried 30 counters')));
  for (const caller of CALLERS) expect(await usedInRedis(limiter, 'api', caller)).toBe(4);
});

describe("the app's keyPrefix", () => {
  it('may hold a hash tag of its own', async () => {
    const { masters } = await forThisTest(startCluster());
    await expectOneSharedLimit(
      await inTurn(3, (index) =>
        startLimiter({ redis: `${masters[index].url}?keyPrefix={shop}:`, ...options }),
      ),
    );
  });

  it('is named when it turns hash tags off', async () => {
    const { url } = await clusterUrl(1);
    const instance = await startLimiter({ redis: { url, keyPrefix: 'shop{}:' }, ...options });
    expect(healthOf(instance).message).toMatch(/empty braces in keyPrefix.*Take the braces out/);
  });
});
