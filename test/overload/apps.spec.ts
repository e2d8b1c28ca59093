import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { Agent } from 'node:http';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Post, Req } from '@nestjs/common';
import { RateLimitPriority } from 'nestjs-sluice';
import { RateLimitPrometheusModule } from 'nestjs-sluice/prometheus';
import { Registry } from 'prom-client';
import { atOnce, inTurn, PLATFORMS, startApp, statuses } from '../support/app';
import { afterTest } from '../support/cleanup';
import { until } from '../support/redis.cjs';
import { block, call, flood } from './flood';

const storage = new AsyncLocalStorage();
let ran;
let pool;

@Controller()
class WorkController {
  @Get('work')
  work(@Req() request) {
    block();
    ran.push({ name: request.headers['x-name'], stored: storage.getStore() });
  }

  @Get('query')
  query() {
    return (pool = pool.then(() => sleep(20)));
  }

  @Get('health')
  @RateLimitPriority('critical')
  health() {}

  @Post('reports')
  @RateLimitPriority('low')
  report() {
    ran.push({ name: 'report' });
  }
}

function start(platform, options = {}, more = {}) {
  ran = [];
  pool = Promise.resolve();
  return startApp(
    { platform, controllers: [WorkController], ...more },
    { overload: true, trustProxy: 'loopback', ...options },
  );
}

function collect(stream) {
  const events = [];
  stream.subscribe((event) => events.push(event));
  return events;
}

describe.each(PLATFORMS)('on %s', (platform) => {
  it('sheds a noisy caller, serves the others, and recovers', async () => {
    const verify = async (key) => key === 'paid' && { id: 'acme', tier: 'Pro' };
    const app = await start(platform, {
      overload: { tiers: { pro: 'high' } },
      identify: { apiKey: { verify } },
    });
    const { http, events, stats, logs } = app;
    const [shed, changes] = [collect(events.shed$), collect(events.overload$)];
    const stop = await flood(app);

    const as = (name, value) => () => http.get('/work').set(name, value);
    const paying = await atOnce(5, () => statuses(4, as('x-api-key', 'paid')));
    expect(paying.flat()).toEqual(Array(20).fill(200));
    expect(await statuses(5, as('x-forwarded-for', '203.0.113.9'))).toEqual(Array(5).fill(200));
    const checks = await atOnce(30, () => http.get('/health?deep=1'));
    expect(checks.map(({ status }) => status)).toEqual(Array(30).fill(200));

    const noisy = await stop();
    expect(new Set(noisy)).toEqual(new Set([200, 503]));
    await until(() => changes.at(-1)?.overloaded === false);
    const count = noisy.filter((status) => status === 503).length;
    expect(stats.overload()).toMatchObject({ queued: 0, shed: { high: 0, normal: count, low: 0 } });
    expect(shed).toHaveLength(count);
    expect(shed[0]).toMatchObject({
      priority: 'normal',
      caller: { id: 'i:127.0.0.1' },
      shadow: false,
    });
    expect(changes[0].overloaded).toBe(true);
    expect(logs.filter((line) => !line.startsWith('log'))).toEqual([
      expect.stringMatching(/^warn: Overloaded/),
    ]);
    await http.post('/reports').expect(201);
  });

  it('answers 503 without reading the body or charging anything', async () => {
    const reasons = [];
    const options = {
      policies: { flood: { by: 'ip', limit: '1000000/h' } },
      edge: 'flood',
      refusal: ({ reason }) => void reasons.push(reason),
    };
    const app = await start(platform, options, { configure: (nest) => nest.enableCors() });
    await flood(app);
    const send = () =>
      app.http
        .post('/reports')
        .set({ origin: 'https://shop.example', 'x-forwarded-for': '203.0.113.9' })
        .type('json')
        .send('{ not JSON');
    const answers = await atOnce(20, send);

    for (const { status, headers, body } of answers) {
      expect(status).toBe(503);
      expect(headers).toMatchObject({
        'cache-control': 'no-store',
        'access-control-allow-origin': '*',
      });
      expect(headers['retry-after']).toMatch(/^[1-5]$/);
      expect(body.message).toBe(
        `The server is overloaded. Try again in ${headers['retry-after']} s.`,
      );
    }
    expect(new Set(answers.map(({ headers }) => headers['retry-after'])).size).toBeGreaterThan(1);
    expect(new Set(reasons)).toEqual(new Set(['overload']));
    expect((await app.limiter.peek('flood', { ip: '203.0.113.9' })).remaining).toBe(1_000_000);
  });

  it('never starts a request whose client has gone', async () => {
    const app = await start(platform, { overload: { maxWait: '10s' } });
    const agent = new Agent({ keepAlive: true });
    afterTest(() => agent.destroy());
    const burst = atOnce(150, () => call(`${app.url}/work`, { agent }));
    await until(() => app.stats.overload().queued > 50);
    const socket = connect(app.port, '127.0.0.1');
    socket.write('POST /reports HTTP/1.1\r\nHost: app\r\nContent-Length: 0\r\n\r\n');
    await until(() => app.stats.overload().waitMs.low > 0);
    await once(socket.destroy(), 'close');
    await burst;
    await until(() => app.stats.overload().queued === 0);
    expect(ran.map(({ name }) => name)).not.toContain('report');
  });

  it('serves all of a burst, each request in its own async context', async () => {
    const { app, url } = await start(platform);
    const server = app.getHttpServer();
    const emit = server.emit.bind(server);
    server.emit = (event, ...args) =>
      event === 'request'
        ? storage.run(args[0].headers['x-name'], emit, event, ...args)
        : emit(event, ...args);
    const answers = await atOnce(150, (name) =>
      call(`${url}/work`, { headers: { 'x-name': name } }),
    );
    expect(answers).toEqual(Array(150).fill(200));
    expect(ran.map(({ stored }) => stored)).toEqual(ran.map(({ name }) => name));
  });

  it('limits the requests in flight when a pool is saturated and the CPU is idle', async () => {
    const { url, stats } = await start(platform);
    const calls = [];
    const begun = performance.now();
    async function sendUntil(condition) {
      while (!condition(stats.overload()) && calls.length < 3000) {
        while (calls.length < (performance.now() - begun) * 0.12) calls.push(call(`${url}/query`));
        await sleep(5);
      }
    }
    // On a busy machine, some may be shed for want of CPU before there is a limit.
    await sendUntil(({ inFlightLimit }) => inFlightLimit > 0);
    const shedBefore = stats.overload().shed.normal;
    await sendUntil(({ shed }) => shed.normal > shedBefore);
    expect(stats.overload().inFlightLimit).toBeGreaterThan(0);
    expect(stats.overload().shed.normal).toBeGreaterThan(shedBefore);
    expect(new Set(await Promise.all(calls))).toEqual(new Set([200, 503]));
  }, 90_000);
});

