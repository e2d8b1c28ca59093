import { atOnce, inTurn, passed, startLimiter, STORES, storeOptions } from '../support/app';
import { until } from '../support/redis.cjs';
import { withPolicy } from './with-policy';

const ACME = { org: 'acme' };
const warnings = (logs) => logs.filter((line) => line.startsWith('warn'));

describe.each(STORES)('a plan on the %s store', (store) => {
  async function start(plan, fields = {}, options = {}) {
    const started = await withPolicy(store, { by: 'org', limit: '2/m', plan, ...fields }, options);
    const quota = async (caller = ACME) => (await started.limiter.peek('api', caller)).quota;
    return { ...started, quota };
  }

  it.each([
    ['a limit', '5/m', 5],
    ['a list', ['9/s', { quota: 5n, window: 'calendar-month' }], 5],
    ['an object', { limit: '5/m', block: null }, 5],
    ['unlimited', 'unlimited', 8],
    ['a ban', 'deny', 0],
    ['nothing', null, 2],
    ['shadow mode', { limit: '1/m', mode: 'shadow' }, 8],
    ['no limiting', { limit: '1/m', mode: 'off' }, 8],
  ])('may give %s', async (_name, answer, admitted) => {
    const { consume, logs } = await start(async () => answer);
    expect(passed(await inTurn(8, () => consume(1, ACME)))).toBe(admitted);
    expect(warnings(logs)).toEqual([]);
  });

  it('that has been upgraded takes what a settlement adds, before any credits', async () => {
    let quota = 100;
    const { limiter, consume } = await start(async () => ({ quota, window: 'calendar-month' }));
    await limiter.grant('api', ACME, 100);
    const decision = await consume(90, ACME);
    quota = 1000;
    await limiter.refresh(ACME);
    await Promise.all([limiter.settle(decision, 150), limiter.settle(decision, 1)]);
    expect(await limiter.usage(ACME)).toMatchObject([{ used: 150, quota: 1000, credits: 100 }]);
    expect(decision).toMatchObject({ quota: 1000, remaining: 950 });
  });

  it("that has become 'unlimited' leaves the credits alone in a settlement", async () => {
    let plan = '100/calendar-month';
    const { limiter, consume } = await start(() => plan);
    await limiter.grant('api', ACME, 500);
    const decision = await consume(50, ACME);
    plan = 'unlimited';
    await limiter.refresh(ACME);
    await limiter.settle(decision, 550);
    plan = '1000/calendar-month';
    await limiter.refresh(ACME);
    expect(await limiter.usage(ACME)).toMatchObject([{ used: 550, credits: 500 }]);
  });

  it("that has ended leaves a settlement to the policy's own limit", async () => {
    let trial = '10/calendar-month';
    const { limiter, consume } = await start(() => trial, { limit: '1000/calendar-month' });
    await limiter.grant('api', ACME, 50);
    const decision = await consume(5, ACME);
    trial = undefined;
    await limiter.refresh(ACME);
    await limiter.settle(decision, 40);
    expect(await limiter.usage(ACME)).toMatchObject([{ used: 40, credits: 50 }]);
  });

  it("does not get a caller paused whose override is 'unlimited'", async () => {
    const { limiter, policies, consume } = await start(() => '100/calendar-month');
    await policies.override('api', ACME, { limit: 'unlimited' });
    await limiter.pause('api', ACME, '1h');
    expect((await consume(1, ACME)).allowed).toBe(true);
  });

  it('is not taken from another organisation that the caller names by the settlement', async () => {
    const { limiter, consume, quota, clock } = await start(({ org }) =>
      org === 'big' ? '900/h' : '100/h',
    );
    const caller = { ...ACME };
    const decision = await consume(5, caller);
    caller.org = 'big';
    clock.advance(60_000);
    await limiter.settle(decision, 7);
    expect([decision.quota, await quota()]).toEqual([100, 100]);
  });

  it.each([
    ['plan', ({ org }) => org && '1000/h', {}],
    ['tier', undefined, { by: 'ip', tiers: { pro: '1000/h' } }],
  ])(
    'leaves the %s as it was for a settlement after the key was revoked',
    async (_name, plan, fields) => {
      let account = { id: 'a1', org: 'acme', tier: 'pro' };
      const identify = { apiKey: { verify: async () => account } };
      const { limiter, consume, clock } = await start(plan, fields, { identify });
      const decision = await consume(5, { apiKey: 'secret', ip: '203.0.113.1' });
      account = undefined;
      clock.advance(40_000);
      await limiter.settle(decision, 400);
      expect(decision).toMatchObject({ quota: 1000, remaining: 600 });
    },
  );

  it.each(['an override', 'the plan'])(
    'keeps its books while %s bans the caller',
    async (banner) => {
      let plan = '100/calendar-month';
      const { limiter, policies, consume } = await start(() => plan);
      const decision = await consume(5, ACME);
      if (banner === 'the plan') plan = 'deny';
      else await policies.override('api', ACME, { limit: 'deny' });
      await limiter.refresh(ACME);
      await limiter.charge('api', ACME, 30);
      await limiter.settle(decision, 7);
      await limiter.pause('api', ACME, '1h');
      expect((await consume(1, ACME)).reason).toBe('denied');
      if (banner === 'an override') expect(await limiter.usage(ACME)).toMatchObject([{ used: 37 }]);
      expect(await limiter.usage(ACME)).toMatchObject([{ degraded: false }]);

      plan = '100/calendar-month';
      await Promise.all([limiter.refresh(ACME), policies.removeOverride('api', ACME)]);
      expect(await limiter.usage(ACME)).toMatchObject([{ used: 37 }]);
      expect(await consume(1, ACME)).toMatchObject({ reason: 'limit', retryAfterMs: 3_600_000 });
    },
  );

  it('gives way to an override whose quota is a BigInt, as from a database', async () => {
    const { policies, quota } = await start(() => '5/m');
    await policies.override('api', ACME, { limit: { quota: 9n, window: '1m' } });
    expect(await quota()).toBe(9);
  });

  it('may bring a block', async () => {
    const { consume } = await start(() => ({ limit: '1/m', block: '1h' }));
    expect((await inTurn(2, () => consume(1, ACME)))[1].retryAfterMs).toBe(3_600_000);
  });

  it('comes after an override and the limit of a call, and before a tier', async () => {
    const plan = ({ org }) => org === 'acme' && '5/m';
    const { limiter, policies, quota } = await start(plan, { tiers: { pro: '7/m' } });
    const brought = async () => (await limiter.consume('api', ACME, { limit: '6/m' })).quota;
    expect([await quota({ ...ACME, tier: 'pro' }), await quota({ org: 'b', tier: 'pro' })]).toEqual(
      [5, 7],
    );
    expect(await brought()).toBe(6);
    await policies.override('api', ACME, { limit: '9/m' });
    expect([await quota(), await brought()]).toEqual([9, 9]);
  });

  it("keeps a country's limits and ban", async () => {
    const { limiter, quota } = await start(() => '50/m', { countries: { BR: '3/m', AQ: 'deny' } });
    expect([await quota({ ...ACME, country: 'br' }), await quota()]).toEqual([3, 50]);
    expect(
      (await limiter.consume('api', { ...ACME, country: 'AQ' }, { limit: '9/m' })).reason,
    ).toBe('denied');
  });

  it("is looked up once for all of an organisation's users, and again after 30 s", async () => {
    const plan = jest.fn(async ({ org }) => `${org.length}00/m`);
    const { consume, clock } = await start(plan);
    await atOnce(20, (user) => consume(1, { ...ACME, user }));
    expect(plan).toHaveBeenCalledTimes(1);
    clock.advance(30_000);
    expect(await consume(1, ACME)).toMatchObject({ quota: 400, remaining: 379 });
    expect(plan).toHaveBeenCalledTimes(2);
  });

  it('serves only callers who agree in what it has read', async () => {
    const plan = jest.fn(async (caller) => (await null, caller.user === 'ann' ? '70/m' : '80/m'));
    const { quota } = await start(plan);
    const quotas = () => Promise.all(['ann', 'bob'].map((user) => quota({ ...ACME, user })));
    expect(await inTurn(4, quotas)).toEqual(Array(4).fill([70, 80]));
    expect(plan).toHaveBeenCalledTimes(4);
  });

  it("gets a key of the app's own, and is not misled by a hashed id", async () => {
    const { limiter, policies, quota } = await start(({ key }) => key === 'ann' && '5/m', {
      by: () => undefined,
    });
    const { caller } = await policies.lookUp('api', 'ann');
    await limiter.peek('api', { id: caller.id });
    expect(await quota('ann')).toBe(5);
  });

  it('follows a live change of its policy', async () => {
    const { consume, policies } = await start(() => '1/m');
    await consume(1, ACME);
    await policies.set('api', { block: '1h' });
    expect((await consume(1, ACME)).retryAfterMs).toBe(3_600_000);
  });

  it.each([
    ['throws', () => Promise.reject(new Error('no database')), 'no database'],
    ['does not parse', () => '5/fortnight', 'fortnight'],
    ['has no quota', () => ({ quota: undefined, window: '1m' }), 'quota is undefined'],
    ['has a quota that is no number', () => ({ quota: NaN, window: '1m' }), 'quota is NaN'],
    ['is a whole row', () => ({ id: 1, calls: 5 }), "'id'"],
    ['is a bare number', () => 0, 'is 0'],
    ['is true', () => true, 'true'],
    ['needs slots', () => ({ concurrent: 2 }), 'must have one too'],
  ])(
    'that %s is logged, and leaves the last good one or the base limit',
    async (_name, bad, cause) => {
      let plan = () => '5/m';
      const { quota, limiter, logs } = await start(() => plan());
      expect(await quota()).toBe(5);
      plan = bad;
      await limiter.refresh(ACME);
      expect([await quota(), await quota({ org: 'new' })]).toEqual([5, 2]);
      expect(warnings(logs)).toEqual([
        expect.stringMatching(`The plan of 'api' failed .*${cause}`),
      ]);
    },
  );

  it('that fails on a new instance gives a short wait and no block', async () => {
    let plan = () => Promise.reject(new Error('no database'));
    const { consume, limiter } = await start(() => plan(), { limit: '2/h', block: '1h' });
    const [, , refusal] = await inTurn(3, () => consume(1, ACME));
    expect(refusal).toMatchObject({ allowed: false, retryAfterMs: 1000 });
    expect(await limiter.usage(ACME)).toMatchObject([{ degraded: true }]);
    plan = () => '50/h';
    await limiter.refresh(ACME);
    expect(await consume(1, ACME)).toMatchObject({ allowed: true, remaining: 47 });
  });

  describe('refresh', () => {
    it('brings an upgrade at once, with usage kept, and leaves other callers cached', async () => {
      let limit = '50/m';
      const { consume, limiter, quota } = await start(async () => limit);
      await consume(10, ACME);
      await quota({ org: 'other' });
      limit = '500/m';
      expect(await quota()).toBe(50);
      await limiter.refresh(ACME);
      expect(await consume(1, ACME)).toMatchObject({ quota: 500, remaining: 489 });
      expect(await quota({ org: 'other' })).toBe(50);
    });

    it('outdates an answer that is still on its way', async () => {
      const answers = [];
      const { limiter, quota } = await start(
        () => new Promise((resolve) => answers.push(resolve)),
        {},
        { timeout: '5s' },
      );
      const early = quota();
      await until(() => answers.length === 1);
      await limiter.refresh(ACME);
      const late = quota();
      await until(() => answers.length === 2);
      answers[1]('500/m');
      answers[0]('50/m');
      expect([await early, await late, await quota()]).toEqual([50, 500, 500]);
    });

    it.each([ACME, { account: 'a1' }, { apiKey: 'secret' }])(
      'of %j reaches its keys and tiers',
      async (caller) => {
        let tier = 'free';
        const verify = jest.fn(async () => ({ id: 'a1', org: 'acme' }));
        const identify = { apiKey: { verify }, tier: async () => tier };
        const { limiter, quota } = await start(undefined, { tiers: { pro: '9/m' } }, { identify });
        expect(await quota({ apiKey: 'secret' })).toBe(2);
        tier = 'pro';
        await limiter.refresh(caller);
        expect(await quota({ apiKey: 'secret' })).toBe(9);
        expect(verify).toHaveBeenCalledTimes(2);
      },
    );

    it('loses nothing when more callers are refreshed than it remembers', async () => {
      let limit = '50/m';
      const { limiter, quota } = await start(() => limit);
      await quota();
      limit = '500/m';
      await limiter.refresh(ACME);
      await inTurn(10_001, (org) => limiter.refresh({ org }));
      expect(await quota()).toBe(500);
    });

    it('rejects a caller that names nobody', async () => {
      const { limiter } = await start(() => undefined);
      await expect(limiter.refresh({ org: undefined })).rejects.toThrow(/names nobody/);
    });
  });
});

