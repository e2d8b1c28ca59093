import { startLimiter } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startSentinel, until } from '../support/redis.cjs';
import { startProxy } from './proxy';
import { untilStore, usedInRedis, warnings } from './servers';
import { attentiveClock, startTraffic } from './traffic';

const policies = { api: { limit: '100000/h' } };

async function throughSentinel() {
  const servers = await forThisTest(startSentinel());
  const instance = await startLimiter({ redis: servers.options, policies });
  await instance.limiter.consume('api', 'early', { cost: 7 });
  await until(async () => (await servers.replica.admin.keys('*api*')).length > 0);
  const promoted = () =>
    until(async () => (await servers.masterPort()) === servers.replica.port, 20_000);
  return { ...servers, ...instance, promoted };
}

it.each(['freeze', 'kill'])('follows a failover after a %s of the master', async (fault) => {
  const instance = await throughSentinel();
  const { master, replica, sentinel, limiter, logs, promoted } = instance;
  const traffic = startTraffic(() => limiter.consume('api', 'steady'));
  await master[fault]();
  await untilStore('down', instance);
  await promoted();
  const now = attentiveClock();
  await untilStore('up', instance);
  expect(now()).toBeLessThan(5000);
  // Sentinel names the new master before it announces the switch.
  const portOfMain = async () => (await sentinel.admin.call('SENTINEL', 'MASTER', 'main'))[5];
  await until(async () => Number(await portOfMain()) === replica.port);
  await traffic.more(20);

  const { results, slowestMs } = await traffic.stop();
  expect(slowestMs).toBeLessThan(250 + 50);
  expect(results.at(-1).degraded).toBe(false);
  expect(await usedInRedis(limiter, 'api', 'early')).toBe(7);
  expect(logs.slice(1)).toEqual([
    expect.stringContaining('Redis through Sentinel (main) is unavailable'),
    expect.stringContaining('is back'),
  ]);
  await until(async () => (await replica.admin.pubsub('CHANNELS', 'rl:*')).length > 0);
});

it('has no outage when the switch is announced just after it has reached the new master', async () => {
  const { master, replica, sentinel, options } = await forThisTest(startSentinel());
  const proxy = await startProxy(sentinel);
  const sentinels = [{ host: sentinel.host, port: Number(new URL(proxy.url).port) }];
  const redis = { ...options, sentinels };
  const { limiter, logs } = await startLimiter({ redis, policies, timeout: '5s' });
  await until(async () => (await sentinel.admin.client('LIST')).match(/ sub=1 /g)?.length === 2);
  const connections = async () =>
    Number(/total_connections_received:(\d+)/.exec(await master.admin.info('stats'))[1]);
  const before = await connections();
  const traffic = startTraffic(() => limiter.consume('api', 'steady'));

  const text = `main ${replica.host} ${replica.port} ${master.host} ${master.port}`;
  proxy.push(`*3\r\n$7\r\nmessage\r\n$14\r\n+switch-master\r\n$${text.length}\r\n${text}\r\n`);
  await until(async () => (await connections()) >= before + 2);
  await traffic.more(20);
  const { results } = await traffic.stop();
  expect(warnings(logs)).toEqual([]);
  expect(await usedInRedis(limiter, 'api', 'steady')).toBe(results.length);
});

it('leaves a healthy master that Sentinel has replaced', async () => {
  const { sentinel, replica, limiter, promoted } = await throughSentinel();
  await sentinel.admin.call('SENTINEL', 'FAILOVER', 'main');
  await promoted();
  await until(async () => {
    await limiter.consume('api', 'early');
    return (await replica.commandStats('evalsha')).calls > 0;
  }, 5000);
  expect(await usedInRedis(limiter, 'api', 'early')).toBeGreaterThanOrEqual(7);
});

it('keeps using the master while Sentinel is dead', async () => {
  const { sentinel, limiter, logs } = await throughSentinel();
  await sentinel.kill();
  const traffic = startTraffic(() => limiter.consume('api', 'steady'));
  await traffic.more(60);
  expect((await traffic.stop()).results.filter(({ degraded }) => degraded)).toEqual([]);
  expect(warnings(logs)).toEqual([]);
});
