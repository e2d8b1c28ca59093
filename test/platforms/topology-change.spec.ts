import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { usedInRedis } from '../redis/servers';
import { compile, servicesOf, startLimiter } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startCluster, startRedis, until } from '../support/redis.cjs';
import { CALLERS, options } from './fleet';

/** An endpoint that can move to another server while its clients stay connected. */
async function startEndpoint(first) {
  let target = first;
  const clients = new Map();
  function attach(socket) {
    const upstream = connect({ host: target.host, port: target.port });
    upstream.on('data', (data) => socket.write(data)).on('error', () => {});
    clients.get(socket)?.end();
    clients.set(socket, upstream);
  }
  const server = createServer((socket) => {
    attach(socket);
    socket.on('data', (data) => clients.get(socket).write(data)).on('error', () => {});
  }).listen(0, first.host);
  await once(server, 'listening');
  afterTest(() => {
    for (const socket of [...clients].flat()) socket.destroy();
    server.close();
  });
  return {
    url: `redis://${first.host}:${server.address().port}`,
    moveTo(next) {
      target = next;
      for (const socket of clients.keys()) attach(socket);
    },
  };
}

it('follows a service that turns clustering on and keeps the connection open', async () => {
  const endpoint = await startEndpoint(await forThisTest(startRedis()));
  const [node] = (await forThisTest(startCluster(1))).masters;
  const { limiter } = await startLimiter({ redis: endpoint.url, ...options });
  endpoint.moveTo(node);
  await until(async () => !(await limiter.consume('api', CALLERS[0])).degraded);
  expect(await node.admin.keys('rl:1:{*}api:*')).toHaveLength(1);
});

it('charges each counter of a decision before start-up under its own hash tag', async () => {
  const [node] = (await forThisTest(startCluster(1))).masters;
  const policies = { ...options.policies, all: { by: 'global', limit: '100/h' } };
  const { module } = await compile({ redis: node.url, ...options, policies });
  afterTest(() => module.close());
  const { limiter } = servicesOf(module);
  const early = Promise.all(CALLERS.map((caller) => limiter.consume(['api', 'all'], caller)));
  await module.init();
  expect((await early).filter(({ degraded }) => degraded)).toEqual([]);
  expect(await usedInRedis(limiter, 'all', CALLERS[0])).toBe(CALLERS.length);
  for (const caller of CALLERS) expect(await usedInRedis(limiter, 'api', caller)).toBe(1);
});
