import fc from 'fast-check';
import { atOnce, inTurn, PLATFORMS, SETUPS, START, testClock } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startRedis, until } from '../support/redis.cjs';
import { POSTS, READS, SECRET_KEY, startAdmin } from './admin-app';

const ANN = { user: 'ann' };

describe.each(SETUPS)('on $platform with the $store store', (setup) => {
  it('changes, lists and restores a policy', async () => {
    const { get, post, limiter } = await startAdmin(setup);
    await post('policies/set').expect(200);
    expect((await limiter.consume('api', ANN)).quota).toBe(1);
    expect((await get('policies')).body).toMatchObject([
      { name: 'api', changes: { limit: '1/m' }, options: { tiers: { pro: '50/m' } } },
      { name: 'login', options: { by: '(function)' } },
    ]);
    expect((await post('policies/restore')).body.changes).toEqual({});
    expect((await limiter.consume('api', ANN)).quota).toBe(5);
  });

  it('looks a caller up at no cost, resets it, bans it and frees it', async () => {
    const { get, post, limiter } = await startAdmin(setup, { clock: testClock() });
    await limiter.consume('api', ANN, { cost: 2 });
    for (const { body } of await inTurn(2, () => post('callers/look-up')))
      expect(body).toMatchObject({ caller: { id: 'u:ann' }, decision: { remaining: 3 } });
    expect((await post('callers/reset')).body.decision.remaining).toBe(5);
    expect((await post('overrides/set')).body.decision.reason).toBe('denied');
    expect((await get('overrides')).body).toMatchObject({
      overrides: [{ policy: 'api', limit: 'deny', expiresAt: START + 3_600_000 }],
      more: false,
    });
    expect((await get('overrides?policy=login')).body.overrides).toEqual([]);
    expect((await post('overrides/remove')).body.decision.allowed).toBe(true);
  });

  it('shows traffic and alerts, and no API key anywhere', async () => {
    const { get, post, limiter } = await startAdmin(setup);
    const caller = { apiKey: SECRET_KEY };
    await inTurn(6, () => limiter.consume('api', caller));
    expect((await get('stats')).body).toMatchObject({
      status: { store: setup.store, state: 'up' },
      policies: [{ counts: { allowed: 5, refused: 1 }, byRefusals: [{ kind: 'apiKey' }] }],
      nearLimit: [{ policy: 'api', remaining: 1 }],
    });
    const answers = [
      await post('overrides/set', { policy: 'api', caller, limit: '9/m' }).expect(200),
      await post('callers/look-up', { policy: 'login', caller }).expect(400),
      await post('callers/look-up', { policy: 'api', caller: [SECRET_KEY] }).expect(400),
      await post('callers/standing', { caller }).expect(200),
      await post('history', { caller }).expect(200, /override/),
      ...(await Promise.all(READS.map(get))),
    ];
    for (const { text } of answers) expect(text).not.toContain(SECRET_KEY.slice(8));
  });
});

it('lists a bounded number of overrides', async () => {
  const { get, policies } = await startAdmin();
  await atOnce(201, (user) => policies.override('api', { user }, { limit: 'deny' }));
  const { body } = await get('overrides');
  expect([body.overrides.length, body.more]).toEqual([200, true]);
});

it('pages through the history, and searches it by policy and caller', async () => {
  const { post, policies } = await startAdmin({ store: 'redis' });
  await policies.override('login', 'ann@example.com', { limit: 'deny', note: 'own key' });
  await policies.set('login', { limit: '9/m' }, { note: 'policy' });
  await inTurn(60, (at) =>
    policies.override('api', { user: `User-${at}` }, { limit: 'deny', note: at }),
  );
  const notes = async (body) =>
    (await post('history', body).expect(200)).body.map(({ note }) => note);
  expect(await notes({ skip: 58, max: 3 })).toEqual(['1', '0', 'policy']);
  expect(await notes({ policy: 'login', skip: 1 })).toEqual(['own key']);
  expect(await notes({ search: ' user-1', skip: 9 })).toEqual(['10', '1']);
  expect(await notes({ search: ['u:User-1', 'Ann@example.com'] })).toEqual(['1', 'own key']);
  await post('history', { skip: -1 }).expect(400, /skip is -1/);
});

it('answers 503 to a change while Redis is down, and still shows what it knows', async () => {
  const server = await forThisTest(startRedis());
  const { get, post } = await startAdmin({}, { redis: server.url, timeout: '1s' });
  await server.kill();
  await until(async () => (await get('stats').expect(200)).body.status.state === 'down');
  for (const route of Object.keys(POSTS).filter((name) => !/look-up|standing|preview/.test(name)))
    await post(route).expect(503, /Redis did not/);
  await get('overview').expect(200);
  expect((await post('callers/look-up')).body.decision.degraded).toBe(true);
});

