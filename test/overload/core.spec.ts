import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createHttp2Server } from 'node:http2';
import { createLimiter } from 'nestjs-sluice/core';
import { atOnce, gate } from '../support/app';
import { afterTest } from '../support/cleanup';
import { connectHttp2 } from '../support/connections';
import { until } from '../support/redis.cjs';
import { block, call, flood } from './flood';

async function serve(handler, create: never = createServer as never) {
  const limiter = await createLimiter(
    { overload: { priority: ({ url }) => (url === '/report' ? 'low' : undefined) } },
    { logger: { info() {}, warn() {} } },
  );
  const limit = limiter.middleware();
  const server = create((request, response) =>
    limit(request, response, () => limit(request, response, () => handler(request, response))),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  afterTest(() => (server.close().closeAllConnections?.(), limiter.close()));
  return { server, stats: limiter.stats, url: `http://127.0.0.1:${server.address().port}` };
}

it('sheds by priority on node:http, and counts a request once', async () => {
  const inFlight = new Set();
  const app = await serve((_request, response) => {
    inFlight.add(app.stats.overload().inFlight);
    block();
    response.end();
  });
  expect(await call(`${app.url}/work`)).toBe(200);
  expect(inFlight).toEqual(new Set([1]));
  await flood(app);
  const answer = await fetch(`${app.url}/report`);
  expect(answer.headers.get('retry-after')).toMatch(/^[1-5]$/);
  expect(await answer.json()).toMatchObject({ statusCode: 503, error: 'Service Unavailable' });
});

it('counts as in flight the work for a client that has gone, and no stream or upload', async () => {
  const { open, opened } = gate();
  const seen = [];
  const { url, stats } = await serve((request, response) => {
    seen.push(request);
    if (request.url === '/stream') response.write('data');
    void opened.then(() => response.end());
  });
  const leaving = new AbortController();
  const { signal } = leaving;
  const calls = Promise.allSettled([
    call(`${url}/stream`),
    call(`${url}/upload`, { method: 'POST', headers: { 'content-length': 100 }, body: 'a part' }),
    call(`${url}/work`, { signal }),
  ]);
  await until(() => seen.length === 3);
  leaving.abort();
  await until(() => seen.some(({ socket }) => socket.destroyed) && stats.overload().inFlight === 1);
  await call(`${url}/stream`, { signal: AbortSignal.timeout(100) }).catch(() => undefined);
  expect(stats.overload().inFlight).toBeGreaterThan(0);
  open();
  await calls;
  await until(() => stats.overload().inFlight === 0, 5000);
});

it('queues and follows the streams of an HTTP/2 connection', async () => {
  const queued = [];
  const app = await serve((_request, response) => {
    queued.push(app.stats.overload().queued);
    block();
    setTimeout(() => response.end(), 60);
  }, createHttp2Server as never);
  const session = connectHttp2(app.server);
  const answers = await atOnce(30, () => once(session.request().resume(), 'response'));
  expect(answers.map(([headers]) => headers[':status'])).toEqual(Array(30).fill(200));
  expect(Math.max(...queued)).toBeGreaterThan(0);
  await until(() => app.stats.overload().inFlight === 0, 5000);
});
