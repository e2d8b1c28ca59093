import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { textOf } from '../docs/examples';
import { onOwnRedis } from '../redis/servers';
import { atOnce, testClock } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startCluster, startRedis } from '../support/redis.cjs';

it.each([
  ['one server', startRedis],
  ['Cluster', startCluster],
])(
  'a report over 100,000 customers on %s keeps no rows, and lets decisions in',
  async (_name, start) => {
    const setUp = await forThisTest(start());
    const args = [
      '--expose-gc',
      join(__dirname, 'many-customers.cjs'),
      (setUp.masters?.[0] ?? setUp).url,
    ];
    const { stdout } = await promisify(execFile)(process.execPath, args);
    const { used, heapGrowth, mostRowsPerDecision } = JSON.parse(stdout);
    expect(used).toBe(300_000);
    expect(heapGrowth).toBeLessThan(5e6);
    expect(mostRowsPerDecision).toBeLessThan(used / 20);
  },
);

it.each([
  [1, 5000, /once takes ([\d.]+) kB/],
  [365, 300, /every day takes ([\d.]+) kB/],
])(
  'a customer with %i days of usage takes the memory that the docs give',
  async (days, count, figure) => {
    const clock = testClock();
    const api = { by: 'org', limit: '1000/calendar-month', keepUsage: true };
    const { limiter, server } = await onOwnRedis({ policies: { api }, clock, timeout: '20s' });
    const bytes = async () => {
      await server.admin.script('FLUSH');
      return Number(/used_memory_dataset:(\d+)/.exec(await server.admin.info('memory'))[1]);
    };
    const orgs = Array.from({ length: count }, () => randomUUID());
    const before = await bytes();
    for (let day = 0; day < days; day++, clock.advance(86_400_000))
      await atOnce(count, (index) => limiter.consume('api', { org: orgs[index] }));
    const each = ((await bytes()) - before) / count;
    const documented = 1000 * figure.exec(textOf('docs/billing.md'))[1];
    expect(Math.abs(each / documented - 1)).toBeLessThan(0.2);
  },
);
