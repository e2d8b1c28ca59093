import { concatMap, map, tap } from 'rxjs';
import { atOnce, gate, inTurn, passed, START, storeOptions, STORES } from '../support/app';
import { until } from '../support/redis.cjs';
import { ANN, BOB, collect, fleetOf, startLive } from './live-limiter';

/** Ann's alerts so far. Events come in order, so one for a new caller shows that none is pending. */
function watchAlerts({ events, call, limiter }) {
  const alerts = collect(events.nearLimit$);
  let marks = 0;
  return async () => {
    const user = `mark${marks++}`;
    await call({ user }, (await limiter.peek('api', { user })).quota);
    await until(() => alerts.some(({ caller }) => caller.label === user));
    return alerts.filter(({ caller }) => caller.label === 'ann');
  };
}

describe.each(STORES)('on the %s store', (store) => {
  describe('nearLimit$', () => {
    it.each(['sliding-log', 'sliding-window', 'fixed-window', 'token-bucket'])(
      'fires once in a window, at 80%%, under %s',
      async (algorithm) => {
        const live = await startLive(store, { algorithm });
        const alertsSoFar = watchAlerts(live);
        await inTurn(7, () => live.call());
        expect(await alertsSoFar()).toEqual([]);
        await inTurn(6, () => live.call());
        expect(await alertsSoFar()).toMatchObject([
          { policy: 'api', quota: 10, remaining: 2, at: START },
        ]);
        live.clock.advance(120_000);
        await atOnce(10, () => live.call());
        expect(await alertsSoFar()).toHaveLength(2);
      },
    );

    it.each(['sliding-log', 'sliding-window', 'fixed-window', 'token-bucket'])(
      'fires in each window for a caller who stays at the limit, under %s',
      async (algorithm) => {
        const live = await startLive(store, { algorithm });
        const alertsSoFar = watchAlerts(live);
        await inTurn(15, async () => {
          await atOnce(10, () => live.call());
          await alertsSoFar();
          live.clock.advance(20_000);
        });
        expect(await alertsSoFar()).toHaveLength(5);
      },
    );

    it('fires for each limit, at the share that the policy names', async () => {
      const live = await startLive(store, { limit: ['10/m', '20/h'], nearLimit: '30%' });
      const alertsSoFar = watchAlerts(live);
      await inTurn(10, () => live.call());
      expect(await alertsSoFar()).toMatchObject([
        { quota: 10, remaining: 7 },
        { quota: 20, remaining: 14 },
      ]);
    });

    it('leaves only the latest alert of a caller in the statistics', async () => {
      const { events, stats, call, clock } = await startLive(store, { limit: '1/s' });
      const alerts = collect(events.nearLimit$);
      for (const [index, caller] of [BOB, ANN, ANN, ANN].entries()) {
        clock.advance(1000);
        await call(caller);
        await until(() => alerts[index]);
      }
      expect((await stats.snapshot()).nearLimit).toEqual([alerts[3], alerts[0]]);
    });

    it('fires when one cost jumps over the share', async () => {
      const live = await startLive(store);
      const alertsSoFar = watchAlerts(live);
      await live.call(ANN, 9);
      expect(await alertsSoFar()).toMatchObject([{ remaining: 1 }]);
    });
  });

  it('tells of each refusal, enforced or not, and of each change', async () => {
    const { events, policies, call } = await startLive(store, { limit: '1/m' });
    const [refusals, changes] = [collect(events.refused$), collect(events.policyChanged$)];
    await inTurn(2, () => call());
    await policies.override('api', BOB, { limit: 'deny' });
    await call(BOB);
    await policies.set('api', { mode: 'shadow' });
    await call();
    await until(() => refusals.length >= 3 && changes.length >= 2);
    expect(refusals).toMatchObject([
      { caller: { id: 'u:ann' }, reason: 'limit', retryAfterMs: 60_000, shadow: false },
      { caller: { id: 'u:bob' }, reason: 'denied' },
      { caller: { id: 'u:ann' }, shadow: true },
    ]);
    expect(changes).toEqual([{ policy: 'api', callerId: 'u:bob' }, { policy: 'api' }]);
  });

  const fail = () => {
    throw new Error('broken');
  };
  it.each([
    ['throws', (stream) => stream.subscribe(fail)],
    ['rejects', (stream) => stream.subscribe(async () => fail())],
    ['is an observer that throws', (stream) => stream.subscribe({ next: fail })],
    ['throws after a pipe', (stream) => stream.pipe(map(String)).subscribe(fail)],
    ['throws in a pipe', (stream) => stream.pipe(map(String), tap(fail)).subscribe()],
    ['rejects in a pipe', (stream) => stream.pipe(concatMap(async () => fail())).subscribe()],
  ])('logs a subscriber that %s, and goes on', async (_name, subscribe) => {
    const { events, call, logs } = await startLive(store);
    subscribe(events.refused$);
    subscribe(events.nearLimit$);
    const refusals = collect(events.refused$);
    expect(passed(await inTurn(13, () => call()))).toBe(10);
    await until(
      () => refusals.length === 3 && logs.filter((line) => /broken/.test(line)).length >= 2,
    );
    expect(logs).toContain('warn: A subscriber of refused$ failed: broken');
  });

  it('waits for no slow subscriber', async () => {
    const { events, call } = await startLive(store);
    const { open, opened } = gate();
    events.refused$.subscribe(() => opened);
    const finished = collect(events.refused$.pipe(concatMap(() => opened)));
    expect(passed(await inTurn(13, () => call()))).toBe(10);
    expect(finished).toEqual([]);
    open();
    await until(() => finished.length === 3);
  });

  it('lets other work in between the events of a subscriber that blocks', async () => {
    const { events, call } = await startLive(store);
    const order = [];
    events.refused$.subscribe(() => {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3);
      order.push('event');
      setImmediate(() => order.push('other work'));
    });
    await atOnce(12, () => call());
    expect(order).toEqual([]);
    await until(() => order.length === 4);
    expect(order).toEqual(['event', 'other work', 'event', 'other work']);
  });
});

it('drops events, with a warning, when too many are waiting', async () => {
  const { events, call, logs, module } = await startLive('memory');
  const refusals = collect(events.refused$);
  await atOnce(10_100, () => call());
  await module.close();
  expect(refusals).toHaveLength(10_000);
  expect(logs.join()).toMatch(/events are being dropped/);
});

it('raises exactly one alert when two instances cross 80% together', async () => {
  const start = fleetOf(storeOptions('redis'));
  const fleet = [await start(), await start()];
  const alerts = fleet.map(({ events }) => collect(events.nearLimit$));
  await atOnce(50, (user) => atOnce(10, (index) => fleet[index % 2].call({ user })));
  await until(() => alerts.flat().length >= 50);
  await Promise.all(fleet.map(({ module }) => module.close()));
  expect(alerts.flat()).toHaveLength(50);
  expect(new Set(alerts.flat().map(({ caller }) => caller.id)).size).toBe(50);
});
