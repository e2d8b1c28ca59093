import { inTurn, testClock } from '../support/app';
import { until } from '../support/redis.cjs';
import { behindRelay, usedInRedis } from './servers';

const [MINUTE, HOUR] = [60_000, 3_600_000];
const LENGTHS = ['1m', '10m', '1h', '2h', '3h'];

async function withPolicy(policy) {
  const api = { limit: ['1/s', '100/calendar-month'], block: LENGTHS, ...policy };
  const site = await behindRelay({ policies: { api }, clock: testClock(), timeout: '5s' });
  const offend = async (limiter = site.limiter) => {
    const [first, second] = await inTurn(2, () => limiter.consume('api', 'a'));
    expect(first.allowed).toBe(true);
    return second.retryAfterMs;
  };
  const serveBlock = async (limiter) => {
    const wait = await offend(limiter);
    site.clock.advance(wait);
    return wait;
  };
  /** A peek goes after the writes that are pending. */
  const writeBack = () => site.comeBack().then(() => usedInRedis(site.limiter, 'api', 'a'));
  return { ...site, offend, serveBlock, writeBack };
}

it('grows a block through an outage, and writes each step back', async () => {
  const { serveBlock, goDown, writeBack, onlooker } = await withPolicy();
  await serveBlock();
  await goDown();
  expect([await serveBlock(), await serveBlock()]).toEqual([10 * MINUTE, HOUR]);
  await writeBack();
  expect(await serveBlock(onlooker)).toBe(2 * HOUR);
});

it('counts as one step the blocks that overlap', async () => {
  const { offend, goDown, writeBack, onlooker, clock } = await withPolicy();
  await goDown();
  await offend(onlooker);
  clock.advance(5000);
  await offend();
  await writeBack();
  expect((await onlooker.peek('api', 'a')).retryAfterMs).toBe(MINUTE);
  clock.advance(MINUTE);
  expect(await offend(onlooker)).toBe(10 * MINUTE);
});

it('writes back no step for a block that a refund has lifted', async () => {
  const { limiter, serveBlock, goDown, writeBack, onlooker } = await withPolicy();
  await goDown();
  await serveBlock();
  const [decision] = await inTurn(2, () => limiter.consume('api', 'a'));
  await limiter.settle(decision, 0);
  await writeBack();
  expect(await serveBlock(onlooker)).toBe(10 * MINUTE);
});

it.each([
  ['before', '1m'],
  ['before', LENGTHS],
  ['during', '1m'],
  ['during', LENGTHS],
])('leaves no block of a trial %s an outage, under %j', async (when, block) => {
  let mode = 'shadow';
  const site = await withPolicy({ block, plan: () => ({ limit: '1/s', mode }) });
  const { limiter, offend, goDown, writeBack, onlooker, clock } = site;
  const waits = [];
  site.events.refused$.subscribe(({ retryAfterMs }) => waits.push(retryAfterMs));
  if (when === 'before') await offend();
  await goDown();
  if (when === 'during') await offend();
  clock.advance(1000);
  await limiter.consume('api', 'a');
  await until(() => waits.length === 2);
  expect(waits).toEqual([MINUTE, MINUTE - 1000]);

  mode = 'enforce';
  await limiter.refresh('a');
  expect(await limiter.peek('api', 'a')).toMatchObject({ allowed: true, degraded: true });
  await writeBack();
  expect(await offend(onlooker)).toBe(MINUTE);
});

it('writes back to the kept limits alone what came before a short reset', async () => {
  const { offend, goDown, writeBack, onlooker, clock } = await withPolicy();
  await goDown();
  await offend();
  clock.advance(1);
  await onlooker.reset('api', 'a', { only: 'short' });
  await writeBack();
  expect(await onlooker.usage('a')).toMatchObject([{ used: 0 }, { used: 1 }]);
  expect(await offend(onlooker)).toBe(MINUTE);
});
