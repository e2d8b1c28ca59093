import { Controller, Get } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import { compile, servicesOf, storeOptions } from '../support/app';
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

describe('a module sets no timer that could connect later', () => {
  const options = () => ({
    ...storeOptions('redis'),
    policies: { api: { limit: '10/d', keepUsage: true, sync: true } },
    overload: true,
  });
  beforeEach(() => jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate'] }));
  afterEach(() => jest.useRealTimers());

  it('if it is never started', async () => {
    await compile(options());
    expect(jest.getTimerCount()).toBe(0);
  });

  it('if its start-up has failed', async () => {
    @Controller()
    class Orders {
      @Get() @RateLimit('unknown') list() {}
    }
    const { module } = await compile(options(), { controllers: [Orders] });
    await expect(module.init()).rejects.toThrow('unknown');
    expect(jest.getTimerCount()).toBe(0);
  });
});
