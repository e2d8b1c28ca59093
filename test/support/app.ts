import { randomUUID } from 'node:crypto';
import nestPackage from '@nestjs/core/package.json';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { Redis } from 'ioredis';
import {
  RateLimiter,
  RateLimitEvents,
  RateLimitModule,
  RateLimitPolicies,
  RateLimitStats,
} from 'nestjs-sluice';
import supertest from 'supertest';
import { afterTest } from './cleanup';

export const NEST = parseInt(nestPackage.version);
/** NodeAdapter came with Nest 12. */
export const PLATFORMS = ['express', 'fastify', ...(NEST >= 12 ? ['node'] : [])];
export const STORES = ['memory', 'redis'];
export const SETUPS = PLATFORMS.flatMap((platform) => STORES.map((store) => ({ platform, store })));

/** The start of a minute, an hour and a day. */
export const START = Date.UTC(2030, 0, 15);

export function testClock(start = START) {
  let time = start;
  return Object.assign(() => time, {
    advance: (ms) => (time += ms),
    set: (to) => (time = typeof to === 'string' ? Date.parse(to) : to),
  });
}

/** Options for a store. Instances that are given the same ones share their counters. */
export function storeOptions(store) {
  if (store === 'memory') return {};
  // A busy test machine must not look like an outage.
  return {
    redis: process.env.TEST_REDIS_URL,
    prefix: `t${randomUUID().slice(0, 8)}`,
    timeout: '5s',
  };
}

export function sharedRedis() {
  const client = new Redis(process.env.TEST_REDIS_URL);
  afterTest(() => client.disconnect());
  return client;
}

/** Our own log lines, and everyone's errors, as `level: message`. */
export function captureLogs() {
  const lines = [];
  const at =
    (level) =>
    (message, ...rest) => {
      if (level === 'error' || rest.at(-1) === 'RateLimit') lines.push(`${level}: ${message}`);
    };
  return {
    lines,
    logger: { log: at('log'), warn: at('warn'), error: at('error'), fatal: at('error') },
  };
}

export function servicesOf(app) {
  return {
    limiter: app.get(RateLimiter),
    policies: app.get(RateLimitPolicies),
    events: app.get(RateLimitEvents),
    stats: app.get(RateLimitStats),
  };
}

/** `override` gets the builder of the testing module. */
export async function compile(options, { imports = [], override, ...metadata } = {}) {
  const { lines, logger } = captureLogs();
  const builder = Test.createTestingModule({
    ...metadata,
    imports: [RateLimitModule.forRoot(options), ...imports],
  });
  override?.(builder);
  return { module: await builder.setLogger(logger).compile(), logs: lines };
}

/** The module without an HTTP server. It is closed when the test ends. */
export async function startLimiter(options, metadata) {
  const { module, logs } = await compile(options, metadata);
  await module.init();
  afterTest(() => module.close());
  return { module, logs, ...servicesOf(module) };
}

const ADAPTERS = {
  express: () => new ExpressAdapter(),
  fastify: (options) => new FastifyAdapter({ forceCloseConnections: true, ...options }),
  node: (options) => new (jest.requireActual('@nestjs/platform-node').NodeAdapter)(options),
};

/** A listening app. `configure` runs where main.ts would. It is closed when the test ends. */
export async function startApp(
  { platform = 'express', store = 'memory', adapterOptions, configure, ...metadata },
  options = {},
) {
  const { module, logs } = await compile({ ...storeOptions(store), ...options }, metadata);
  const adapter = ADAPTERS[platform](adapterOptions);
  // NestFactory does this, and Nest 10's testing module does not.
  if (NEST === 10) await adapter.init();
  const app = module.createNestApplication(adapter, { forceCloseConnections: true });
  await configure?.(app);
  await app.listen(0, '127.0.0.1');
  afterTest(() => app.close());
  const { port } = app.getHttpServer().address();
  const url = `http://127.0.0.1:${port}`;
  return { app, url, port, logs, http: supertest(url), ...servicesOf(app) };
}

/** The results of `count` calls, one after another. */
export async function inTurn(count, call) {
  const results = [];
  for (let index = 0; index < count; index++) results.push(await call(index));
  return results;
}

export function atOnce(count, call) {
  return Promise.all(Array.from({ length: count }, (_, index) => call(index)));
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

export async function statuses(count, call) {
  return (await inTurn(count, call)).map(({ status }) => status);
}

/** How many of some responses or decisions went through. */
export function passed(results) {
  return results.filter((result) => result.allowed ?? result.status < 400).length;
}

/** A promise and the function that resolves it. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}
