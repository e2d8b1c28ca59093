import { once } from 'node:events';
import { get } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { TerminusModule } from '@nestjs/terminus';
import { Queue, Worker } from 'bullmq';
import { Redis } from 'ioredis';
import initSqlJs from 'sql.js';
import {
  inTurn,
  passed,
  PLATFORMS,
  startApp,
  startLimiter,
  statuses,
  storeOptions,
  STORES,
  testClock,
} from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startRedis, until } from '../support/redis.cjs';
import { examplesIn, runExample } from './examples';

const recipe = (name, page = 'docs/recipes.md') =>
  runExample(examplesIn(page).find((example) => example.includes(name)));

describe.each(STORES)('the recipes on the %s store', (store) => {
  it('read a plan from a database', async () => {
    const db = new (await initSqlJs()).Database();
    afterTest(() => db.close());
    db.run(`CREATE TABLE subscriptions (org, calls, started_at, pays_overage);
      INSERT INTO subscriptions VALUES ('acme', 3, '2029-05-20 08:00:00', 0)`);
    globalThis.subscriptions = {
      async of(org) {
        const row = db.exec('SELECT * FROM subscriptions WHERE org = ?', [org])[0]?.values[0];
        return row && { calls: row[1], startedAt: row[2], paysOverage: row[3] === 1 };
      },
    };
    afterTest(() => delete globalThis.subscriptions);
    const { api } = recipe('subscriptions', 'docs/plans.md').limits.policies;
    const { limiter } = await startLimiter({
      ...storeOptions(store),
      clock: testClock(),
      policies: { api },
    });
    const consume = (org) => limiter.consume('api', { org });
    expect(passed(await inTurn(5, () => consume('acme')))).toBe(3);
    expect((await consume('other')).quota).toBe(100);

    db.run('UPDATE subscriptions SET pays_overage = 1');
    await limiter.refresh({ org: 'acme' });
    expect((await consume('acme')).limits).toMatchObject([
      { used: 4, retryAfterMs: 0, resetAt: Date.parse('2030-01-20T08:00Z') },
    ]);
  });

  it('settle a stream that ends, and one whose client leaves', async () => {
    let made = 0;
    let length = 3;
    globalThis.model = {
      async *stream() {
        for (let index = 0; index < length; index++) yield await sleep(5, `${++made} `);
      },
    };
    afterTest(() => delete globalThis.model);
    const { url, http, limiter, logs } = await startApp(
      { store, controllers: [recipe('StreamController').StreamController] },
      { policies: { tokens: { by: 'global', limit: '5000/h' } } },
    );
    const isSettled = async () => (await limiter.peek('tokens', {})).remaining === 5000 - made;
    await http.get('/stream').expect(200);
    await until(isSettled);
    expect(made).toBe(3);

    length = 999;
    const [response] = await once(get(`${url}/stream`), 'response');
    response.destroy();
    await until(isSettled);
    expect(made).toBeLessThan(999);
    expect(logs.filter((line) => line.startsWith('error'))).toEqual([]);
  });
});

it.each(PLATFORMS)('the health route answers a flooding address on %s', async (platform) => {
  const { limits, HealthController } = recipe('HealthController', 'docs/production.md');
  const { http, limiter } = await startApp(
    { platform, imports: [TerminusModule], controllers: [HealthController] },
    { ...limits, clock: testClock() },
  );
  await limiter.consume('flood', { ip: '127.0.0.1' }, { cost: 299 });
  expect(await statuses(2, () => http.get('/health'))).toEqual([200, 200]);
  await http.get('/health?from=probe').expect(200);
  expect(await statuses(2, () => http.get('/healthy'))).toEqual([404, 429]);
  await http.get('/health').expect(200, /"rateLimit":{"status":"up"/);
});

it('have a BullMQ worker wait its turn, and put a job back for a long pause', async () => {
  const { url } = await forThisTest(startRedis());
  const policies = { vendor: { by: 'global', limit: '2/200ms' } };
  const { limiter } = await startLimiter({ redis: url, timeout: '5s', policies });
  const connection = new Redis(url, { maxRetriesPerRequest: null });
  const queue = new Queue('mail', { connection });
  const sentAt = [];
  const send = async ({ name }) => {
    sentAt.push(Date.now());
    return new Response(
      '',
      name === 'late' ? { status: 429, headers: { 'retry-after': '60' } } : {},
    );
  };
  const worker = new Worker('mail', recipe('DelayedError').inTurn(limiter, send), {
    connection,
    concurrency: 5,
  });
  try {
    const start = Date.now();
    await inTurn(5, () => queue.add('early', {}));
    await until(async () => (await queue.getCompletedCount()) === 5);
    expect(sentAt[4] - start).toBeGreaterThanOrEqual(400);

    await queue.add('late', {});
    await until(async () => (await queue.getDelayedCount()) === 1);
    expect(await queue.getDelayed()).toMatchObject([{ name: 'late', attemptsMade: 0 }]);
    expect(sentAt).toHaveLength(6);
  } finally {
    await worker.close();
    await queue.close();
    connection.disconnect();
  }
});
