// Reports on 100,000 customers while decisions go on, and prints what that took as JSON.
const { randomUUID } = require('node:crypto');
const { createLimiter } = require('../../dist/cjs/core');

const [COUNT, DAYS, DAY] = [100_000, 3, 86_400_000];
const heap = () => (globalThis.gc(), process.memoryUsage().heapUsed);

async function main() {
  let now = Date.UTC(2030, 0, 15);
  const api = { by: 'org', limit: '1000/calendar-month', keepUsage: true };
  const policies = { api, live: { limit: '1M/s' } };
  const options = { redis: process.argv[2], timeout: '20s', clock: () => now, policies };
  const limiter = await createLimiter(options, { logger: { info() {}, warn: console.warn } });
  const orgs = Array.from({ length: COUNT }, () => randomUUID());
  for (let day = 0; day < DAYS; day++, now += DAY)
    for (let first = 0; first < COUNT; first += 200)
      await Promise.all(
        orgs.slice(first, first + 200).map((org) => limiter.consume('api', { org })),
      );

  const result = { used: 0, heapGrowth: 0, mostRowsPerDecision: 0 };
  let isDone = false;
  const live = (async () => {
    while (!isDone) {
      const before = result.used;
      await limiter.consume('live', 'a');
      result.mostRowsPerDecision = Math.max(result.mostRowsPerDecision, result.used - before);
    }
  })();
  const before = heap();
  for await (const { used } of limiter.usageReport('api'))
    if ((result.used += used) % COUNT === 0)
      result.heapGrowth = Math.max(result.heapGrowth, heap() - before);
  isDone = true;
  await live;
  console.log(JSON.stringify(result));
  await limiter.close();
}

main();