it('answers with the base limit and a short wait while a plan hangs', async () => {
  const policy = { by: 'org', limit: '2/m', plan: () => new Promise(() => {}) };
  const { consume, logs } = await withPolicy('memory', policy, { timeout: '10ms' });
  expect(await consume(5, ACME)).toMatchObject({ allowed: false, quota: 2, retryAfterMs: 1000 });
  expect(warnings(logs)).toEqual([expect.stringContaining('no answer within 10 ms')]);
});

it('refreshes a plan on every instance', async () => {
  let limit = '50/m';
  const options = {
    ...storeOptions('redis'),
    policies: { api: { by: 'org', limit: '2/m', plan: async () => limit } },
  };
  const [first, second] = await inTurn(2, () => startLimiter(options));
  await second.limiter.consume('api', ACME, { cost: 10 });
  limit = '500/m';
  await first.limiter.refresh(ACME);
  await until(async () => (await second.limiter.peek('api', ACME)).remaining === 490);
});

it('keeps the plans of 100,000 customers, each with a quota of its own', async () => {
  let asked = 0;
  const plan = ({ org }) => (asked++, { quota: Number(org) + 10, window: '1h' });
  const { consume } = await withPolicy(
    'memory',
    { by: 'org', limit: '2/m', plan },
    { telemetry: false },
  );
  for (let round = 0; round < 2; round++)
    for (let org = 0; org < 100_000; org++) await consume(1, { org });
  expect([asked, (await consume(1, { org: 7 })).remaining]).toEqual([100_000, 14]);
}, 120_000);
