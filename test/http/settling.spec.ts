import { Controller, Get } from '@nestjs/common';
import { RateLimit, RateLimitDecision } from 'nestjs-sluice';
import { atOnce, passed, SETUPS } from '../support/app';
import { PAIRS, remaining, serve, serveRoute } from '../support/routes';

const CLIENT = { ip: '127.0.0.1' };

/** Reserves 800 of 1,000 tokens, and settles at each `used` of the query in turn. */
async function startMetered(setup, tokens = {}) {
  const served = await serveRoute(setup, RateLimit('tokens'), {
    policies: { api: { limit: '5000/m' }, tokens: { limit: '1000/m', cost: 800, ...tokens } },
    global: 'api',
    handler: async ({ query }, decision) => {
      for (const used of [query.used ?? []].flat()) await served.limiter.settle(decision, used);
      return decision;
    },
  });
  const left = async (policy) => (await served.limiter.peek(policy, CLIENT)).remaining;
  return { ...served, left };
}

describe.each(SETUPS)('reserving and settling on $platform with $store', (setup) => {
  it('lets one of five parallel reservations through', async () => {
    const { call } = await startMetered(setup);
    expect(passed(await atOnce(5, () => call()))).toBe(1);
  });

  it('refunds what was not used, once, and shows the settled figure', async () => {
    const { call, left } = await startMetered(setup);
    const response = await call({}, { used: [100, 0] }).expect(200);
    expect([remaining(response), response.body.remaining]).toEqual([900, 900]);
    expect([await left('tokens'), await left('api')]).toEqual([900, 4999]);
    await call().expect(200);
  });

  it('runs a debt that delays later calls, not this one', async () => {
    const { call, clock } = await startMetered(setup, { algorithm: 'token-bucket' });
    const { headers } = await call({}, { used: 2200 }).expect(200);
    expect([headers['x-ratelimit-remaining'], headers['retry-after']]).toEqual(['0', undefined]);
    await call().expect(429).expect('retry-after', '120');
    clock.advance(120_000);
    await call().expect(200);
  });
});

describe.each(PAIRS)('where a settlement goes, on $platform with $store', (setup) => {
  it.each([
    ['is off', { mode: 'off' }],
    ['is in shadow mode', { mode: 'shadow' }],
    ['skips the request', { skip: () => true }],
    ['exempts the caller', { exempt: 'loopback' }],
    ['has no limit for the caller', { limit: 'unlimited' }],
  ])('not to a policy that counts requests, when the metered one %s', async (_name, tokens) => {
    const { call, left } = await startMetered(setup, tokens);
    await call({}, { used: 700 }).expect(200);
    expect(await left('api')).toBe(4999);
  });

  it('nowhere when the actual cost is bad, so the reservation stands', async () => {
    const { call, left, logs } = await startMetered(setup);
    await call({}, { used: -5 }).expect(500);
    expect(logs.join()).toContain("The actual cost is '-5'");
    expect(await left('tokens')).toBe(200);
  });

  it('to the policy that the parameter names', async () => {
    @Controller()
    class Reports {
      @RateLimit('rows', { cost: 10 })
      @RateLimit('bytes', { cost: 10 })
      @Get()
      async run(@RateLimitDecision('rows') rows, @RateLimitDecision('bytes') bytes) {
        await Promise.all([limiter.settle(rows, 3), limiter.settle(bytes, 40)]);
        return [rows.remaining, bytes.remaining];
      }
    }
    const policies = { rows: { limit: '100/m' }, bytes: { limit: '100/m' } };
    const { get, limiter } = await serve(setup, Reports, { policies });
    expect(remaining(await get('/').expect(200, [97, 60]))).toBe(60);
  });

  it('to the store alone, once the response has gone', async () => {
    let kept;
    const { call, limiter } = await serveRoute(setup, RateLimit({ limit: '100/m', cost: 50 }), {
      handler: (_request, decision) => void (kept = decision),
    });
    expect(remaining(await call())).toBe(50);
    await limiter.settle(kept, 10);
    expect(remaining(await call())).toBe(40);
  });
});
