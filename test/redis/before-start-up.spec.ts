import { compile, servicesOf } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startRedis } from '../support/redis.cjs';
import { startProxy } from './proxy';

/** How the reply to a probe begins: three numbers, and no answers. */
const PROBE_REPLY = '$24\r\n';

it('a decision before start-up waits for one timeout in all', async () => {
  const server = await forThisTest(startRedis());
  const proxy = await startProxy(server);
  proxy.changeReply = (data) => {
    proxy.losesReplies = data.includes(PROBE_REPLY);
    return data;
  };
  const policies = { api: { limit: '10/m' } };
  const { module } = await compile({ redis: proxy.url, timeout: '2s', policies });
  afterTest(() => module.close());

  await server.admin.client('PAUSE', 1500);
  const askedAt = performance.now();
  expect(await servicesOf(module).limiter.consume('api', 'a')).toMatchObject({ degraded: true });
  expect(performance.now() - askedAt).toBeLessThan(3000);
});
