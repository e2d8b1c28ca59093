import { RateLimit } from 'nestjs-sluice';
import { atOnce, passed, SETUPS, statuses, storeOptions } from '../support/app';
import { afterTest } from '../support/cleanup';
import { PAIRS, serveRoute } from '../support/routes';

const ALGORITHMS = ['sliding-log', 'sliding-window', 'token-bucket', 'fixed-window'];

describe.each(SETUPS)('counting on $platform with $store', (setup) => {
  it('gives quota back as each call leaves the window', async () => {
    const { call, clock } = await serveRoute(setup, RateLimit({ limit: '10/10s' }));
    for (let second = 0; second < 10; second++) {
      await call().expect(200);
      clock.advance(second < 9 ? 1000 : 500);
    }
    await call().expect(429).expect('retry-after', '1');
    clock.advance(501);
    expect(await statuses(2, () => call())).toEqual([200, 429]);
  });

  it.each(ALGORITHMS)('%s admits one call of 1, though the clock steps back', async (algorithm) => {
    const { call, clock } = await serveRoute(setup, RateLimit({ limit: '1/m', algorithm }));
    expect(await statuses(2, () => call())).toEqual([200, 429]);
    for (const step of [-5000, -120_000, 126_000]) {
      clock.advance(step);
      await call().expect(429);
    }
  });

  it('admits exactly the quota of calls that arrive together', async () => {
    const { call } = await serveRoute(setup, RateLimit({ limit: '5/m' }));
    expect(passed(await atOnce(30, () => call()))).toBe(5);
  });
});

describe('two instances whose clocks differ', () => {
  const startTwo = (policy, options) => {
    const shared = { ...storeOptions('redis'), ...options };
    return atOnce(2, () => serveRoute({}, RateLimit(policy), shared));
  };

  it.each(ALGORITHMS)(
    'get no extra quota from %s across the edge of a window',
    async (algorithm) => {
      const instances = await startTwo({ limit: '4/m', algorithm });
      instances[1].clock.advance(-5000);
      const answers = await statuses(8, (n) => instances[n % 2].call());
      expect(answers).toEqual([200, 200, 200, 200, 429, 429, 429, 429]);
    },
  );

  it("go by Redis's clock", async () => {
    const [first, second] = await startTwo({ limit: '1/h' }, { clock: undefined });
    await first.call().expect(200);
    const ahead = jest.spyOn(Date, 'now').mockReturnValue(Date.now() + 7_200_000);
    afterTest(() => ahead.mockRestore());
    await second.call().expect(429);
  });
});

describe.each(PAIRS)('calendar quotas on $platform with $store', (setup) => {
  it.each([
    ['calendar-day', '2030-01-31T23:00:00Z', '2030-02-01T00:00:00Z'],
    ['calendar-month', '2030-01-31T23:00:00Z', '2030-02-01T00:00:00Z'],
    ['calendar-month', '2030-02-01T00:00:00Z', '2030-03-01T00:00:00Z'],
    ['calendar-month', '2032-02-28T12:00:00Z', '2032-03-01T00:00:00Z'],
    ['calendar-month', '2030-12-15T00:00:00Z', '2031-01-01T00:00:00Z'],
  ])('a %s used up at %s is whole at %s', async (window, spent, whole) => {
    const { call, clock } = await serveRoute(setup, RateLimit({ limit: { quota: 1, window } }));
    clock.set(spent);
    await call().expect(200);
    const wait = (Date.parse(whole) - Date.parse(spent)) / 1000;
    await call().expect(429).expect('retry-after', String(wait));
    clock.set(Date.parse(whole) - 1);
    await call().expect(429);
    clock.set(whole);
    await call().expect(200);
  });

  it("spends none of the month on a short limit's refusals", async () => {
    const limit = ['2/m', '3/calendar-month'];
    const { call, clock } = await serveRoute(setup, RateLimit({ limit }));
    expect(await statuses(4, () => call())).toEqual([200, 200, 429, 429]);
    clock.advance(60_000);
    await call().expect(200);
    await call().expect(429).expect('x-ratelimit-limit', '3');
  });
});
