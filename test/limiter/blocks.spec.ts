import { inTurn, sharedRedis, startLimiter } from '../support/app';
import { storesAndCluster, withPolicy } from './with-policy';

const STORES = storesAndCluster();
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const GROWING = ['1m', '10m', '1h'];

/** `offend` uses up the quota of 1, and gives the wait that the refusal tells. */
async function withBlock(store, policy) {
  const started = await withPolicy(store, { limit: '1/s', block: GROWING, ...policy });
  const refusals = [];
  started.events.refused$.subscribe((event) => refusals.push(event));
  const offend = async () => {
    expect((await started.consume()).allowed).toBe(true);
    await new Promise(setImmediate);
    const count = refusals.length;
    const { allowed, retryAfterMs } = await started.consume();
    await new Promise(setImmediate);
    expect(refusals).toHaveLength(count + 1);
    if (!allowed) expect(refusals.at(-1).retryAfterMs).toBe(retryAfterMs);
    return refusals.at(-1).retryAfterMs;
  };
  const serveBlock = async () => {
    const wait = await offend();
    started.clock.advance(wait);
    return wait;
  };
  return { ...started, refusals, offend, serveBlock };
}

describe.each(STORES)('a block that grows, on %s', (store) => {
  it.each([
    ['a list', { block: GROWING }],
    ['typed text', { block: ' 1 Minute, 10 min ;1H' }],
    ['a plan', { block: '5s', plan: () => ({ limit: '1/s', block: GROWING }) }],
    ['a policy that keeps usage', { keepUsage: true }],
  ])('takes each length in turn and repeats the last, under %s', async (_name, policy) => {
    const { serveBlock } = await withBlock(store, policy);
    expect(await inTurn(4, serveBlock)).toEqual([MINUTE, 10 * MINUTE, HOUR, HOUR]);
  });

  it('can be set live, and changed back', async () => {
    const { policies, serveBlock } = await withBlock(store, { block: '5s' });
    await policies.set('api', { block: '1m, 10m, 1h' });
    expect(await inTurn(2, serveBlock)).toEqual([MINUTE, 10 * MINUTE]);
    await policies.restore('api');
    expect(await serveBlock()).toBe(5000);
  });

  it('is not extended by attempts, and starts over a day after its end', async () => {
    const { offend, serveBlock, consume, clock } = await withBlock(store);
    await offend();
    clock.advance(MINUTE - 1);
    expect((await consume()).retryAfterMs).toBe(1);
    clock.advance(DAY);
    expect(await serveBlock()).toBe(10 * MINUTE);
    clock.advance(DAY);
    expect(await serveBlock()).toBe(MINUTE);
  });

  it.each([{}, { only: 'short' }])('starts over after a reset with %j', async (options) => {
    const { offend, serveBlock, limiter } = await withBlock(store);
    await serveBlock();
    await offend();
    await limiter.reset('api', 'ann', options);
    expect(await offend()).toBe(MINUTE);
  });

  it('takes no step for a window that is still full from before the last block', async () => {
    const { offend, consume, clock } = await withBlock(store, { limit: '1/5m' });
    expect(await offend()).toBe(5 * MINUTE);
    for (const left of [4, 3, 2, 1]) {
      clock.advance(MINUTE);
      expect((await consume()).retryAfterMs).toBe(left * MINUTE);
    }
    clock.advance(MINUTE);
    expect(await offend()).toBe(10 * MINUTE);
  });

  it('does not count a block that a full refund lifts, or remember the earlier one longer', async () => {
    const { limiter, consume, serveBlock, clock } = await withBlock(store);
    const lifted = async () => {
      const decision = await consume();
      const { retryAfterMs } = await consume();
      await limiter.settle(decision, 0);
      return retryAfterMs;
    };
    expect(await inTurn(2, lifted)).toEqual([MINUTE, MINUTE]);
    expect(await serveBlock()).toBe(MINUTE);
    clock.advance(DAY - 1);
    expect(await inTurn(2, lifted)).toEqual([10 * MINUTE, 10 * MINUTE]);
    clock.advance(1);
    expect(await serveBlock()).toBe(MINUTE);
  });

  it('neither counts a pause nor is erased by one', async () => {
    const { limiter, offend, serveBlock, clock } = await withBlock(store);
    await limiter.pause('api', 'ann', '5m');
    clock.advance(5 * MINUTE);
    expect(await offend()).toBe(MINUTE);
    await limiter.pause('api', 'ann', '5m');
    clock.advance(5 * MINUTE);
    expect(await serveBlock()).toBe(10 * MINUTE);
  });
});

