import { setTimeout as sleep } from 'node:timers/promises';
import { inTurn, startLimiter, storeOptions } from '../support/app';
import { startReleased } from '../support/processes';
import { until } from '../support/redis.cjs';
import { releasedBuild } from '../support/released.cjs';

beforeAll(() => releasedBuild(), 120_000);

const HOUR = 3_600_000;

/** `changes` are the options that the new release has in place of the last one's. */
async function startBoth(api, changes) {
  const options = { ...storeOptions('redis'), policies: { api } };
  const { ask } = await startReleased(options);
  const present = await startLimiter({ ...options, policies: { api: { ...api, ...changes } } });
  const old = (method, ...args) => ask('limiter', method, 'api', 'a', ...args);
  return { ...present, ask, old, consume: () => present.limiter.consume('api', 'a') };
}

it('has the last release obey a growing block, keep its count, and clear it by a reset', async () => {
  const { old, consume } = await startBoth(
    { limit: '2/h', block: '1m' },
    {
      limit: '2/500ms',
      block: ['1s', '2h'],
    },
  );
  const refusal = () => until(async () => (await consume()).retryAfterMs);
  expect(await refusal()).toBe(1000);
  await sleep(1100);
  expect((await old('consume')).allowed).toBe(true);
  await sleep(600);
  expect(await refusal()).toBe(2 * HOUR);
  expect((await old('consume')).retryAfterMs).toBeGreaterThan(HOUR);
  await old('reset');
  await until(async () => (await consume()).allowed);
  expect(await refusal()).toBe(1000);
});

it("has the last release pass over a trial's block", async () => {
  const trial = { limit: '1/h', mode: 'shadow' };
  const { old, consume } = await startBoth({ limit: '5/h', block: '1h' }, trial);
  await inTurn(3, consume);
  expect(await old('consume')).toMatchObject({ allowed: true, remaining: 3 });
});

it('shares a short reset with the last release', async () => {
  const { old, limiter } = await startBoth({ limit: ['2/h', '9/y'], block: '1h' });
  await inTurn(3, () => old('consume'));
  await limiter.reset('api', 'a', { only: 'short' });
  await until(async () => (await old('consume')).allowed);
  expect(await limiter.usage('a')).toMatchObject([{ used: 1 }, { used: 3 }]);
});

it('has the last release keep its policy while a live block is a list, and never erase that', async () => {
  const { ask, old, policies } = await startBoth({ limit: '9/h' });
  const changes = async () => (await ask('policies', 'list'))[0].changes;
  await policies.set('api', { limit: '1/m', block: '2h' });
  await until(async () => (await changes()).block);
  await policies.set('api', { block: ['3h', '4h'] });
  await expect(ask('policies', 'set', 'api', { cost: 2 })).rejects.toThrow(/block/);
  expect(await changes()).toEqual({ limit: '1/m', block: '2h' });
  expect((await inTurn(2, () => old('consume')))[1].retryAfterMs).toBe(2 * HOUR);
  expect((await policies.list())[0].changes).toEqual({ limit: '1/m', block: ['3h', '4h'] });

  await policies.set('api', { block: '5h' });
  await until(async () => (await changes()).block === '5h');
});
