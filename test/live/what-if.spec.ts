import { RateLimitConfigError, RateLimitStoreError } from 'nestjs-sluice';
import { startProxy } from '../redis/proxy';
import {
  inTurn,
  sharedRedis,
  START,
  startLimiter,
  storeOptions,
  STORES,
  testClock,
} from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startRedis, until } from '../support/redis.cjs';

const HOUR = 3_600_000;
const SPAN = 6 * HOUR;

function seeded(seed) {
  return () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647;
}

const evenly = (from, count, gap) =>
  Array.from({ length: count }, (_, index) => from + index * gap);

function atRandom(random, perHour, from = 0, to = SPAN) {
  const times = [];
  for (let at = from; (at -= (Math.log(random()) * HOUR) / perHour) < to;) times.push(at);
  return times;
}

/** Each gives the times of one caller's requests. `size` has a long tail. */
const SHAPES = {
  bursts: (random, size) => evenly(random() * SPAN, 3 * size, 100),
  pollers: (random, size) => evenly((random() * HOUR) / size, 6 * size, HOUR / size),
  'random arrivals': (random, size) => atRandom(random, size),
  'jobs on a schedule': (random, size) => {
    const runsPerHour = [2, 4, 6, 12][Math.floor(random() * 4)];
    const runs = evenly(random() * HOUR, 6 * runsPerHour, HOUR / runsPerHour);
    return runs.flatMap((at) => evenly(at + random() * 2000, Math.ceil(size / runsPerHour), 100));
  },
  'bursts amid light use': (random, size) => [
    ...atRandom(random, 4),
    ...evenly(random() * SPAN, 3 * size, 300),
  ],
};

function trafficOf(shapes, callers = 60) {
  const random = seeded(7);
  const requests = Array.from({ length: callers }, (_, index) => {
    const size = Math.ceil(200 / (1 + index / 4));
    const times = shapes[index % shapes.length](random, size);
    return times.map((at) => ({ at: START + Math.round(at), user: `u${index}` }));
  });
  return requests.flat().sort((a, b) => a.at - b.at);
}

async function startWith(policy, options = {}, clock = testClock()) {
  const policies = { api: { by: 'user', limit: '10000/h', ...policy } };
  const started = await startLimiter({ ...options, clock, policies });
  const call = (user, more) => started.limiter.consume('api', { user, ...more });
  return { ...started, clock, call };
}

/** Sends the traffic under the real limit. A caller who stays at it counts once a window. */
async function replay(traffic, policy, costOf = () => 1) {
  const { limiter, clock } = await startWith(policy);
  const reachedAt = new Map();
  const found = { refused: 0, callers: 0 };
  for (const [index, { at, user }] of traffic.entries()) {
    clock.set(at);
    const { allowed, remaining } = await limiter.consume('api', { user }, { cost: costOf(index) });
    if (!allowed) found.refused++;
    const isFull = !allowed || remaining === 0;
    if (!isFull || at - (reachedAt.get(user) ?? 0) < 0.99 * HOUR) continue;
    reachedAt.set(user, at);
    found.callers++;
  }
  return found;
}

async function observe(traffic, policy, costOf = () => 1) {
  const { limiter, stats, clock } = await startWith(policy);
  for (const [index, { at, user }] of traffic.entries()) {
    clock.set(at);
    await limiter.consume('api', { user }, { cost: costOf(index) });
  }
  return stats;
}

function expectWithin(share, estimate, real) {
  expect(real).toBeGreaterThan(0);
  expect(Math.abs(estimate / real - 1)).toBeLessThanOrEqual(share);
}

describe('whatIf, against a replay under the real limit', () => {
  const cases = Object.keys(SHAPES).flatMap((shape) =>
    ['sliding-log', 'fixed-window', 'sliding-window'].map((algorithm) => [shape, algorithm]),
  );
  it.each(cases)('is near for %s under %s', async (shape, algorithm) => {
    const traffic = trafficOf([SHAPES[shape]]);
    const stats = await observe(traffic, { algorithm });
    // Whether a run of a job still sees the one of a window ago is a matter of seconds.
    const share = shape === 'jobs on a schedule' && algorithm !== 'fixed-window' ? 0.2 : 0.1;
    for (const limit of ['25/h', '70/h']) {
      const estimate = await stats.whatIf('api', limit);
      const real = await replay(traffic, { algorithm, limit });
      expect(estimate.requests).toBe(traffic.length);
      expectWithin(share, estimate.refused, real.refused);
      expectWithin(share, estimate.callers, real.callers);
    }
  });

  it.each([
    ['callers of every shape', {}, '45/h'],
    ['a present limit that refuses', { limit: '90/h' }, '45/h'],
    ['a trial in shadow mode', { limit: '90/h', mode: 'shadow' }, '45/h'],
    ['costs and an odd quota', { limit: '1M/h' }, '12345/h', (index) => 100 + (index % 7) * 50],
  ])('is right to a tenth for %s', async (_, policy, limit, ...[costOf]) => {
    const traffic = trafficOf(Object.values(SHAPES), 100);
    const estimate = await (await observe(traffic, policy, costOf)).whatIf('api', limit);
    const real = await replay(traffic, { limit }, costOf);
    expectWithin(0.1, estimate.refused, real.refused);
    expectWithin(0.1, estimate.callers, real.callers);
  });

  it('adds up instances that each see a part of every caller, after they have gone', async () => {
    const traffic = trafficOf(Object.values(SHAPES), 40);
    const [options, clock, random] = [storeOptions('redis'), testClock(), seeded(3)];
    const instances = await inTurn(3, () => startWith({}, options, clock));
    for (const { at, user } of traffic) {
      clock.set(at);
      await instances[Math.floor(random() * 3)].call(user);
    }
    for (const { module } of instances) await module.close();

    const estimate = await (await startWith({}, options, clock)).stats.whatIf('api', '45/h');
    const real = await replay(traffic, { limit: '45/h' });
    expect(estimate).toMatchObject({ requests: traffic.length, since: traffic[0].at });
    expectWithin(0.1, estimate.refused, real.refused);
    expectWithin(0.1, estimate.callers, real.callers);
  }, 120_000);
});

