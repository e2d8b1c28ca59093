import { inTurn, passed, startLimiter } from '../support/app';
import { until } from '../support/redis.cjs';
import { storesAndCluster, withPolicy } from './with-policy';

const STORES = storesAndCluster();
const SHORT = { only: 'short' };
const usedBy = async (limiter) => (await limiter.usage('ann')).map(({ used }) => used);

describe.each(STORES)('a short reset on %s', (store) => {
  it('clears the short limits, the block and the pause, and keeps the rest', async () => {
    const anchored = { quota: 50, window: '7d', anchor: '2030-01-01' };
    const limit = ['3/m', '9/23h', { concurrent: 9 }, '20/d', anchored, '90/calendar-month'];
    const { limiter, policies, consume } = await withPolicy(store, { limit, block: '1h' });
    await inTurn(4, () => consume());
    await limiter.pause('api', 'ann', '2h');
    await limiter.reset('api', 'ann', { only: ' Short ', author: 'ops' });
    expect(await usedBy(limiter)).toEqual([0, 0, 0, 3, 3, 3]);
    expect(passed(await inTurn(4, () => consume()))).toBe(3);

    await limiter.reset('api', 'ann');
    const [full, short] = await policies.history();
    const names = ['1m', '23h', 'concurrent', '1d', '1w', 'calendar-month'];
    const erased = (figures) => figures.map((used, at) => ({ name: `api-${names[at]}`, used }));
    expect(short).toMatchObject({ author: 'ops', before: erased([3, 3, 3]), after: SHORT });
    expect(full.before).toEqual(erased([3, 3, 3, 6, 6, 6]));
  });

  it('keeps credits, the credits used, a debt and past usage', async () => {
    const policy = { limit: ['50/m', '10/calendar-month'], keepUsage: true };
    const { limiter, consume } = await withPolicy(store, policy);
    await limiter.grant('api', 'ann', 5);
    await consume(12);
    await limiter.reset('api', 'ann', SHORT);
    expect((await limiter.usage('ann'))[1]).toMatchObject({ used: 10, credits: 3, creditsUsed: 2 });
    await limiter.charge('api', 'ann', 7);
    await limiter.reset('api', 'ann', SHORT);
    expect(await limiter.usage('ann')).toMatchObject([{ used: 0 }, { debt: 4, creditsUsed: 5 }]);
    expect(await limiter.pastUsage('api', 'ann')).toMatchObject([{ used: 19, creditsUsed: 5 }]);
  });

  it.each(['sliding-log', 'sliding-window', 'token-bucket', 'fixed-window'])(
    'refunds an earlier charge from the kept limits alone, under %s',
    async (algorithm) => {
      const limit = ['10/h', { concurrent: 5 }, '100/calendar-month'];
      const { limiter, consume, clock } = await withPolicy(store, { limit, algorithm });
      const earlier = await consume(6);
      clock.advance(1);
      await limiter.reset('api', 'ann', SHORT);
      const later = await consume(4);
      await limiter.settle(earlier, 1);
      await limiter.release(earlier);
      expect(await usedBy(limiter)).toEqual([4, 1, 5]);
      await limiter.settle(later, 2);
      expect(await usedBy(limiter)).toEqual([2, 1, 3]);
    },
  );

  it('does not renew the slots that it has freed, but renews a later one', async () => {
    const { limiter, consume, clock } = await withPolicy(store, { limit: { concurrent: 2 } });
    await inTurn(2, () => consume());
    await limiter.reset('api', 'ann', SHORT);
    await consume();
    for (let renewal = 0; renewal < 4; renewal++) {
      clock.advance(25_000);
      await limiter.release(await consume(1, 'bob'));
      await until(async () => `${await usedBy(limiter)}` === '1', 2000);
    }
  });

  it('does not fill a cleared limit again from a former one', async () => {
    const { limiter, policies, consume, remaining } = await withPolicy(store, { limit: '99/d' });
    await consume(20);
    await policies.set('api', { limit: '10/m' });
    expect(await remaining()).toBe(0);
    await limiter.reset('api', 'ann', SHORT);
    expect(await remaining()).toBe(10);
  });

  it("repeats no kept limit's alert", async () => {
    const limit = ['99/m', '10/calendar-month'];
    const { limiter, events, consume } = await withPolicy(store, { limit, nearLimit: [0.5, 1] });
    const alerts = [];
    events.nearLimit$.subscribe(({ threshold }) => alerts.push(threshold));
    await consume(6);
    await until(() => alerts.length > 0);
    await limiter.reset('api', 'ann', SHORT);
    await inTurn(4, () => consume());
    await until(() => alerts.includes(1));
    expect(alerts).toEqual([0.5, 1]);
  });

  it('records the billing month that an override hides', async () => {
    const { limiter, policies, consume } = await withPolicy(store, { limit: '9/calendar-month' });
    await consume(4);
    await policies.override('api', 'ann', { limit: 'deny' });
    await limiter.reset('api', 'ann');
    expect((await policies.history())[0].before).toEqual([{ name: 'api-calendar-month', used: 4 }]);
  });
});

it('names the choices for `only`', async () => {
  const { limiter } = await withPolicy('memory', { limit: '1/m' });
  await expect(limiter.reset('api', 'ann', { only: 'long' })).rejects.toThrow(/'only' is.*'short'/);
});

describe('a short reset on another instance', () => {
  const limit = ['1000/h', '100000/calendar-month'];

  it('ends a cached refusal', async () => {
    const { settings, consume } = await withPolicy('redis', { limit: '1/m', block: '1h' });
    const other = await startLimiter(settings);
    await inTurn(3, () => consume());
    await other.limiter.reset('api', 'ann', SHORT);
    await until(async () => (await consume()).allowed);
  });

  it('ends the renewal of a slot', async () => {
    const { settings, limiter, consume, clock } = await withPolicy('redis', {
      limit: { concurrent: 1 },
    });
    const other = await startLimiter(settings);
    await consume();
    const waiting = limiter.acquire('api', 'ann');
    clock.advance(1);
    await other.limiter.reset('api', 'ann', SHORT);
    await limiter.release(await waiting);
    clock.advance(25_000);
    expect((await consume()).allowed).toBe(true);
  });

  it('leaves the unsent uses of sync in the kept limits alone', async () => {
    const sync = { every: '1m', overshoot: 0.5 };
    const { settings, limiter, consume, clock } = await withPolicy('redis', { limit, sync });
    const other = await startLimiter(settings);
    await inTurn(5, () => consume());
    expect(await usedBy(other.limiter)).toEqual([0, 0]);
    clock.advance(1);
    await other.limiter.reset('api', 'ann', SHORT);
    await until(async () => `${await usedBy(other.limiter)}` === '0,5');
    expect((await consume()).remaining).toBe(999);
    expect(await usedBy(limiter)).toEqual([1, 6]);
  });

  it('has an unspent lease refunded from the kept limits', async () => {
    const lease = { size: 50, ttl: '1m' };
    const { settings, consume, clock } = await withPolicy('redis', { limit, lease });
    const other = await startLimiter(settings);
    let count = 0;
    await until(async () => {
      count += passed(await inTurn(20, () => consume()));
      return (await usedBy(other.limiter))[1] > count;
    });
    clock.advance(1);
    await other.limiter.reset('api', 'ann', SHORT);
    await until(async () => `${await usedBy(other.limiter)}` === `0,${count}`);
  });
});
