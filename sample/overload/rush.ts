import { Agent, get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import type { INestApplication } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CAPACITY, ShopModule } from './shop.module.js';

const PATIENCE_MS = 1000;

/** Together they send three times what the shop can serve. */
const VISITORS = [
  { name: 'pro', perSecond: CAPACITY / 4, path: '/products', key: 'pro-key' },
  { name: 'free', perSecond: 5, path: '/products', key: 'free-key' },
  { name: 'health check', perSecond: 5, path: '/health', key: '' },
  { name: 'scraper', perSecond: CAPACITY * 2.7, path: '/products', key: '' },
];

export type Outcomes = Record<'served' | 'shed' | 'gave up', number>;

function call(url: string, key: string, agent: Agent): Promise<keyof Outcomes> {
  const options = {
    agent,
    headers: { 'x-api-key': key },
    signal: AbortSignal.timeout(PATIENCE_MS),
  };
  return new Promise((resolve) => {
    get(url, options, (answer) =>
      resolve(answer.resume().statusCode === 503 ? 'shed' : 'served'),
    ).on('error', () => resolve('gave up'));
  });
}

/** Starts the shop on a free port. */
export async function openShop(isProtected: boolean): Promise<INestApplication> {
  const app = await NestFactory.create(ShopModule.with(isProtected), {
    logger: ['warn', 'error'],
    forceCloseConnections: true,
  });
  await app.listen(0, '127.0.0.1');
  return app;
}

/** Overloads a shop, and gives what became of each visitor's requests. */
export async function rush(url: string, seconds: number): Promise<Record<string, Outcomes>> {
  const agent = new Agent({ keepAlive: true });
  const begun = performance.now();

  const visits = VISITORS.map(async ({ name, perSecond, path, key }) => {
    const outcomes = { served: 0, shed: 0, 'gave up': 0 };
    const calls: Promise<number>[] = [];
    for (let sent = 0; sent < perSecond * seconds; sent++) {
      const earlyMs = begun + (sent * 1000) / perSecond - performance.now();
      if (earlyMs > 0) await sleep(earlyMs);
      calls.push(call(url + path, key, agent).then((outcome) => outcomes[outcome]++));
    }
    await Promise.all(calls);
    return [name, outcomes] as const;
  });
  const rows = await Promise.all(visits);
  agent.destroy();
  return Object.fromEntries(rows);
}