describe.each(STORES)('whatIf on %s', (store) => {
  const start = (policy) => startWith(policy, storeOptions(store));

  it('covers the last day', async () => {
    const { stats, call, clock } = await start();
    await inTurn(5, () => call('ann'));
    clock.advance(23.5 * HOUR);
    await inTurn(4, () => call('bob'));
    const both = { requests: 9, refused: 3, callers: 2, since: START };
    expect(await stats.whatIf('api', ' 3 per Hour ')).toEqual(both);
    clock.advance(2 * HOUR);
    const bobs = { requests: 4, refused: 1, callers: 1, since: START + 23.5 * HOUR };
    expect(await stats.whatIf('api', { quota: 3, window: '60m' })).toEqual(bobs);
  });

  it('keeps tiers and windows apart, and leaves out callers with limits of their own', async () => {
    const { stats, call, policies } = await start({
      limit: ['50/m', '100/calendar-month'],
      tiers: { pro: '500/m' },
      plan: ({ user }) => (user === 'planned' ? '70/m' : undefined),
    });
    await policies.override('api', { user: 'overridden' }, { limit: '60/m' });
    for (const user of ['planned', 'overridden', 'ann']) await inTurn(5, () => call(user));
    await inTurn(4, () => call('bob', { tier: 'no such tier' }));
    await inTurn(8, () => call('cat', { tier: 'pro' }));
    expect(await stats.whatIf('api', '3/m')).toMatchObject({ requests: 9, refused: 3 });
    expect(await stats.whatIf('api', '4/calendar-month')).toMatchObject({ refused: 1, callers: 2 });
    const pro = await stats.whatIf('api', '3/m', { tier: ' PRO' });
    expect(pro).toMatchObject({ requests: 8, refused: 5, callers: 1 });
  });

  it('refuses nothing that credits would pay for', async () => {
    const { stats, call, limiter } = await start({ limit: '5/h' });
    await limiter.grant('api', { user: 'ann' }, 100);
    await inTurn(8, () => call('ann'));
    expect(await stats.whatIf('api', '3/h')).toMatchObject({ requests: 8, refused: 0, callers: 0 });
  });

  it('counts what is settled, and no charge as a refusal', async () => {
    const { stats, call, limiter } = await start();
    await limiter.settle(await call('ann'), 5000);
    await limiter.settle(await limiter.consume('api', { user: 'bob' }, { cost: 5000 }), 10);
    await limiter.settle(await call('cat'), 0);
    await limiter.charge('api', { user: 'dan' }, 700);
    expect(await stats.whatIf('api', '100/h')).toMatchObject({
      requests: 3,
      refused: 1,
      callers: 2,
    });
    expect(await stats.whatIf('api', '1/h')).toMatchObject({ callers: 3 });
    expect(await stats.suggest('api')).toMatchObject([{ median: 700, max: 5000 }]);
  });

  it('starts afresh under a higher quota, since the old one has cut the usage short', async () => {
    const { stats, call, policies, clock } = await start({ limit: '2/h' });
    await inTurn(9, () => call('ann'));
    clock.advance(1000);
    await policies.set('api', { limit: '100/h', mode: 'shadow' });
    await inTurn(9, () => call('bob'));
    const since = START + 1000;
    expect(await stats.whatIf('api', '5/h')).toEqual({
      requests: 9,
      refused: 4,
      callers: 1,
      since,
    });
  });

  it('keeps what it has seen under a lower quota', async () => {
    const { stats, call, policies } = await start();
    await inTurn(3, () => call('ann'));
    await policies.set('api', { limit: '5/h' });
    await inTurn(4, () => call('ann'));
    expect(await stats.whatIf('api', '5/h')).toMatchObject({ requests: 7, refused: 2, callers: 1 });
  });
});

