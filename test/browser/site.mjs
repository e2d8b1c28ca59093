// The app under test, built from dist/, and a second site that an operator might have open.
import 'reflect-metadata';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimitAdminModule } from '../../dist/esm/admin/index.js';
import * as sluice from '../../dist/esm/index.js';
import { startProxy } from '../proxies/servers.cjs';

export const COOKIE = { name: 'operator', value: 'on-call' };
export const API_KEY = 'sk_live_4f9c2b7e1d8a6035';
export const HTML_NAME = '<img src=x onerror=alert(1)>';

/** What the app's database says of each organisation. */
export const PLANS = { acme: '50000/calendar-month' };
export const TIERS = { acme: 'pro' };

const POLICIES = {
  api: {
    by: ['apiKey', 'user', 'ip'],
    limit: ['20/s', '120/m'],
    tiers: { pro: ['100/s', '1000/m'], enterprise: 'unlimited' },
  },
  login: { by: 'ip', limit: '5/15m' },
  search: { by: 'user', limit: '40/m' },
  exports: { by: 'user', limit: '3/90m' },
  monthly: {
    by: 'org',
    limit: '100/calendar-month',
    plan: async ({ org }) => PLANS[org],
    keepUsage: true,
  },
  vendor: { by: 'global', limit: '50/s' },
  flood: { by: 'ip', limit: '6000/m' },
};

function isOperator(request) {
  return request.headers.cookie === `${COOKIE.name}=${COOKIE.value}`;
}

/** One route that is limited, one that is skipped on purpose, and one that was forgotten. */
class ShopController {
  search() {}
  health() {}
  invoices() {}
}
const marks = {
  search: [sluice.RateLimit('search')],
  health: [sluice.SkipRateLimit()],
  invoices: [],
};
for (const [name, decorators] of Object.entries(marks)) {
  const { prototype } = ShopController;
  const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
  Reflect.decorate([Get(name), ...decorators], prototype, name, descriptor);
}
Controller()(ShopController);

/** Its CORS lets every site in with the operator's cookie, which is the worst case. */
export async function startApp(redis) {
  // The clock starts in the past, so that five minutes of traffic take seconds to make.
  let time = Math.floor(Date.now() / 5000) * 5000 - 300_000;
  const clock = Object.assign(() => time, { advance: (ms) => (time += ms) });
  const verify = (key) =>
    key === API_KEY ||
    (key.endsWith('.key') && { id: key.split('.')[0], org: 'acme', tier: TIERS.acme });
  const guard = { canActivate: (context) => isOperator(context.switchToHttp().getRequest()) };
  class AppModule {}
  Module({
    controllers: [ShopController],
    imports: [
      sluice.RateLimitModule.forRoot({
        redis,
        clock,
        timeout: '5s',
        policies: POLICIES,
        edge: 'flood',
        // A busy machine must not make it shed the test's own requests.
        overload: { mode: 'shadow' },
        identify: { apiKey: { verify } },
      }),
      RateLimitAdminModule.forRoot({
        guard,
        author: ({ headers }) => headers.cookie.split('=')[1],
      }),
    ],
  })(AppModule);
  const app = await NestFactory.create(AppModule, {
    logger: ['error'],
    forceCloseConnections: true,
  });
  app.setGlobalPrefix('v1');
  app.enableCors({ origin: true, credentials: true });
  app.use('/is-operator', (request, response) => response.json(isOperator(request)));
  await app.listen(0, '127.0.0.1');
  const origin = await app.getUrl();
  return {
    origin,
    pageUrl: `${origin}/v1/rate-limits`,
    clock,
    limiter: app.get(sluice.RateLimiter),
    policies: app.get(sluice.RateLimitPolicies),
    stats: app.get(sluice.RateLimitStats),
    close: () => app.close(),
  };
}

/** nginx, which serves the app under a path that the app knows nothing of. */
export async function startPrefixProxy(app) {
  const location = `location /ops/tools/ { proxy_pass ${app.origin}/; proxy_set_header Host $http_host; }`;
  const edit = (config) => {
    const [head] = /^.*scgi_temp_path scgi;/s.exec(config);
    const [listen] = /listen 127[^;]+;/.exec(config);
    return `${head} server { ${listen} ${location} } }`;
  };
  const { port, stop } = await startProxy('nginx', { edit });
  return { pageUrl: `http://127.0.0.1:${port}/ops/tools/v1/rate-limits`, stop };
}

export async function startOtherSite() {
  const server = createServer((_request, response) =>
    response.setHeader('Content-Type', 'text/html').end('<!doctype html><title>Other</title>'),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close() };
}
