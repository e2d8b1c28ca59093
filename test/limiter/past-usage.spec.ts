import { atOnce, collect, inTurn, START } from '../support/app';
import { until } from '../support/redis.cjs';
import { storesAndCluster, withPolicy } from './with-policy';

const [HOUR, DAY] = [3_600_000, 86_400_000];
const iso = (time) => new Date(time).toISOString().replace(/(T00:00)?:00\.000Z$/, '');

describe.each(storesAndCluster())('past usage on %s', (store) => {
  async function start(fields = {}, options = {}) {
    const policy = { limit: '100/calendar-month', keepUsage: true, ...fields };
    const started = await withPolicy(store, policy, options);
    const rows = (query = {}, caller = 'ann') => started.limiter.pastUsage('api', caller, query);
    const usedBy = async (by, query = {}) =>
      (await rows({ by, ...query })).map(({ start, used }) => `${iso(start)} ${used}`);
    return { ...started, rows, usedBy };
  }

  it('gives days and periods, oldest first, with what paid for them', async () => {
    const { consume, limiter, clock, rows, usedBy } = await start();
    await limiter.grant('api', 'ann', 20);
    await consume(60);
    expect((await consume(61)).allowed).toBe(false);
    clock.set('2030-01-31T23:59:59.999Z');
    await limiter.charge('api', 'ann', 75);
    clock.advance(1);
    await consume(7);

    expect(await usedBy('day')).toEqual(['2030-01-15 60', '2030-01-31 75', '2030-02-01 7']);
    expect(await rows()).toMatchObject([
      { end: START + DAY, creditsUsed: 0, overage: 0, final: true },
      { creditsUsed: 20, overage: 15, final: false },
      { creditsUsed: 0, overage: 0, final: false },
    ]);
    expect((await rows({ by: 'period' }))[0]).toEqual({
      id: expect.any(String),
      start: Date.UTC(2030, 0, 1),
      end: Date.UTC(2030, 1, 1),
      used: 135,
      creditsUsed: 20,
      quota: 100,
      overage: 15,
      final: false,
    });
    expect(await rows({}, 'bob')).toEqual([]);
  });

  it.each(['sliding-log', 'sliding-window', 'token-bucket', 'fixed-window'])(
    'counts in UTC days and months under a %s',
    async (algorithm) => {
      const { consume, clock, usedBy, rows } = await start({ limit: '5/s', algorithm });
      await atOnce(9, () => consume());
      clock.advance(20 * DAY);
      await consume(2);
      expect(await usedBy('day')).toEqual(['2030-01-15 5', '2030-02-04 2']);
      expect(await usedBy('period')).toEqual(['2030-01-01 5', '2030-02-01 2']);
      expect((await rows())[0]).toMatchObject({ quota: Infinity, overage: 0 });
    },
  );

  it("follows the customer's zone and anchor, through a change of the clocks", async () => {
    const dates = { anchor: '2029-05-31T09:00', timeZone: 'Europe/Berlin' };
    const plan = () => ['50/s', { quota: 100, window: 'calendar-month', ...dates }];
    const { consume, clock, rows } = await start({ plan });
    for (const time of ['2030-03-31T06:59Z', '2030-03-31T07:00Z']) {
      clock.set(time);
      await consume(3);
    }
    const spans = async (by) =>
      (await rows({ by })).map(({ start, end, used }) => `${iso(start)} ${iso(end)} ${used}`);
    expect(await spans('day')).toEqual(['2030-03-30T23:00 2030-03-31T22:00 6']);
    expect(await spans('period')).toEqual([
      '2030-02-28T08:00 2030-03-31T07:00 3',
      '2030-03-31T07:00 2030-04-30T07:00 3',
    ]);
  });

  it('has a settlement correct the day and period of its charge', async () => {
    const { consume, clock, limiter, usedBy } = await start();
    clock.set('2030-01-31T23:59Z');
    const [less, more] = [await consume(50), await consume(10)];
    clock.advance(HOUR);
    await consume(1);
    await limiter.settle(less, 5);
    await limiter.settle(more, 30);
    expect(await usedBy('day')).toEqual(['2030-01-31 35', '2030-02-01 1']);
    expect(await usedBy('period')).toEqual(['2030-01-01 35', '2030-02-01 1']);
  });

  it('never changes a final row, and keeps its id', async () => {
    const { consume, clock, limiter, rows, usedBy } = await start();
    const decision = await consume(10);
    const [open] = await rows();
    clock.advance(2 * DAY - 1);
    expect(await rows()).toEqual([open]);
    clock.advance(1);
    await limiter.settle(decision, 25);
    expect((await rows())[0]).toEqual({ ...open, final: true });
    expect(await usedBy('day')).toEqual(['2030-01-15 10', '2030-01-17 15']);
    await consume(1, 'bob');
    const ids = [...(await rows()), ...(await rows({ by: 'period' })), ...(await rows({}, 'bob'))];
    expect(new Set(ids.map(({ id }) => id)).size).toBe(4);
  });

  it('outlives a reset, overrides and changes of plan, and counts an unlimited caller', async () => {
    let limit;
    const { consume, limiter, policies, usedBy, rows } = await start({ plan: () => limit });
    await consume(90);
    await limiter.reset('api', 'ann');
    await consume(90);
    for (const override of ['unlimited', '500/h', 'deny']) {
      await policies.override('api', 'ann', { limit: override });
      await consume(1);
    }
    await policies.removeOverride('api', 'ann');
    for (limit of ['unlimited', '1000/d', '5000/calendar-month']) {
      await limiter.refresh('ann');
      expect((await consume(100)).allowed).toBe(true);
    }
    expect(await usedBy('day')).toEqual(['2030-01-15 482']);
    expect(await rows({ by: 'period' })).toMatchObject([{ used: 482, quota: 5000, overage: 0 }]);
  });

  it('gives the overage of a soft limit on the day that it arose', async () => {
    const limit = { quota: 100, window: 'calendar-month', soft: true };
    const { consume, clock, rows } = await start({ limit });
    await inTurn(4, () => consume(40).then(() => clock.advance(DAY)));
    expect((await rows()).map(({ overage }) => overage)).toEqual([0, 0, 20, 40]);
    expect(await rows({ by: 'period' })).toMatchObject([{ used: 160, overage: 60 }]);
  });

  describe('the overage of a period', () => {
    const soft = (quota) => ({ quota, window: 'calendar-month', soft: true });
    async function onPlan(first) {
      let limit = first;
      const started = await start({ plan: () => limit });
      const moveTo = (next) => ((limit = next), started.limiter.refresh('ann'));
      const periods = async () =>
        (await started.rows({ by: 'period' })).map(({ used, overage }) => [used, overage]);
      return { ...started, moveTo, periods };
    }

    it('is not negative after a refund that follows a downgrade', async () => {
      const { consume, limiter, moveTo, periods } = await onPlan(soft(100_000));
      await consume(5000);
      const reserved = await consume(4000);
      await moveTo(soft(1000));
      await consume(10);
      await limiter.settle(reserved, 50);
      expect(await periods()).toEqual([[5060, 0]]);
    });

    it.each([
      ['a plan without a limit', 'unlimited', ({ moveTo }) => moveTo(soft(100))],
      ['a reset', soft(100), ({ limiter }) => limiter.reset('api', 'ann')],
    ])('stays after a refund from before the end of %s', async (_name, first, change) => {
      const started = await onPlan(first);
      const { consume, limiter, periods } = started;
      const reserved = await consume(80);
      await change(started);
      await consume(150);
      await limiter.settle(reserved, 5);
      expect(await periods()).toEqual([[155, 50]]);
      expect(await limiter.usage('ann')).toMatchObject([{ used: 150 }]);
    });

    it("leaves out what a late settlement has taken from the next period's quota", async () => {
      const { consume, limiter, clock, periods } = await onPlan(soft(1000));
      clock.set('2030-01-31T23:59:50Z');
      const reserved = await consume(900);
      clock.advance(20_000);
      await limiter.settle(reserved, 1300);
      await consume(600);
      await consume(70);
      expect(await periods()).toEqual([
        [1300, 0],
        [670, 70],
      ]);
    });

    it('goes on under an override that slows the caller down', async () => {
      const { consume, policies, periods } = await onPlan(soft(100));
      await policies.override('api', 'ann', { limit: '130/m' });
      await inTurn(3, () => consume(60));
      expect(await periods()).toEqual([[120, 20]]);
    });
  });

  it("keeps the caller's months under an override by the year", async () => {
    const { consume, policies, clock, usedBy } = await start();
    await consume(10);
    await policies.override('api', 'ann', { limit: '5000/calendar-year', for: '1h' });
    await consume(10);
    clock.set('2030-03-05');
    await consume(95);
    expect(await usedBy('period')).toEqual(['2030-01-01 20', '2030-03-01 95']);
  });

  it("keeps months apart while the plan's look-up fails", async () => {
    const plan = () => Promise.reject(new Error('down'));
    const { consume, clock, rows } = await start({ limit: '500/m', plan });
    await consume(150);
    clock.set('2030-02-03');
    await consume(30);
    expect(await rows({ by: 'period' })).toMatchObject([
      { used: 150, end: Date.UTC(2030, 1, 1), final: true },
      { used: 30, end: Date.UTC(2030, 2, 1) },
    ]);
  });

  it('never adds to a final period after changes of plan', async () => {
    let limit = '100/calendar-day';
    const { consume, clock, limiter, rows } = await start({ plan: () => limit });
    const reserved = await consume(10);
    clock.advance(2 * DAY);
    await consume(1);
    const [closed] = await rows({ by: 'period' });
    limit = { quota: 900, window: 'calendar-month', timeZone: 'America/New_York' };
    await limiter.refresh('ann');
    await limiter.settle(reserved, 25);
    expect(await rows({ by: 'period' })).toMatchObject([closed, { used: 16 }]);
  });

  it('counts what a shadow policy would have refused, and nothing that another has refused', async () => {
    const { limiter, usedBy } = await start(
      { mode: 'shadow' },
      { policies: { burst: { limit: '150/m' } } },
    );
    await inTurn(5, () => limiter.consume(['api', 'burst'], 'ann', { cost: 40 }));
    // A refusal does not wait for the refund.
    await until(async () => String(await usedBy('day')) === '2030-01-15 120');
  });

  it.each([{ sync: true }, { lease: true }])('is exact with %j', async (fields) => {
    const { consume, clock, usedBy } = await start({ limit: '9000/d', ...fields });
    clock.advance(DAY - 1);
    await inTurn(70, () => consume(2));
    clock.advance(1);
    await inTurn(30, () => consume(1));
    clock.advance(HOUR);
    await until(async () => String(await usedBy('day')) === '2030-01-15 140,2030-01-16 30');
  });

  it('gives the rows that overlap a range', async () => {
    const { consume, clock, usedBy } = await start();
    await inTurn(4, (day) => consume(day + 1).then(() => clock.advance(DAY)));
    const middle = ['2030-01-16 2', '2030-01-17 3'];
    for (const [from, to] of [
      ['2030-01-16', '2030-01-18'],
      [' 2030-01-16T23:59 ', '2030-01-17T00:01Z'],
      [new Date(START + DAY), '2030-01-18T01:00+01:00'],
    ])
      expect(await usedBy('day', { from, to })).toEqual(middle);
    expect(await usedBy('Day', { from: '2030-01-18', to: '' })).toEqual(['2030-01-18 4']);
    expect(await usedBy('day', { from: '2030-01-17', to: '2030-01-17' })).toEqual([middle[1]]);
    expect(await usedBy('period', { from: '2030-01-30' })).toEqual(['2030-01-01 10']);
  });

  it('is kept for as long as keepUsage says', async () => {
    const { consume, clock, rows, usedBy } = await start({ limit: '9/s', keepUsage: '90d' });
    await inTurn(130, () => consume().then(() => clock.advance(DAY)));
    expect(await rows()).toHaveLength(90);
    expect((await usedBy('period'))[0]).toBe('2030-02-01 28');
    clock.advance(90 * DAY);
    expect(await rows()).toEqual([]);
  });

  it('is reported for every customer of the policy, once', async () => {
    const other = { by: 'org', limit: '9/s', keepUsage: true };
    const { limiter, clock } = await start({ by: ['org', 'user'] }, { policies: { api2: other } });
    const orgs = Array.from({ length: 300 }, (_, index) => `Org ${index}`);
    orgs.push('a:b~past{1}', 'ü'.repeat(60));
    for (const cost of [1, 2]) {
      await Promise.all(orgs.map((org) => limiter.consume('api', { org }, { cost })));
      clock.advance(3 * DAY);
    }
    await limiter.consume('api', { user: 7 });
    await limiter.consume('api', { ip: '192.0.2.1' });
    await limiter.consume('api2', { org: 'elsewhere' });

    const periods = await collect(limiter.usageReport('api', { by: 'period' }));
    expect(periods.map(({ org, user, used }) => `${org ?? user} ${used}`).sort()).toEqual(
      [...orgs.map((org) => `${org} 3`), '7 1'].sort(),
    );
    const days = await collect(
      limiter.usageReport('api', { from: '2030-01-16', to: '2030-01-19' }),
    );
    expect(days).toHaveLength(orgs.length);
    const [own] = await limiter.pastUsage('api', { org: 'Org 5' }, { from: '2030-01-16' });
    expect(days.find(({ org }) => org === 'Org 5')).toEqual({
      ...own,
      org: 'Org 5',
      caller: { kind: 'org', id: expect.any(String), label: 'Org 5' },
    });
  });
});

