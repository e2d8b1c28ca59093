import { atOnce, inTurn, passed, STORES } from '../support/app';
import { withPolicy } from './with-policy';

const DAY = 86_400_000;

describe.each(STORES)('credits on the %s store', (store) => {
  async function start(fields = {}, options = {}) {
    const started = await withPolicy(store, { limit: '10/calendar-day', ...fields }, options);
    const { limiter } = started;
    const standing = async () => {
      const { used, credits } = (await limiter.usage('ann'))
        .filter(({ policy }) => policy === 'api')
        .at(-1);
      return { used, credits };
    };
    return {
      ...started,
      standing,
      grant: (credits, more?) => limiter.grant('api', 'ann', credits, more),
    };
  }

  it('are spent after the quota, and outlive the period and a reset', async () => {
    const { consume, grant, standing, clock, limiter } = await start();
    await grant(5);
    expect(await consume(8)).toMatchObject({ remaining: 7, limits: [{ used: 8, credits: 5 }] });
    expect(await consume(8)).toMatchObject({ allowed: false, remaining: 7, retryAfterMs: DAY });
    expect(await consume(3)).toMatchObject({ allowed: true, remaining: 4 });
    await limiter.reset('api', 'ann');
    expect(await standing()).toEqual({ used: 0, credits: 4 });
    clock.advance(5000 * DAY);
    expect(passed(await atOnce(20, () => consume(1)))).toBe(14);
  });

  it.each(['sliding-log', 'sliding-window', 'token-bucket', 'fixed-window'])(
    'extend only the longest limit under %s',
    async (algorithm) => {
      const { consume, grant, standing, clock } = await start({ limit: ['4/s', '2/d'], algorithm });
      await grant(100);
      expect(passed(await inTurn(6, () => consume(1)))).toBe(4);
      clock.advance(2000);
      expect((await consume(4)).allowed).toBe(true);
      expect(await standing()).toEqual({ used: 2, credits: 94 });
    },
  );

  it('are named to a prepaid customer who has too few', async () => {
    const { consume, grant } = await start({ limit: '0/calendar-month' });
    await grant(2);
    expect((await consume(3)).detail).toBe(
      'This request costs 3, and the limit is 0 with 2 credits left.',
    );
    await consume(2);
    expect((await consume(1)).detail).toMatch(/with 0 credits left/);
  });

  it('are granted once for an id, and stand in the history once', async () => {
    const { grant, standing, policies } = await start();
    const granted = await atOnce(5, () => grant(7, { id: 'pay_1', author: 'shop' }));
    expect(granted.filter(Boolean)).toHaveLength(1);
    expect(await grant('3', { id: 2 })).toBe(true);
    expect((await standing()).credits).toBe(10);
    expect(await policies.history()).toMatchObject([
      { action: 'grant', after: { credits: 3 } },
      { action: 'grant', author: 'shop', after: { credits: 7, id: 'pay_1' } },
    ]);
  });

  it('go soonest expiry first, and a refund returns to where it came from', async () => {
    const { consume, grant, standing, clock, limiter } = await start();
    await grant(20);
    await grant(5, { expires: '1h' });
    const [first] = [await consume(14), await consume(3)];
    await limiter.settle(first, 8);
    expect(await standing()).toEqual({ used: 8, credits: 22 });
    clock.advance(3_600_000);
    expect(await standing()).toEqual({ used: 8, credits: 18 });
  });

  it('are refunded after the period, and when the last was spent', async () => {
    const { consume, grant, standing, clock, limiter } = await start();
    await grant(5);
    const decision = await consume(15);
    clock.advance(DAY);
    await limiter.settle(decision, 0);
    expect(await standing()).toEqual({ used: 0, credits: 5 });
  });

  it('are kept when another policy refuses', async () => {
    const { grant, standing, limiter } = await start({}, { policies: { mail: { limit: '1/h' } } });
    await grant(5);
    await limiter.consume('mail', 'ann');
    expect((await limiter.consume(['api', 'mail'], 'ann', { cost: { api: 12 } })).allowed).toBe(
      false,
    );
    expect(await standing()).toEqual({ used: 0, credits: 5 });
  });

  it('pay for a charge before it runs a debt, and for the debt before anything else', async () => {
    const { consume, grant, standing, limiter } = await start();
    await grant(5);
    await limiter.charge('api', 'ann', 18);
    expect(await standing()).toEqual({ used: 13, credits: 0 });
    await grant(5);
    expect(passed(await inTurn(4, () => consume(1)))).toBe(2);
  });

  it.each([{}, { lease: true }, { sync: true }])(
    'end a refusal and a wait at once, with %j',
    async (fields) => {
      const { consume, grant, limiter } = await start(fields);
      await inTurn(12, () => consume(1));
      const waiting = limiter.acquire('api', 'ann');
      await grant(3);
      expect((await waiting).allowed).toBe(true);
      expect(passed(await inTurn(5, () => consume(1)))).toBe(2);
    },
  );

  it('are not lost to the cap on keys', async () => {
    const { consume, grant, standing } = await start({}, { maxKeys: 100 });
    await grant(5);
    await atOnce(500, (index) => consume(1, `user${index}`));
    expect((await standing()).credits).toBe(5);
  });

  it('can have 64 expiry times', async () => {
    const { grant, standing } = await start();
    await inTurn(64, (index) => grant(1, { expires: `${index + 1}h` }));
    await expect(grant(1, { id: 'last' })).rejects.toThrow(/64 different expiry times/);
    expect(await grant(1, { id: 'last', expires: '1h' })).toBe(true);
    expect((await standing()).credits).toBe(65);
  });

  it.each([
    [-5, {}, /number of credits.*-5.*whole number from 1/],
    [1.5, {}, /whole number/],
    [5, { id: undefined }, /grant's id/],
    [5, { id: ' ' }, /grant's id/],
    [5, { expires: 'soon' }, /expires.*duration/],
    [5, { expires: new Date(NaN) }, /expires.*a Date/],
    [5, { expiry: '1h' }, /Did you mean 'expires'|Use one of/],
  ])('refuse a grant of %j with %j', async (credits, options, message) => {
    const { grant, standing } = await start();
    await expect(grant(credits, options)).rejects.toThrow(message);
    expect((await standing()).credits).toBe(0);
  });
});
