import { atOnce, inTurn, passed } from '../support/app';
import { storesAndCluster, withPolicy } from './with-policy';

const DAY = 86_400_000;

describe.each(storesAndCluster())('on %s', (store) => {
  async function start(limit, fields = {}) {
    const started = await withPolicy(store, { limit, ...fields });
    const { limiter } = started;
    const standing = async () => {
      const { used, credits, creditsUsed, debt } = (await limiter.usage('ann')).at(-1);
      return { used, credits, creditsUsed, debt };
    };
    const [grant, revoke, charge] = ['grant', 'revoke', 'charge'].map(
      (method) => (amount, options?) => limiter[method]('api', 'ann', amount, options),
    );
    return { ...started, standing, grant, revoke, charge };
  }

  describe('a debt', () => {
    it.each([
      ['bans the customer', () => 'deny'],
      ['cannot be looked up', () => Promise.reject(new Error('no database'))],
    ])('from a time when the plan %s is paid a year later', async (_name, absent) => {
      let plan: () => unknown = absent;
      const { consume, grant, charge, standing, limiter, clock } = await start('10/m', {
        plan: () => plan(),
      });
      await grant(100);
      await charge(50);
      clock.advance(365 * DAY);
      plan = () => '0/calendar-month';
      await limiter.refresh('ann');
      await consume(1);
      expect(await standing()).toMatchObject({ credits: 49, debt: 0 });
    });

    it('of a prepaid customer stays until grants have paid it', async () => {
      const { consume, grant, standing, limiter, clock } = await start('0/calendar-month');
      await grant(100);
      await limiter.settle(await consume(100), 600);
      await grant(200);
      expect((await consume(1)).allowed).toBe(false);
      expect(await standing()).toMatchObject({ credits: 0, creditsUsed: 300, debt: 300 });
      clock.advance(900 * DAY);
      await limiter.reset('api', 'ann');
      expect(await standing()).toEqual({ used: 0, credits: 0, creditsUsed: 0, debt: 300 });
      await grant(303);
      expect(passed(await atOnce(9, () => consume(1)))).toBe(3);
    });

    it.each([
      ['a grant in its period', 0, { used: 100, credits: 20, creditsUsed: 30, debt: 0 }],
      ['the end of its period', 31 * DAY, { used: 0, credits: 50, creditsUsed: 0, debt: 0 }],
    ])('under a quota ends with %s', async (_name, waitMs, expected) => {
      const { grant, charge, standing, clock } = await start('100/calendar-month');
      await charge(130);
      expect(await standing()).toEqual({ used: 130, credits: 0, creditsUsed: 0, debt: 30 });
      clock.advance(waitMs);
      await grant(50);
      expect(await standing()).toEqual(expected);
    });

    it('stays paid when the period ends right after the grant', async () => {
      const { grant, charge, standing, clock } = await start('100/calendar-month');
      await charge(130);
      await grant(50);
      clock.advance(31 * DAY);
      expect((await standing()).credits).toBe(20);
    });

    it.each([false, true])(
      'is cancelled by a refund, which returns the credits that have paid it (reset: %s)',
      async (resets) => {
        const { grant, charge, standing, limiter, clock } = await start('0/calendar-month');
        const decision = await charge(500);
        await grant(200);
        clock.advance(1);
        if (resets) await limiter.reset('api', 'ann');
        await limiter.settle(decision, 50);
        expect(await standing()).toMatchObject({ used: 0, credits: 150, debt: 0 });
      },
    );

    it('that has been paid takes no part in the refund of a later charge', async () => {
      let limit = '0/calendar-month';
      const { consume, grant, charge, standing, limiter, clock } = await start('1/d', {
        plan: () => limit,
      });
      clock.set('2030-01-31T23:00Z');
      await charge(50);
      await grant(50);
      clock.set('2030-02-01');
      limit = '100/calendar-month';
      await limiter.refresh('ann');
      await limiter.settle(await consume(60), 10);
      expect(await standing()).toEqual({ used: 10, credits: 0, creditsUsed: 0, debt: 0 });
    });

    it.each([
      ['its period', ({ clock }) => clock.set('2030-02-01')],
      ['a reset', ({ limiter }) => limiter.reset('api', 'ann')],
    ])('is left alone by the refund of a charge from before %s', async (_name, part) => {
      const started = await start('100/calendar-month');
      const { consume, grant, charge, standing, limiter, clock } = started;
      clock.set('2030-01-31T23:59Z');
      const earlier = [await consume(40), await consume(40)];
      await part(started);
      await charge(150);
      await limiter.settle(earlier[0], 0);
      expect((await standing()).debt).toBe(50);
      await grant(50);
      await limiter.settle(earlier[1], 0);
      expect(await standing()).toEqual({ used: 100, credits: 0, creditsUsed: 50, debt: 0 });
    });

    it("of a tier outlives a grant that does not name the caller's tier", async () => {
      const tiers = { small: '100/calendar-month' };
      const { limiter } = await start('1000/calendar-month', { by: 'org', tiers });
      const caller = { org: 'acme', tier: 'small' };
      await limiter.charge('api', caller, 150);
      await limiter.grant('api', { org: 'acme' }, 200);
      expect((await limiter.consume('api', caller)).remaining).toBe(149);
    });

    it('does not arise from overage under a soft limit', async () => {
      const limit = { quota: 100, window: 'calendar-month', soft: true };
      const { grant, charge, standing } = await start(limit);
      await charge(130);
      await grant(50);
      expect(await standing()).toEqual({ used: 130, credits: 50, creditsUsed: 0, debt: 0 });
    });
  });

  describe('credits', () => {
    it.each(['0/calendar-month', '5/calendar-month', '0/s', '5/y'])(
      'do not lift an override of %s',
      async (limit) => {
        const { consume, grant, standing, policies } = await start('100/calendar-month');
        await grant(500);
        await policies.override('api', 'ann', { limit });
        expect(passed(await inTurn(9, () => consume(1)))).toBe(parseInt(limit));
        await policies.removeOverride('api', 'ann');
        expect((await standing()).credits).toBe(500);
      },
    );

    it('show as used for all of a long period', async () => {
      const { consume, grant, standing, clock } = await start('10/calendar-year');
      await grant(5);
      await consume(15);
      clock.advance(200 * DAY);
      await consume(0);
      expect((await standing()).creditsUsed).toBe(5);
    });

    it('still pay for a prepaid customer whom an override slows down', async () => {
      const { consume, grant, standing, policies } = await start(['5000/m', '0/calendar-month']);
      await policies.override('api', 'ann', { limit: '500/m' });
      expect((await consume(1)).allowed).toBe(false);
      await grant(1000);
      expect(passed(await inTurn(9, () => consume(100)))).toBe(5);
      expect((await standing()).credits).toBe(500);
    });

    it('extend an override that is higher', async () => {
      const { consume, grant, policies } = await start('100/calendar-month');
      await grant(5);
      await policies.override('api', 'ann', { limit: '200/calendar-month' });
      expect(await consume(205)).toMatchObject({ allowed: true, remaining: 0 });
    });

    it("pay for a charge that was made while the plan's look-up failed", async () => {
      let isDown = true;
      const plan = async () => (isDown ? Promise.reject(new Error('down')) : '1000/calendar-month');
      const { grant, charge, standing, limiter, clock } = await start('10/calendar-month', {
        plan,
      });
      await grant(500);
      await charge(1200);
      isDown = false;
      await limiter.refresh('ann');
      expect(await standing()).toEqual({ used: 1000, credits: 300, creditsUsed: 200, debt: 0 });
      clock.advance(31 * DAY);
      expect((await standing()).credits).toBe(300);
    });

    it.each([new Date(0), '2030-01-14', '2030-01-15T00:00Z'])(
      'that expire at %s, which has passed, are an error that leaves the id free',
      async (expires) => {
        const { grant } = await start('0/d');
        await expect(grant(5, { id: 'p', expires })).rejects.toThrow(/expires .*(past|passed)/);
        expect(await grant(5, { id: 'p' })).toBe(true);
      },
    );
  });

  describe('revoke', () => {
    it('takes the credits that expire last, once for an id, and no more than are left', async () => {
      const { grant, revoke, standing, clock, policies } = await start('0/calendar-month');
      await grant(100, { id: 'p', expires: '1d' });
      await grant(50);
      const taken = await atOnce(4, () => revoke(70, { id: 'p', author: 'shop', note: 'refund' }));
      expect(taken.sort()).toEqual([0, 0, 0, 70]);
      expect((await policies.history()).filter(({ action }) => action === 'revoke')).toMatchObject([
        { author: 'shop', note: 'refund', after: { credits: 70, id: 'p' } },
      ]);
      expect((await standing()).credits).toBe(80);
      clock.advance(DAY);
      await grant(9);
      expect([await revoke(500), await revoke(500)]).toEqual([9, 0]);
      expect(await grant(100, { id: 'p' })).toBe(false);
    });

    it.each([
      [0, {}, /The number of credits is 0/],
      [-5, {}, /The number of credits is -5/],
      [5, { expires: '1d' }, /expires/],
      [5, { id: undefined }, /The revocation's id/],
    ])('of %j with %j is an error, and changes nothing', async (credits, options, message) => {
      const { grant, revoke, standing } = await start('0/d');
      await grant(10);
      await expect(revoke(credits, options)).rejects.toThrow(message);
      expect((await standing()).credits).toBe(10);
    });
  });

  describe('a charge with an id', () => {
    it('counts once for a caller, also in a later period', async () => {
      const { charge, limiter, clock } = await start('100/calendar-month', { keepUsage: true });
      await atOnce(4, (index) => charge(30, { id: index % 2 ? 7 : ' 7 ' }));
      await charge(5, { id: 8 });
      expect((await limiter.charge('api', 'bob', 30, { id: 7 })).remaining).toBe(70);
      clock.advance(20 * DAY);
      expect((await charge(30, { id: 7 })).remaining).toBe(100);
      expect(await limiter.pastUsage('api', 'ann')).toMatchObject([{ used: 35 }]);
    });

    it('cannot be refunded through its repeat', async () => {
      const { charge, limiter, standing } = await start('100/calendar-month');
      await charge(30, { id: 'job' });
      await limiter.settle(await charge(30, { id: 'job' }), 0);
      expect((await standing()).used).toBe(30);
    });

    it.each([{ id: '' }, { id: undefined }, { id: {} }, { key: 'job' }, 'job'])(
      'of %j is an error, and changes nothing',
      async (options) => {
        const { charge, standing } = await start('100/calendar-month');
        await expect(charge(30, options)).rejects.toThrow(/charge/);
        expect((await standing()).used).toBe(0);
      },
    );
  });

  it('gives no second quota when the anchor moves later while the first is spent', async () => {
    let anchor = '2029-12-20';
    const plan = () => ({ quota: 10, window: 'calendar-month', anchor });
    const { consume, limiter, clock } = await start('1/d', { plan });
    await consume(10);
    anchor = '2029-12-23';
    await limiter.refresh('ann');
    const days = await inTurn(30, async () => {
      const { allowed } = await consume(10);
      clock.advance(DAY);
      return allowed;
    });
    expect(days.filter(Boolean)).toHaveLength(1);
  });

  it.each([
    [{ window: '1y', anchor: '2031-06-01' }, '2032-01-15', '2032-06-01'],
    [{ window: '1y', timeZone: 'Asia/Tokyo' }, '2032-03-01', '2032-12-31T15:00Z'],
    [{ window: 'calendar-year' }, '2032-03-01', '2033-01-01'],
    [{ window: 'calendar-year', anchor: '2028-02-29' }, '2030-03-01', '2031-02-28'],
    [{ window: 'calendar-year', anchor: '2028-02-29' }, '2031-03-01', '2032-02-29'],
  ])('a year of %j that holds %s ends on %s', async (fields, now, end) => {
    const { consume, clock } = await start({ quota: 1, ...fields });
    clock.set(now);
    await consume();
    clock.set(Date.parse(end) - 1);
    expect(await consume()).toMatchObject({ allowed: false, retryAfterMs: 1 });
    clock.advance(1);
    expect((await consume()).allowed).toBe(true);
  });
});
