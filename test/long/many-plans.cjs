// Prints the bytes of heap that an organisation with a plan of its own takes, among 300,000.
const { randomUUID } = require('node:crypto');
const { createLimiter } = require('../../dist/cjs/core');

const COUNT = 300_000;
const heap = () => (globalThis.gc(), process.memoryUsage().heapUsed);

async function main() {
  let plans = 0;
  const plan = async () => ({
    quota: 10_000 + ++plans,
    window: 'calendar-month',
    anchor: new Date(Date.UTC(2020, 0) + plans * 60_000),
  });
  const options = {
    redis: process.argv[2],
    timeout: '20s',
    policies: { api: { by: 'org', limit: '1/m', plan } },
  };
  const limiter = await createLimiter(options, { logger: { info() {}, warn: console.warn } });
  const consume = () => limiter.consume('api', { org: randomUUID() });
  const before = heap();
  while (plans < COUNT) await Promise.all(Array.from({ length: 100 }, consume));
  console.log((heap() - before) / COUNT);
  await limiter.close();
}

main();
