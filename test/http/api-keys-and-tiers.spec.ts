import { UseGuards } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import {
  atOnce,
  gate,
  inTurn,
  passed,
  SETUPS,
  sharedRedis,
  statuses,
  storeOptions,
} from '../support/app';
import { until } from '../support/redis.cjs';
import { as, AuthGuard, from, PAIRS, quotaHeaders, serveRoute } from '../support/routes';

const key = (text) => ({ 'x-api-key': text });
const limitOf = (response) => Number(response.headers['x-ratelimit-limit']);
const PLANS = { limit: '2/m', tiers: { pro: '5/m', enterprise: 'unlimited' } };

const byKey = (setup, verify, options) =>
  serveRoute(setup, RateLimit({ by: 'apiKey', ...PLANS }), {
    identify: { apiKey: { verify } },
    ...options,
  });
const byUser = (setup, tier, options) =>
  serveRoute(setup, [UseGuards(AuthGuard), RateLimit({ by: 'user', ...PLANS })], {
    identify: { tier },
    ...options,
  });

describe.each(SETUPS)('API keys and tiers on $platform with $store', (setup) => {
  it('counts made-up keys, and no key at all, by address', async () => {
    const { call } = await byKey(setup, async (given) => given === 'real');
    expect(passed(await inTurn(20, (n) => call(key(`made-up-${n}`))))).toBe(2);
    await call(key('real')).expect(200);
    for (const address of ['192.0.2.1', '192.0.2.2'])
      expect(passed(await inTurn(3, () => call(from(address))))).toBe(2);
  });

  it('lets a refused user through on the request after an upgrade, with its usage', async () => {
    let plan = 'free';
    const { call } = await byUser(setup, async () => plan);
    expect(await statuses(3, () => call(as('ann')))).toEqual([200, 200, 429]);
    plan = 'pro';
    expect(await statuses(4, () => call(as('ann')))).toEqual([200, 200, 200, 429]);
  });

  it('lets a refused key through on the request after an upgrade', async () => {
    let tier = 'free';
    const { call } = await byKey(setup, async () => ({ id: 'acme', tier }));
    expect(await statuses(3, () => call(key('k1')))).toEqual([200, 200, 429]);
    tier = 'pro';
    await call(key('k1')).expect(200);
  });
});

describe.each(PAIRS)('look-ups on $platform with $store', (setup) => {
  it("shares one counter among an account's keys", async () => {
    const { call } = await byKey(setup, () => ({ id: 7 }));
    expect(await statuses(3, (n) => call(key(`key-${n}`)))).toEqual([200, 200, 429]);
  });

  it('takes any key from a header of its own when verify is false', async () => {
    const identify = { apiKey: { header: 'Authorization', verify: false } };
    const { call } = await byKey(setup, undefined, { identify });
    const values = ['Bearer a', 'bearer  a', 'a', 'Bearer b'];
    const answers = await statuses(4, (n) => call({ authorization: values[n] }));
    expect(answers).toEqual([200, 200, 429, 200]);
  });

  it('counts by the first of a list that the caller has', async () => {
    const { call } = await serveRoute(
      setup,
      RateLimit({ by: ['apiKey', 'user', 'ip'], limit: '1/m' }),
      { identify: { apiKey: { verify: () => true }, user: ({ headers }) => headers['x-user'] } },
    );
    const callers = [{ ...key('ann'), ...as('ann') }, as('ann'), {}];
    expect(await statuses(6, (n) => call(callers[n % 3]))).toEqual([200, 200, 200, 429, 429, 429]);
  });

  it('gives each tier its limit, and any other the base limit', async () => {
    const { call } = await byUser(setup, ({ user }) => user);
    const limits = await inTurn(4, (n) => call(as(['pro', 'PRO', 'gold', 'constructor'][n])));
    expect(limits.map(limitOf)).toEqual([5, 5, 2, 2]);
    expect(quotaHeaders(await call(as('enterprise')).expect(200))).toEqual([]);
  });

  describe.each([
    { name: 'verify', start: byKey, caller: key('secret-key'), pro: { id: 1, tier: 'pro' } },
    { name: 'tier', start: byUser, caller: as('ann'), pro: 'pro' },
  ])('$name', ({ start, caller, pro }) => {
    it('is asked once for requests that arrive together, and again when the answer is old', async () => {
      const { open, opened } = gate();
      const lookUp = jest.fn(() => opened);
      const { call, clock, app } = await start(setup, lookUp);
      let arrived = 0;
      app.getHttpServer().on('request', () => arrived++);
      const answers = atOnce(3, () => call(caller));
      await until(() => arrived === 3);
      open(pro);
      expect((await answers).map(limitOf)).toEqual([5, 5, 5]);
      await call(caller);
      expect(lookUp).toHaveBeenCalledTimes(1);
      clock.advance(60_000);
      await call(caller);
      expect(lookUp).toHaveBeenCalledTimes(2);
    });

    it('is not asked for every request of a caller who keeps being refused', async () => {
      const lookUp = jest.fn(async () => pro);
      const { call } = await start(setup, lookUp);
      expect(passed(await inTurn(30, () => call(caller)))).toBe(5);
      expect(lookUp.mock.calls.length).toBeLessThanOrEqual(6);
    });

    it('gives the base limit while it fails, and recovers', async () => {
      const lookUp = jest.fn(async () => pro).mockRejectedValueOnce(new Error('no database'));
      const { call, clock, logs } = await start(setup, lookUp);
      expect(limitOf(await call(caller).expect(200))).toBe(2);
      expect(logs).toContainEqual(expect.stringMatching(/^warn: identify.* \(no database\)/));
      clock.advance(1000);
      expect(limitOf(await call(caller))).toBe(5);
    });

    it('gives the base limit while it hangs, and uses the late answer', async () => {
      const { open, opened } = gate();
      // The timeout is Redis's too, and must not make a busy machine look like an outage.
      const { call } = await start({ ...setup, store: 'memory' }, () => opened, {
        timeout: '20ms',
      });
      expect(limitOf(await call(caller).expect(200))).toBe(2);
      open(pro);
      expect(limitOf(await call(caller))).toBe(5);
    });
  });
});

it("keeps a key's text out of Redis, logs and events", async () => {
  const options = storeOptions('redis');
  const verify = (given) => {
    if (given === 'secret-broken') throw new Error(`cannot find ${given}`);
    return given === 'secret-real';
  };
  const { call, logs, events } = await byKey({}, verify, options);
  const refused = [];
  events.refused$.subscribe((event) => refused.push(event));
  for (const text of ['secret-real', 'secret-made-up', 'secret-broken'])
    await statuses(3, () => call(key(text)));

  const keys = await sharedRedis().keys(`${options.prefix}*`);
  expect(keys).toContainEqual(expect.stringContaining('Routes.route:a#'));
  expect(refused[0].caller.kind).toBe('apiKey');
  expect(logs.join()).toContain('cannot find ***');
  expect(JSON.stringify([keys, logs, refused])).not.toContain('secret');
});
