// The app under test, built from dist/, and a second site that an operator might have open.
import 'reflect-metadata';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { RateLimitAdminModule } from '../../dist/esm/admin/index.js';
import * as sluice from '../../dist/esm/index.js';

export const COOKIE = { name: 'operator', value: 'yes' };
export const API_KEY = 'sk_live_4f9c2b7e1d8a6035';
export const HTML_NAME = '<img src=x onerror=alert(1)>';

const POLICIES = {
  api: {
    by: ['apiKey', 'user', 'ip'],
    limit: ['20/s', '120/m'],
    tiers: { pro: ['100/s', '1000/m'], enterprise: 'unlimited' },
  },
  login: { by: 'ip', limit: '5/15m' },
  search: { by: 'user', limit: '40/m' },
};

function isOperator(request) {
  return request.headers.cookie === `${COOKIE.name}=${COOKIE.value}`;
}

/** Its CORS lets every site in with the operator's cookie, which is the worst case. */
export async function startApp(redis) {
  // The clock starts in the past, so that five minutes of traffic take seconds to make.
  let time = Math.floor(Date.now() / 5000) * 5000 - 300_000;
  const clock = Object.assign(() => time, { advance: (ms) => (time += ms) });
  const verify = (key) => key === API_KEY || { id: key.split('.')[0], tier: 'pro' };
  const guard = { canActivate: (context) => isOperator(context.switchToHttp().getRequest()) };
  class AppModule {}
  Module({
    imports: [
      sluice.RateLimitModule.forRoot({
        redis,
        clock,
        timeout: '5s',
        policies: POLICIES,
        identify: { apiKey: { verify } },
      }),
      RateLimitAdminModule.forRoot({ guard }),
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

export async function startOtherSite() {
  const server = createServer((_request, response) =>
    response.setHeader('Content-Type', 'text/html').end('<!doctype html><title>Other</title>'),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close() };
}
