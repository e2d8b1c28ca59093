import { Controller, Get } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import { inTurn, START, STORES, storeOptions, testClock } from '../support/app';
import { until } from '../support/redis.cjs';
import { startAdmin } from './admin-app';

const ANN = { user: 'ann' };
const standings = async ({ post }, body) =>
  (await post('callers/standing', body).expect(200)).body.standings;

it("shows the tier and country that come with a caller's requests to another instance", async () => {
  @Controller()
  class Orders {
    @Get() @RateLimit('api') list() {}
  }
  const options = {
    ...storeOptions('redis'),
    identify: {
      user: ({ headers }) => headers['x-user'],
      tier: (_caller, request) => request.headers['x-tier'],
      country: { header: 'x-country' },
    },
    trustProxy: 1,
    policies: {
      api: { by: 'user', limit: '5/h', tiers: { pro: '600/h' }, countries: { DE: '50/d' } },
    },
  };
  const [serving, showing] = await inTurn(2, () => startAdmin({ controllers: [Orders] }, options));
  expect((await standings(showing, { caller: ANN }))[0].warnings).toEqual([
    expect.stringContaining('has failed'),
  ]);
  await inTurn(7, () =>
    serving.http.get('/').set({ 'x-user': 'ann', 'x-tier': 'pro', 'x-country': 'DE' }),
  );
  await until(async () => (await showing.stats.topCallers('api')).byRequests.length > 0);
  expect(await standings(showing, { caller: { id: 'u:ann' } })).toMatchObject([
    {
      source: 'Tier pro, as of its latest request',
      refuses: false,
      warnings: [],
      limits: [
        { used: 7, quota: 600 },
        { used: 7, quota: 50 },
      ],
    },
  ]);
});

it("shows an account's organisation and tier on an instance that has not seen its key", async () => {
  const options = {
    ...storeOptions('redis'),
    identify: { apiKey: { verify: () => ({ id: 'shop', org: 'acme', tier: 'pro' }) } },
    policies: {
      api: { by: 'apiKey', limit: '5/h', tiers: { pro: '600/h' } },
      quota: { by: 'org', limit: '9/d' },
    },
  };
  const [serving, showing] = await inTurn(2, () => startAdmin({}, options));
  await serving.limiter.consume('api', { apiKey: 'secret' });
  const listed = await until(async () => (await showing.stats.topCallers('api')).byRequests[0]);
  // This instance cannot look the tier up again, so it must not fall back on the base limit.
  await showing.limiter.refresh({ org: 'acme' });
  expect(await standings(showing, { caller: { id: listed.id } })).toMatchObject([
    { caller: { label: 'shop' }, source: 'Tier pro, as of its latest request' },
    { caller: { label: 'acme' } },
  ]);
});

it.each([
  [{ mode: 'shadow' }, 'api is in shadow mode'],
  [{ mode: 'off' }, 'api is off'],
  [{ exempt: '2001:db8::/32' }, 'api exempts this address'],
  [{}, undefined],
])('says whether a ban has an effect under %j', async (policy, noEffect) => {
  const app = await startAdmin({}, { policies: { api: { limit: '5/m', ...policy } } });
  const caller = { ip: '2001:db8::1' };
  await app.policies.override('api', caller, { limit: 'deny' });
  expect((await app.get('overrides')).body.overrides[0].noEffect).toBe(noEffect);
  expect((await standings(app, { caller }))[0].noEffect).toBe(noEffect);
  expect((await app.limiter.consume('api', caller)).allowed).toBe(noEffect !== undefined);
});

it('leaves out the policies that a customer shares with everyone, unless one is asked for', async () => {
  const policies = {
    all: { by: 'global', limit: '9/m' },
    own: { by: 'user', limit: '5/m' },
    door: { limit: '5/m' },
  };
  const app = await startAdmin({}, { policies });
  const names = async (body) => (await standings(app, body)).map(({ policy }) => policy);
  expect(await names({ caller: ANN })).toEqual(['own']);
  expect(await names({ caller: { id: 'g:all' }, policy: 'all' })).toEqual(['all']);
});