it('counts the blocks of all instances together', async () => {
  const { settings, serveBlock, clock } = await withBlock('redis');
  const { limiter: other } = await startLimiter(settings);
  await serveBlock();
  const [, { retryAfterMs }] = await inTurn(2, () => other.consume('api', 'ann'));
  expect(retryAfterMs).toBe(10 * MINUTE);
  clock.advance(retryAfterMs);
  expect(await serveBlock()).toBe(HOUR);
});

it.each(['1m', ['1m']])('stores no more for the single block %j than its end', async (block) => {
  const { offend, settings } = await withBlock('redis', { block });
  const redis = sharedRedis();
  await offend();
  const [key] = await redis.keys(`${settings.prefix}:1:api:*`);
  expect(await redis.strlen(key)).toBe(2 + 2 * 26);
  expect(await redis.pttl(key)).toBeLessThanOrEqual(MINUTE);
});

it.each([
  [[], /api\.block is \[\]: give from 1 to 10 lengths/],
  [Array(11).fill('1m'), /give from 1 to 10 lengths/],
  [['1m', 600], /api\.block\[1\] is 600: that could be seconds or milliseconds/],
  [['1m', Infinity], /api\.block\[1\] is Infinity: write a duration from 1 ms to 2 years/],
  [[0, '1m'], /api\.block\[0\] is 0: write a duration from 1 ms/],
  [['1m', null], /api\.block\[1\] is null: write a duration/],
  ['1m, soon', /api\.block is 'soon': write a duration/],
  [['1h', '1m'], /put the shortest length first/],
  ['1m 10m 1h', /put commas between the lengths/],
])('refuses the block %j', async (block, message) => {
  await expect(withPolicy('memory', { limit: '1/s', block })).rejects.toThrow(message);
});

it.each([
  ['1h 30m', 90 * MINUTE],
  ['1,500ms', 1500],
])('reads %j as one length', async (block, ms) => {
  const { serveBlock } = await withBlock('memory', { block });
  expect(await inTurn(2, serveBlock)).toEqual([ms, ms]);
});

describe.each(STORES)('a trial in shadow mode, on %s', (store) => {
  it.each([
    ['restored', (policies) => policies.restore('api')],
    ['enforced', (policies) => policies.set('api', { limit: '3/15m', mode: 'enforce' })],
  ])('leaves no block once the policy is %s', async (_name, end) => {
    const policy = { limit: '5/15m', block: '15m' };
    const { policies, consume, offend } = await withBlock(store, policy);
    await policies.set('api', { limit: '1/15m', mode: 'shadow' });
    expect(await offend()).toBe(15 * MINUTE);
    await end(policies);
    expect((await consume()).allowed).toBe(true);
  });

  it('reports the blocks that enforcing would give, and leaves no step', async () => {
    const { policies, consume, offend, serveBlock, refusals, clock } = await withBlock(store);
    await serveBlock();
    await policies.set('api', { mode: 'shadow' });
    expect(await serveBlock()).toBe(10 * MINUTE);
    expect(await offend()).toBe(HOUR);
    clock.advance(MINUTE);
    expect((await consume()).allowed).toBe(true);
    await new Promise(setImmediate);
    expect(refusals.at(-1)).toMatchObject({ shadow: true, retryAfterMs: HOUR - MINUTE });
    await policies.restore('api');
    expect(await offend()).toBe(10 * MINUTE);
  });

  it("leaves no block after a plan's own shadow mode", async () => {
    let mode = 'shadow';
    const plan = () => ({ limit: '1/s', mode });
    const { limiter, offend, clock } = await withBlock(store, { plan });
    await offend();
    mode = 'enforce';
    await limiter.refresh('ann');
    clock.advance(1000);
    expect(await offend()).toBe(MINUTE);
  });

  it.each([{}, { block: null }])('keeps a real block through a trial of %j', async (changes) => {
    const { policies, limiter, consume, offend, clock } = await withBlock(store, { block: '1h' });
    await offend();
    await policies.set('api', { limit: '9/d', mode: 'shadow', ...changes });
    clock.advance(MINUTE);
    await limiter.settle(await consume(), 0);
    await policies.restore('api');
    expect(await consume()).toMatchObject({ allowed: false, retryAfterMs: HOUR - MINUTE });
  });

  it('keeps a pause that was made during it', async () => {
    const { policies, limiter, consume } = await withBlock(store, { mode: 'shadow' });
    await limiter.pause('api', 'ann', '5m');
    await policies.set('api', { mode: 'enforce' });
    expect((await consume()).retryAfterMs).toBe(5 * MINUTE);
  });
});
