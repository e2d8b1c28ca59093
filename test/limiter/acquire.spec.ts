import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { atOnce, passed, startLimiter, storeOptions, STORES } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startRedis } from '../support/redis.cjs';
import { withPolicy } from './with-policy';

const pending = (promise) => Promise.race([promise.then(() => false), sleep(30, true)]);

describe.each(STORES)('acquire on the %s store', (store) => {
  it('serves callers in order, and never faster than the limit', async () => {
    const policies = { api: { limit: { quota: 100, window: '1s', burst: 3 } } };
    const { limiter } = await startLimiter({ ...storeOptions(store), policies });
    const order = [];
    // A cheap call must not overtake a dear one.
    const costs = [3, 3, 1, 2, 1, 1];
    const decisions = await atOnce(costs.length, (index) =>
      limiter.acquire('api', 'ann', { cost: costs[index] }).finally(() => order.push(index)),
    );
    const times = decisions.map(({ limits: [{ resetAt, resetMs }] }) => resetAt - resetMs);
    expect([order, passed(decisions)]).toEqual([[0, 1, 2, 3, 4, 5], 6]);
    expect(times[5] - times[0]).toBeGreaterThanOrEqual(80);
  });

  it('refuses at once a wait that would pass maxWait or never end', async () => {
    const { limiter, consume, remaining } = await withPolicy(store, { limit: '3/h' });
    await consume(2);
    expect(await limiter.acquire('api', 'ann', { cost: 2, maxWait: '59m' })).toMatchObject({
      allowed: false,
      retryAfterMs: 3_600_000,
    });
    expect(await limiter.acquire('api', 'ann', { cost: 4 })).toMatchObject({
      allowed: false,
      retryAfterMs: Infinity,
    });
    expect(await remaining()).toBe(1);
  });

  it('gives up at maxWait behind a patient caller, and with maxWait 0 takes only what is there', async () => {
    const { limiter } = await withPolicy(store, { limit: '3/h' });
    expect(passed(await atOnce(5, () => limiter.acquire('api', 'ann', { maxWait: 0 })))).toBe(3);
    const patient = limiter.acquire('api', 'ann');
    expect((await limiter.acquire('api', 'ann', { maxWait: '20ms' })).allowed).toBe(false);
    expect(await pending(patient)).toBe(true);
  });

  it('rejects on abort, charges nothing, and lets the next caller through', async () => {
    const { limiter, consume, remaining } = await withPolicy(store, { limit: '3/h' });
    await consume();
    const leaving = new AbortController();
    const first = limiter.acquire('api', 'ann', { cost: 3, signal: leaving.signal });
    const second = limiter.acquire('api', 'ann');
    expect(await pending(second)).toBe(true);
    leaving.abort(new Error('gone'));
    await expect(first).rejects.toThrow('gone');
    expect([(await second).allowed, await remaining()]).toEqual([true, 1]);
    await expect(limiter.acquire('api', 'ann', { signal: leaving.signal })).rejects.toThrow('gone');
  });

  it('gives back what it was granted while it was being aborted', async () => {
    const { limiter } = await withPolicy(store, { limit: '1/h' });
    const leaving = new AbortController();
    const first = limiter.acquire('api', 'ann', { signal: leaving.signal });
    queueMicrotask(() => leaving.abort(new Error('gone')));
    await expect(first).rejects.toThrow('gone');
    expect((await limiter.acquire('api', 'ann')).allowed).toBe(true);
  });

  it.each([
    ['a release', { concurrent: 1 }, ({ limiter }, held) => limiter.release(held)],
    ['a refund', '1/h', ({ limiter }, held) => limiter.settle(held, 0)],
    ['a reset', '1/h', ({ limiter }) => limiter.reset('api', 'ann')],
    ['a raised limit', '1/h', ({ policies }) => policies.set('api', { limit: '2/h' })],
  ])('is woken by %s', async (_name, limit, makeRoom) => {
    const started = await withPolicy(store, { limit });
    const held = await started.consume();
    const waiting = started.limiter.acquire('api', 'ann');
    expect(await pending(waiting)).toBe(true);
    // On Redis, another instance makes the room where it can.
    const needsDecision = makeRoom.length > 1;
    const other =
      store === 'redis' && !needsDecision ? await startLimiter(started.settings) : started;
    await makeRoom(other, held);
    expect((await waiting).allowed).toBe(true);
  });

  it('ends every wait with a refusal when the app closes', async () => {
    const { limiter, consume, module } = await withPolicy(store, { limit: '1/h' });
    await consume();
    const waiting = atOnce(50, () => limiter.acquire('api', 'ann'));
    expect(await pending(waiting)).toBe(true);
    await module.close();
    expect(passed(await waiting)).toBe(0);
  });
});

describe('acquire', () => {
  it('asks Redis once for a whole queue, and then sleeps', async () => {
    const server = await forThisTest(startRedis());
    const { limiter, consume } = await withPolicy(
      'redis',
      { limit: '1/h' },
      { redis: server.url, clock: undefined },
    );
    await consume();
    const before = (await server.commandStats('evalsha')).calls;
    void atOnce(200, () => limiter.acquire('api', 'ann'));
    await sleep(1300);
    expect((await server.commandStats('evalsha')).calls - before).toBe(1);
  });

  it('refuses at once when 100,000 calls are waiting', async () => {
    const { limiter, consume } = await withPolicy('memory', { limit: '1/h' });
    await consume();
    for (let count = 0; count < 100_000; count++) void limiter.acquire('api', 'ann');
    await nextTurn();
    expect(await limiter.acquire('api', 'bob')).toMatchObject({
      allowed: false,
      retryAfterMs: 1000,
    });
  });
});