it('does not call a billing period a calendar month, or a soft limit a refusal', async () => {
  const limit = { quota: 2, window: 'calendar-month', anchor: '2025-01-17', soft: true };
  const app = await startAdmin({}, { policies: { api: { by: 'user', limit } } });
  await inTurn(3, () => app.limiter.consume('api', ANN));
  expect(await standings(app, { caller: ANN })).toMatchObject([
    { refuses: false, limits: [{ used: 3, quota: 2, period: 'monthly period', soft: true }] },
  ]);
});

describe.each(STORES)('a paying customer in the %s store', (store) => {
  const ACME = { org: 'acme' };
  const KEY = { apiKey: 'shop.secret' };
  const ACCOUNT = { account: 'shop' };
  const FEBRUARY = Date.UTC(2030, 1);
  const DAY = 86_400_000;

  async function start() {
    const clock = testClock();
    const bought = { plan: ['60/m', '1000/calendar-month'], tier: 'pro' };
    const verify = (key) => key === KEY.apiKey && { id: 'shop', org: 'acme', tier: bought.tier };
    const policies = {
      api: { by: 'apiKey', limit: '5/m', tiers: { pro: '50/m', max: '500/m' } },
      quota: {
        by: 'org',
        limit: '10/calendar-month',
        tiers: { pro: '20/calendar-month' },
        plan: () => bought.plan,
        keepUsage: true,
      },
      door: { limit: '5/m' },
      vendor: { by: 'global', limit: '5/m' },
    };
    const app = await startAdmin({ store }, { clock, policies, identify: { apiKey: { verify } } });
    const under = async (policy, caller) => (await standings(app, { policy, caller }))[0];
    return { ...app, clock, bought, under };
  }

  it('has its new plan and tier as soon as it is refreshed', async () => {
    const { limiter, bought, under, stats } = await start();
    await limiter.consume(['api', 'quota'], KEY);
    const [listed] = (await stats.topCallers('api')).byRequests;
    Object.assign(bought, { plan: '9000/calendar-month', tier: 'max' });
    await limiter.refresh(ACME);
    expect(await under('quota', ACME)).toMatchObject({ limits: [{ used: 1, quota: 9000 }] });
    for (const caller of [KEY, ACCOUNT, { id: listed.id }])
      expect(await under('api', caller)).toMatchObject({ source: 'Tier max' });
    bought.plan = undefined;
    await limiter.refresh(ACME);
    expect(await under('quota', ACME)).toMatchObject({ source: 'Base limit' });
  });

  it('is told that its plan hides its tier', async () => {
    const { under } = await start();
    expect((await under('quota', { ...ACME, tier: 'pro' })).warnings).toEqual([
      "Its plan comes first, so the tier 'pro' has no effect.",
    ]);
  });

  it("has its account's name and its organisation's policies, and shows no key", async () => {
    const { limiter, policies, post, get } = await start();
    const unseen = (await post('callers/standing', { caller: ACCOUNT })).body;
    expect(unseen.warnings).toEqual([expect.stringContaining('organisation is not known')]);
    await limiter.consume('api', KEY);
    await policies.override('api', ACCOUNT, { limit: 'deny' });
    const [{ caller }] = (await get('overrides')).body.overrides;
    const { body, text } = await post('callers/standing', { caller: { id: caller.id } });
    expect(body.standings.map((one) => [one.policy, one.caller.label])).toEqual([
      ['api', 'shop'],
      ['quota', 'acme'],
    ]);
    expect(text).not.toContain('secret');
  });

  it.each(['deny', 'unlimited', '120/m'])(
    'keeps its period, usage and credits in sight under the override %s',
    async (limit) => {
      const { limiter, policies, under, clock } = await start();
      const month = async () => (await under('quota', ACME)).limits.at(-1);
      expect(await month()).toMatchObject({ used: 0, resetAt: FEBRUARY });
      await limiter.consume('quota', ACME, { cost: 7 });
      await limiter.grant('quota', ACME, 30);
      await limiter.grant('quota', ACME, 20, { expires: '2d' });
      await policies.override('quota', ACME, { limit });
      expect(await month()).toMatchObject({ used: 7, resetAt: FEBRUARY, lifted: limit !== 'deny' });
      expect(await under('quota', ACME)).toMatchObject({
        refuses: limit === 'deny',
        credits: 50,
        lots: [{ amount: 20, expiresAt: START + 2 * DAY }, { amount: 30 }],
        days: [{ start: START, used: 7 }],
      });
      clock.set(FEBRUARY);
      expect(await month()).toMatchObject({ used: 0, resetAt: Date.UTC(2030, 2) });
      expect(await under('quota', ACME)).toMatchObject({ credits: 30, lots: [{ amount: 30 }] });
    },
  );

  it('shows a debt, which only a full reset erases', async () => {
    const { limiter, under, post } = await start();
    await limiter.charge('quota', ACME, 1200);
    expect(await under('quota', ACME)).toMatchObject({ debt: 200, refuses: true });
    await post('callers/reset', { policy: 'quota', caller: ACME, only: 'short' });
    expect(await under('quota', ACME)).toMatchObject({ debt: 200 });
    await post('callers/reset', { policy: 'quota', caller: ACME });
    expect(await under('quota', ACME)).toMatchObject({ debt: 0, refuses: false });
  });

  it.each([
    ['120/m', [60_000], false],
    ['unlimited', [], false],
    [['120/m', '2000/calendar-month'], [60_000, expect.any(Number)], true],
  ])('is told which windows the override %j would keep', async (limit, windows, spendsCredits) => {
    const { post, policies } = await start();
    const { body } = await post('overrides/preview', { policy: 'quota', caller: ACME, limit });
    expect(body).toMatchObject({ windows, spendsCredits });
    expect(await policies.history()).toEqual([]);
  });

  it('lists the policies that can ban a caller, and none that counts it with others', async () => {
    const { post } = await start();
    const reach = async (policy, caller) =>
      (await post('overrides/preview', { policy, caller, limit: 'deny' })).body.policies.map(
        ({ policy, countsFirst }) => [policy, ...countsFirst],
      );
    expect(await reach('door', { ip: '192.0.2.1' })).toEqual([
      ['api', 'apiKey'],
      ['quota', 'org'],
      ['door'],
    ]);
    expect(await reach('api', KEY)).toEqual([['api']]);
  });

  it("keeps the figures of an account's own tier when it is reset by its id", async () => {
    const { limiter, policies, post } = await start();
    await policies.set('api', { tiers: { pro: '900/d' } });
    await limiter.consume('api', KEY, { cost: 7 });
    const { caller } = await policies.lookUp('api', KEY);
    await post('callers/reset', { policy: 'api', caller: { id: caller.id } }).expect(200);
    expect((await policies.history())[0]).toMatchObject({
      caller,
      before: [{ name: 'api-1d', used: 7 }],
    });
  });

  it('is changed without an error although only its key could tell its tier', async () => {
    const { post } = await start();
    for (const route of ['callers/look-up', 'callers/reset', 'overrides/remove'])
      for (const [policy, caller] of [
        ['api', ACCOUNT],
        ['api', { id: 'a#0123456789abcdef' }],
        ['quota', ACME],
      ])
        await post(route, { policy, caller }).expect(200);
  });

  it('can have its short limits reset alone', async () => {
    const { limiter, post } = await start();
    await limiter.consume('quota', ACME, { cost: 7 });
    const { body } = await post('callers/reset', { policy: 'quota', caller: ACME, only: 'short' });
    expect(body.decision.limits).toMatchObject([{ used: 0 }, { used: 7 }]);
  });
});