it.each(PLATFORMS)('says what is wrong with bad input on %s', async (platform) => {
  const { get, post } = await startAdmin({ platform });
  const deep = `{"changes":${'['.repeat(20_000)}${']'.repeat(20_000)}}`;
  await get('overrides?policy=apj').expect(400, /Did you mean 'api'/);
  await post('policies/set', { policy: 'api' }).expect(400, /plain object/);
  await post('policies/set', { policy: 'api', change: {} }).expect(400, /Did you mean 'changes'/);
  await post('policies/set', { policy: 'api', changes: { limit: '5/M' } }).expect(400, /5\/M/);
  await post('policies/set', '{').type('json').expect(400);
  await post('policies/set', deep)
    .type('json')
    .expect(400, /levels deep/);
  await post('policies/set', { policy: 'x'.repeat(70_000) }).expect(413);
  await post('callers/reset', { policy: 'api' }).expect(400, /caller is missing/);
  await post('callers/reset', { policy: 'api', caller: 'x'.repeat(5000) }).expect(400, /4096/);
  await post('overrides/set', { ...POSTS['overrides/set'], for: 60 }).expect(400, /for is 60/);
});

describe('under random input', () => {
  const odd = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    fc.constantFrom('', '\ud800', -1, 1e308, [[]], [null], { toString: 1 }, [{ toString: 1 }]),
    fc.constant({ message: {}, then: 1, length: 1e9, inspect: 1 }),
  );
  const mostly = (valid) => fc.oneof({ arbitrary: valid, weight: 4 }, odd);
  const oneOf = (...values) => mostly(fc.constantFrom(...values));
  const someOf = (fields) =>
    mostly(
      fc
        .subarray(Object.entries(fields), { maxLength: Math.min(2, Object.keys(fields).length) })
        .chain((chosen) => fc.record(Object.fromEntries(chosen))),
    );
  const count = oneOf(0, 1, '5', 1e12);
  const span = oneOf('1s', '1h', 'calendar-day', '99999999d');
  const algorithm = oneOf('token-bucket', 'fixed-window', 'constructor');
  const rate = fc.record(
    { quota: count, window: span, burst: count, slots: count, algorithm, name: oneOf('a') },
    { requiredKeys: ['quota', 'window'] },
  );
  const single = fc.oneof(oneOf('5/m', 'deny', 'unlimited'), rate, someOf({ concurrent: count }));
  const limit = fc.oneof(single, fc.array(single, { maxLength: 2 }));
  const entries = (...keys) =>
    mostly(fc.dictionary(fc.constantFrom(...keys), limit, { maxKeys: 2 }));
  const changes = someOf({
    limit,
    algorithm,
    tiers: entries('pro', '', 'toString'),
    countries: entries('DE', 'xx'),
    cost: count,
    exempt: oneOf('10.0.0.0/8', ['::1/200']),
    block: span,
    mode: oneOf('shadow', 'off', 'enforce'),
    outage: oneOf('deny'),
    lease: fc.oneof(oneOf(true), someOf({ size: count, ttl: span })),
    sync: fc.oneof(oneOf(true), someOf({ every: span, overshoot: oneOf(0.1, '200%') })),
    nearLimit: oneOf(0.5, '200%'),
  });
  const policy = oneOf('api', 'api', 'login');
  const caller = someOf({
    user: oneOf('ann'),
    apiKey: oneOf(SECRET_KEY),
    ip: oneOf('::1'),
    id: oneOf('u:ann'),
    label: oneOf('ann'),
    tier: oneOf('pro'),
    country: oneOf('DE'),
  });
  const request = (routes, fields) => fc.tuple(fc.constantFrom(...routes), fc.record(fields));
  const requests = fc.oneof(
    { arbitrary: request(['policies/set', 'policies/preview'], { policy, changes }), weight: 4 },
    { arbitrary: request(['overrides/set'], { policy, caller, limit, for: span }), weight: 2 },
    request(
      ['callers/look-up', 'callers/standing', 'history', 'callers/reset', 'overrides/remove'],
      { policy, caller },
    ),
    fc.tuple(fc.constantFrom(...Object.keys(POSTS)), odd),
  );

  it.each([SETUPS[0], SETUPS[3]])('answers 200 or 400 on $platform and $store', async (setup) => {
    const { get, post, policies, limiter } = await startAdmin(setup);
    const seen = new Set();
    const property = fc.asyncProperty(requests, async ([route, body]) => {
      const before = policies.list();
      const { status } = await post(route, JSON.stringify(body)).type('json');
      seen.add(status);
      expect([200, 400]).toContain(status);
      if (status === 400) expect(policies.list()).toEqual(before);
      expect((await limiter.consume('api', ANN)).degraded).toBe(false);
    });
    await fc.assert(property, { seed: 6, numRuns: 600 });
    expect(seen).toEqual(new Set([200, 400]));
    for (const route of READS) await get(route).expect(200);
  });
});