describe('whatIf over instances', () => {
  it.each([{ sync: true }, { lease: { size: 20, ttl: '1s' } }])(
    'counts under %j',
    async (policy) => {
      const { stats, call } = await startWith(policy, storeOptions('redis'));
      await inTurn(300, () => call('ann'));
      const { requests, refused } = await stats.whatIf('api', '100/h');
      expect(requests).toBe(300);
      expectWithin(0.1, refused, 200);
    },
  );

  it("has a running instance's decisions soon, once, in keys that expire", async () => {
    const options = storeOptions('redis');
    const [one, other] = await inTurn(2, () => startWith({}, options));
    await inTurn(5, () => one.call('ann'));
    const read = ({ stats }) => stats.whatIf('api', '3/h');
    await until(async () => (await read(other)).requests > 0);
    for (const instance of [one, other])
      expect(await read(instance)).toMatchObject({ requests: 5, refused: 2 });
    const redis = sharedRedis();
    const [key, ...more] = await redis.keys(`${options.prefix}:1:{fleet}usage:*`);
    expect(more).toEqual([]);
    expect(await redis.pttl(key)).toBeGreaterThan(24 * HOUR);
  });

  it('rejects while Redis is down', async () => {
    const server = await forThisTest(startRedis());
    const proxy = await startProxy(server);
    const { stats } = await startWith({}, { redis: proxy.url });
    proxy.holdsRequests = true;
    await expect(stats.whatIf('api', '3/h')).rejects.toThrow(RateLimitStoreError);
  });
});

describe('what whatIf cannot tell', () => {
  it.each([
    [{}, ['3/m'], /no sliding or fixed window of 1m.*limit: '3\/m', mode: 'shadow'/],
    [{ algorithm: 'token-bucket' }, ['3/h'], /no sliding or fixed window of 1h.*mode: 'shadow'/],
    [{ limit: '2/h' }, ['3/h'], /usage stops at the present 2\/h.*mode: 'shadow'/],
    [{}, [['3/h', '1/m']], /give one rate/],
    [{}, ['unlimited'], /give one rate/],
    [{ tiers: { pro: 'unlimited' } }, ['3/h', { tier: 'pro' }], /the tier 'pro' of 'api' has no/],
    [{}, ['lots'], /The limit is 'lots'/],
    [{ tiers: { pro: '9/h' } }, ['3/h', { tier: 'gold' }], /'gold': the tiers of 'api' are: pro/],
    [{}, ['3/h', { teir: 'pro' }], /tier/],
  ])('under %j, given %j', async (policy, args, message) => {
    const { stats, call } = await startWith(policy);
    await inTurn(3, () => call('ann'));
    const error = await stats.whatIf('api', ...args).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(RateLimitConfigError);
    expect(error.message).toMatch(message);
  });

  it('needs telemetry', async () => {
    const { stats } = await startWith({}, { telemetry: false });
    await expect(stats.whatIf('api', '3/h')).rejects.toThrow(/telemetry is false/);
  });
});

describe('suggest', () => {
  /** The nth of 2,000 callers sends 280 / n requests, and at least 2. */
  async function withCallers(policy, count = 2000) {
    const started = await startWith(policy);
    for (let n = 1; n <= count; n++)
      await inTurn(Math.max(2, Math.floor(280 / n)), () => started.call(`u${n}`));
    return started;
  }

  it('gives a round limit that about one caller in a thousand reaches', async () => {
    const { stats, policies } = await withCallers({ limit: ['10000/h', '1M/calendar-month'] });
    const [hour, month] = await stats.suggest('api');
    expect(hour).toEqual({ window: '1h', median: 2, p99: 14, max: 280, limit: '100/h' });
    expect(await stats.whatIf('api', hour.limit)).toMatchObject({ callers: 2 });
    expect(month).toMatchObject({ window: 'calendar-month', limit: undefined });
    expect(month.reason).toMatch(/seen too little/);
    await policies.set('api', { limit: hour.limit });
  });

  it.each([
    ['few callers', {}, 20, /seen too little: 20 callers/],
    ['no callers', {}, 0, /seen too little: 0 callers/],
    ['callers whom the present limit stops', { limit: '10/h' }, 200, /reaches 10\/h.*shadow/],
  ])('gives no limit for %s, and says why', async (_, policy, count, reason) => {
    const [found] = await (await withCallers(policy, count)).stats.suggest('api');
    expect(found).toMatchObject({ limit: undefined, reason: expect.stringMatching(reason) });
  });

  it('says how to get a window for a policy that has none', async () => {
    const { stats } = await startWith({ limit: { concurrent: 3 } });
    await expect(stats.suggest('api')).rejects.toThrow(/no sliding or fixed window.*shadow/);
  });
});