describe('a mistake about past usage', () => {
  it.each([
    [{ from: '2030-02-01', to: '2030-01-01' }, /from .* is after to/],
    [{ from: '2020-01-01', to: '2030-01-01' }, /too long, since 'api' keeps 400 days/],
    [{ from: '01/02/2030' }, /The query's from is '01\/02\/2030'/],
    [{ to: '2030-02-30' }, /The query's to/],
    [{ from: new Date(NaN) }, /The query's from/],
    [{ by: 'month' }, /'day'.*'period'/],
    [{ form: '2030-01-01' }, /'form': there is no such option/],
    ['day', /the query/i],
  ])('in the query %j is named', async (query, message) => {
    const { limiter } = await withPolicy('memory', { limit: '9/s', keepUsage: true });
    await expect(limiter.pastUsage('api', 'ann', query)).rejects.toThrow(message);
    await expect(collect(limiter.usageReport('api', query))).rejects.toThrow(message);
  });

  it('is a policy that keeps none', async () => {
    const { limiter } = await withPolicy('memory', { limit: '9/s' });
    await expect(limiter.pastUsage('api', 'ann')).rejects.toThrow(/Give it keepUsage: true/);
    await expect(collect(limiter.usageReport('api'))).rejects.toThrow(/Give it keepUsage: true/);
  });

  it.each([
    [{ keepUsage: '1h' }, /keepUsage/],
    [{ keepUsage: '5y' }, /keepUsage/],
    [{ keepUsage: 'always' }, /keepUsage/],
    [{ keepUsage: true, perRoute: true }, /perRoute/],
  ])('in %j stops start-up', async (fields, message) => {
    await expect(withPolicy('memory', { limit: '9/s', ...fields })).rejects.toThrow(message);
  });
});
