import { setTimeout as sleep } from 'node:timers/promises';
import { Redis } from 'ioredis';
import { atOnce, inTurn, startLimiter } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startRedis, until } from '../support/redis.cjs';
import { startProxy } from './proxy';
import { onOwnRedis, untilStore, usedInRedis, warnings } from './servers';
import { startTraffic } from './traffic';

const policies = { api: { limit: '100000/h' } };

function appClient(url) {
  const client = new Redis(url, {
    keyPrefix: 'shop:',
    stringNumbers: true,
    enableAutoPipelining: true,
    maxRetriesPerRequest: null,
  });
  client.on('error', () => {});
  afterTest(() => client.disconnect());
  return client;
}

describe.each([
  ['a URL', (url) => url],
  ["the app's client", appClient],
])('given %s', (_name, sourceFor) => {
  async function behindProxy() {
    const server = await forThisTest(startRedis());
    const proxy = await startProxy(server);
    const instance = await startLimiter({ redis: sourceFor(proxy.url), policies });
    await instance.limiter.consume('api', 'a');
    return { server, proxy, ...instance };
  }

  it('charges once the checks that it gave up on when a frozen Redis thaws', async () => {
    const { server, limiter } = await behindProxy();
    server.freeze();
    const decisions = await atOnce(15, () => limiter.consume('api', 'a'));
    server.thaw();
    expect(decisions.map(({ degraded }) => degraded)).toEqual(Array(15).fill(true));
    expect(await usedInRedis(limiter, 'api', 'a')).toBe(16);
  });

  it('charges once for a check that the network delivers after its deadline', async () => {
    const { proxy, limiter } = await behindProxy();
    proxy.holdsRequests = true;
    expect(await limiter.consume('api', 'a')).toMatchObject({ degraded: true });
    await proxy.deliver();
    expect(await usedInRedis(limiter, 'api', 'a')).toBe(2);
  });

  it('charges once for a check whose reply is lost with the connection', async () => {
    const { server, proxy, limiter } = await behindProxy();
    const [key] = await server.admin.keys('*api*');
    const before = await server.admin.getBuffer(key);
    proxy.losesReplies = true;
    const decision = limiter.consume('api', 'a');
    await until(async () => !before.equals(await server.admin.getBuffer(key)));
    proxy.cut();
    proxy.losesReplies = false;
    expect(await decision).toMatchObject({ allowed: true, remaining: 99_998 });
    expect(await usedInRedis(limiter, 'api', 'a')).toBe(2);
  });

  it('charges once for a check whose reply never comes', async () => {
    const instance = await behindProxy();
    const { proxy, limiter } = instance;
    proxy.losesReplies = true;
    expect(await limiter.consume('api', 'a')).toMatchObject({ allowed: true, degraded: true });
    proxy.cut();
    proxy.losesReplies = false;
    await untilStore('up', instance);
    expect(await usedInRedis(limiter, 'api', 'a')).toBe(2);
  });
});

it('runs a batch once, however often it arrives', async () => {
  const proxy = await startProxy(await forThisTest(startRedis()));
  const { limiter } = await startLimiter({ redis: proxy.url, policies, timeout: '20s' });
  proxy.holdsRequests = true;
  const decision = limiter.consume('api', 'a');
  await until(() => proxy.hasHeld(':api:'));
  await inTurn(2, () => proxy.sendCopy(':api:'));
  await proxy.deliver();
  expect(await decision).toMatchObject({ degraded: false, remaining: 99_999 });
  expect(await usedInRedis(limiter, 'api', 'a')).toBe(1);
});

it('does not charge a refused check when the first copy of its batch arrives after the second', async () => {
  const { server, limiter: other } = await onOwnRedis({ policies });
  const proxy = await startProxy(server);
  const { limiter } = await startLimiter({ redis: proxy.url, policies, timeout: '20s' });
  const spent = await other.consume('api', 'a', { cost: 100_000 });
  // Only a connection that has lasted a second is replaced without an outage.
  await sleep(1100);
  proxy.holdsRequests = true;
  const decision = limiter.consume('api', 'a');
  await until(() => proxy.hasHeld(':api:'));
  proxy.holdsRequests = false;
  proxy.cut();
  expect(await decision).toMatchObject({ allowed: false, degraded: false });

  await other.settle(spent, 10);
  await proxy.sendCopy(':api:');
  expect(await usedInRedis(limiter, 'api', 'a')).toBe(10);
});

it("leaves the app's client open and unchanged, and honours its keyPrefix", async () => {
  const server = await forThisTest(startRedis());
  const client = appClient(server.url);
  await client.set('own', 1);
  const state = () => ({
    options: { ...client.options },
    properties: Object.keys(client),
    listeners: client.eventNames().map((name) => [name, client.listenerCount(name)]),
  });
  const before = state();
  const instance = await startLimiter({ redis: client, policies });
  await instance.policies.set('api', { limit: '7/h' });
  expect(await instance.limiter.consume('api', 'a')).toMatchObject({ remaining: 6 });
  await instance.module.close();

  expect(state()).toEqual(before);
  expect(await client.incr('own')).toBe('2');
  const keys = await server.admin.keys('*');
  expect(keys.filter((key) => !key.startsWith('shop:rl:'))).toEqual(['shop:own']);
  await until(async () => /connected_clients:2\s/.test(await server.admin.info('clients')));
});

it('takes a client from another copy of ioredis, with any text in its keyPrefix', async () => {
  const server = await forThisTest(startRedis());
  let client;
  jest.isolateModules(() => {
    const other = jest.requireActual('ioredis');
    client = new other.Redis(server.url, { keyPrefix: 'café ☕\r\n:', lazyConnect: true });
  });
  expect(client).not.toBeInstanceOf(Redis);
  const { limiter } = await startLimiter({ redis: client, policies });
  const decisions = await inTurn(2, () => limiter.consume('api', { ip: '192.0.2.1' }));
  expect(decisions[1]).toMatchObject({ remaining: 99_998, degraded: false });
  expect(await server.admin.keys('*api*')).toEqual(['café ☕\r\n:rl:1:api:i:192.0.2.1']);
});

it('honours a keyPrefix in the URL', async () => {
  const server = await forThisTest(startRedis());
  const { limiter } = await startLimiter({ redis: `${server.url}?keyPrefix=shop:`, policies });
  await limiter.consume('api', 'a');
  const prefixes = (await server.admin.keys('*')).map((key) => key.slice(0, 8));
  expect([...new Set(prefixes)]).toEqual(['shop:rl:']);
});

it('counts each call once while the scripts are flushed', async () => {
  const { server, limiter, logs } = await onOwnRedis({ policies, timeout: '5s' });
  const traffic = startTraffic(() => atOnce(40, () => limiter.consume('api', 'a')), 5);
  await inTurn(20, async () => {
    await server.admin.script('FLUSH');
    await traffic.more(2);
  });
  const decisions = (await traffic.stop()).results.flat();
  expect(new Set(decisions.map(({ remaining }) => remaining)).size).toBe(decisions.length);
  expect(await usedInRedis(limiter, 'api', 'a')).toBe(decisions.length);
  expect((await server.commandStats('eval')).calls).toBeGreaterThan(10);
  expect(warnings(logs)).toEqual([]);
});