it('gives a made-up key no priority and no share, and does not look each one up', async () => {
  const verify = jest.fn(async () => undefined);
  const app = await start('fastify', {
    overload: { tiers: { pro: 'high' } },
    identify: { apiKey: { verify } },
  });
  const shed = collect(app.events.shed$);
  const begun = performance.now();
  const stop = await flood(app, '/work', () => ({ headers: { 'x-api-key': randomUUID() } }));
  await until(() => shed.length > 300, 20_000);
  const { length: sent } = await stop();
  expect(new Set(shed.map(({ priority, caller }) => `${priority} ${caller.id}`))).toEqual(
    new Set(['normal i:127.0.0.1']),
  );
  expect(sent).toBeGreaterThan(300);
  expect(verify.mock.calls.length).toBeLessThan(34 + (23 * (performance.now() - begun)) / 1000);
});

it('asks the priority function, then the tier, and outlives their failures', async () => {
  const priority = ({ headers }) => {
    if (headers['x-priority'] === 'throw') throw new Error('no database');
    return headers['x-late'] ? Promise.resolve(headers['x-priority']) : headers['x-priority'];
  };
  const tier = ({ ip }) => (ip === '203.0.113.9' ? 'free' : undefined);
  const app = await start('express', {
    overload: { priority, tiers: { free: 'low' } },
    identify: { tier },
  });
  await flood(app);
  const ask = async (headers) =>
    (await app.http.get('/work').set({ 'x-forwarded-for': '203.0.113.9', ...headers })).status;
  const cases = [
    [{}, 503],
    [{ 'x-priority': ' High' }, 200],
    [{ 'x-priority': 'critical', 'x-late': '1' }, 200],
    [{ 'x-priority': 'throw' }, 503],
    [{ 'x-priority': 'urgent' }, 503],
  ];
  expect(await inTurn(cases.length, (index) => ask(cases[index][0]))).toEqual(
    cases.map(([, status]) => status),
  );
  expect(app.logs).toContainEqual(expect.stringMatching(/overload.priority failed.*no database/));
});

it('in shadow mode, serves everything and reports what it would shed', async () => {
  const registry = new Registry();
  const imports = [RateLimitPrometheusModule.forRoot({ registry })];
  const app = await start('express', { overload: { mode: 'shadow' } }, { imports });
  const shed = collect(app.events.shed$);
  const stop = await flood(app);
  expect(await registry.metrics()).toMatch(/^sluice_overload_queued [1-9]/m);
  expect(new Set(await stop())).toEqual(new Set([200]));
  await until(() => shed.length === app.stats.overload().shed.normal);
  expect(shed[0].shadow).toBe(true);
  expect(await registry.metrics()).toContain(
    `sluice_overload_shed_total{priority="normal",mode="shadow"} ${shed.length}`,
  );
});
