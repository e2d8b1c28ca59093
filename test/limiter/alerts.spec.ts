import { setImmediate as nextTurn } from 'node:timers/promises';
import { inTurn } from '../support/app';
import { storesAndCluster, withPolicy } from './with-policy';

describe.each(storesAndCluster())('near-limit alerts on %s', (store) => {
  async function start(fields) {
    const started = await withPolicy(store, { limit: '1000/calendar-month', ...fields });
    const { events, limiter, consume } = started;
    const seen = [];
    events.nearLimit$.subscribe(({ threshold, remaining }) => seen.push([threshold, remaining]));
    /** The alerts since the last call. Two round trips let those on their way arrive. */
    const alerts = () =>
      inTurn(2, () => limiter.peek('api', 'ann').then(() => nextTurn())).then(() => seen.splice(0));
    const spend = (steps) => inTurn(steps, () => consume(100)).then(alerts);
    return { ...started, alerts, spend };
  }

  it('come once for each threshold and period', async () => {
    const { spend, clock } = await start({ nearLimit: [0.8, 0.5, 1] });
    const each = [
      [0.5, 500],
      [0.8, 200],
      [1, 0],
    ];
    expect(await spend(12)).toEqual(each);
    clock.set('2030-02-01');
    expect(await spend(12)).toEqual(each);
  });

  it('come for every threshold that one charge passes', async () => {
    const { consume, alerts } = await start({ nearLimit: [0.5, 0.8, 1] });
    await consume(900);
    expect(await alerts()).toEqual([
      [0.5, 100],
      [0.8, 100],
    ]);
  });

  it.each([
    ['0/calendar-month', 1000],
    ['500/calendar-month', 500],
  ])('measure %s together with %i credits', async (limit, credits) => {
    const { spend, limiter } = await start({ limit });
    await limiter.grant('api', 'ann', credits);
    expect(await spend(7)).toEqual([]);
    expect(await spend(4)).toEqual([[0.8, 200]]);
  });

  it.each([
    ['a reset', ({ limiter }) => limiter.reset('api', 'ann'), 8, 200],
    ['a refund', ({ limiter }, decision) => limiter.settle(decision, 100), 7, 200],
    ['a grant', ({ limiter }) => limiter.grant('api', 'ann', 1000), 8, 400],
    [
      'an upgrade',
      ({ policies }) => policies.override('api', 'ann', { limit: '2000/calendar-month' }),
      8,
      400,
    ],
  ])('come again after %s has taken the caller back under', async (_name, relieve, steps, left) => {
    const started = await start({});
    const decision = await started.consume(800);
    expect(await started.alerts()).toEqual([[0.8, 200]]);
    await relieve(started, decision);
    expect(await started.spend(steps - 1)).toEqual([]);
    expect(await started.spend(2)).toEqual([[0.8, left]]);
  });

  it('do not come again after a grant that leaves the caller over', async () => {
    const { spend, limiter } = await start({});
    expect(await spend(9)).toHaveLength(1);
    await limiter.grant('api', 'ann', 100);
    expect(await spend(2)).toEqual([]);
  });
});

it.each([[[0.5, 2]], [[0]], [['half']], [Array.from({ length: 99 }, (_, n) => (n + 1) / 100)]])(
  'stops start-up for the thresholds %j',
  async (nearLimit) => {
    await expect(withPolicy('memory', { limit: '9/s', nearLimit })).rejects.toThrow(/nearLimit/);
  },
);
