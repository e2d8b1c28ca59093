import { validate } from '@readme/openapi-parser';
import Ajv from 'ajv';
import { CALLER_FIELDS } from '../../lib/callers/given-caller';
import { Relay } from '../soak/relay.cjs';
import { atOnce, inTurn, SETUPS, storeOptions, testClock } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { prepareRedis, startRedis, until } from '../support/redis.cjs';
import { startGateway, TOKEN } from './app';

const ANN = { user: 'ann' };
const policies = {
  tokens: { by: 'user', limit: '1000/m', tiers: { pro: ['5000/h', '9000/calendar-month'] } },
  calls: { by: 'user', limit: '3/m', keepUsage: true },
  slots: { by: 'server', limit: { concurrent: 1 } },
};

async function start(setup, options) {
  const clock = options?.clock ?? testClock();
  const started = await startGateway(setup, { clock, policies, ...options });
  const { post, limiter } = started;
  return {
    ...started,
    clock,
    reserve: async (cost, caller = ANN) =>
      (await post('consume', { policy: 'tokens', caller, cost }).expect(200)).body.reservation,
    left: async (caller = ANN) => (await limiter.peek('tokens', caller)).remaining,
  };
}

describe.each(SETUPS)('the JSON routes on $platform and the $store store', (setup) => {
  it('settle one number under the policies that were given a cost', async () => {
    const { post, limiter, left } = await start(setup);
    const ask = { policy: ['calls', 'tokens'], caller: ANN, cost: { tokens: 900 } };
    const { reservation } = (await post('consume', ask).expect(200)).body;
    await post('settle', { reservation, cost: 700 }).expect(200);
    expect([await left(), (await limiter.peek('calls', ANN)).remaining]).toEqual([300, 2]);
  });

  it('ask for a tier that only a key can tell, and take null for none', async () => {
    const { post } = await start(setup, {
      identify: { apiKey: { verify: () => ({ id: 'a1', org: 'acme', tier: 'pro' }) } },
      policies: { tokens: { ...policies.tokens, by: 'org' } },
    });
    const consume = (caller) => post('consume', { policy: 'tokens', caller });
    await consume({ org: 'acme' }).expect(400, /apiKey or its tier/);
    expect((await consume({ org: 'acme', tier: null }).expect(200)).body.quota).toBe(1000);
  });

  it('refuse an id that JSON has rounded', async () => {
    const { post } = await start(setup);
    const { body } = await post('consume', { policy: 'calls', caller: { user: 2 ** 60 } }).expect(
      400,
    );
    expect(body.message).toContain('Send it as a string');
  });

  it('consume, settle, charge and read usage, as their OpenAPI document says', async () => {
    const { http, post, clock, policies } = await start(setup);
    const { body: document } = await http.get('/rate-limit/openapi.json').set(TOKEN).expect(200);
    expect(await validate(structuredClone(document))).toMatchObject({ valid: true });
    const { components, paths } = document;
    const ajv = new Ajv();
    const expectFit = ({ content }, value) => {
      ajv.validate({ ...content['application/json'].schema, components }, value);
      expect(ajv.errors).toBeNull();
    };
    async function call(route, body, status) {
      const { requestBody, responses } = paths[`/${route}`].post;
      const answer = await post(route, body).expect(status);
      expectFit(requestBody, body);
      expectFit(responses[status] ?? responses.default, answer.body);
      return answer;
    }

    const ask = { policy: ['tokens', 'calls'], caller: ANN, cost: { tokens: 600 } };
    const first = await call('consume', ask, 200);
    expect(first.body).toMatchObject({ allowed: true, remaining: 2, policy: 'calls' });
    expect(await call('consume', ask, 429)).toMatchObject({
      headers: { 'retry-after': '60', 'x-ratelimit-remaining': '400' },
      body: { allowed: false, reason: 'limit', retryAfter: 60, policy: 'tokens' },
    });
    const settlement = { reservation: first.body.reservation, cost: { tokens: 1200 } };
    expect((await call('settle', settlement, 200)).body.remaining).toBe(0);
    await call('settle', settlement, 409);
    const { usage } = (await call('usage', { caller: ANN }, 200)).body;
    expect(usage.filter(({ policy }) => policy !== 'slots')).toMatchObject([
      { policy: 'tokens', used: 1200 },
      { policy: 'calls', used: 1 },
    ]);

    await call('consume', { policy: 'tokens', caller: { user: 1 }, cost: 1001 }, 429);
    await policies.override('calls', ANN, { limit: 'deny' });
    await call('consume', { policy: 'calls', caller: ANN }, 403);
    await policies.override('calls', ANN, { limit: 'unlimited' });
    const { reservation } = (await call('consume', { policy: 'calls', caller: ANN }, 200)).body;
    await call('settle', { reservation, cost: 5 }, 200);
    clock.advance(3_600_000);
    await call('settle', settlement, 410);
    await call('consume', { policy: 'none', caller: 'key' }, 400);

    const bob = { policy: 'calls', caller: { user: 'bob' } };
    await inTurn(2, () => call('charge', { ...bob, cost: 30, id: 'job' }, 200));
    const query = { ...bob, by: 'period', from: '2030-01-01' };
    const { usage: rows } = (await call('past-usage', query, 200)).body;
    expect(rows).toMatchObject([{ start: Date.UTC(2030, 0, 1), used: 30, final: false }]);
    await call('past-usage', { ...query, to: '2029-12-01' }, 400);
    await call('past-usage', { ...query, policy: 'tokens' }, 400);

    const fieldsOf = (name) => Object.keys(components.schemas[name].properties).sort();
    expect([...Object.keys(first.body.limits[0]), 'credits'].sort()).toEqual(fieldsOf('Limit'));
    expect(Object.keys(usage[0]).sort()).toEqual(fieldsOf('Usage'));
    expect(Object.keys(rows[0]).sort()).toEqual(fieldsOf('PastUsage'));
    expect(Object.keys(components.schemas.Caller.oneOf[0].properties)).toEqual(CALLER_FIELDS);
  });

  it('refund a reservation to the credits and the billing period that it came from', async () => {
    const limit = {
      quota: 10,
      window: 'calendar-month',
      anchor: '2029-01-20',
      timeZone: 'Asia/Tokyo',
    };
    const { limiter, reserve, post } = await start(setup, {
      policies: { tokens: { by: 'user', limit } },
    });
    await limiter.grant('tokens', ANN, 5);
    await post('settle', { reservation: await reserve(14), cost: 7 }).expect(200);
    expect(await limiter.usage(ANN)).toMatchObject([
      { used: 7, credits: 5, resetAt: Date.parse('2030-01-19T15:00Z') },
    ]);
  });

  it('say what is wrong with a request, and change nothing', async () => {
    const { http, post, reserve, left } = await start(setup);
    const reservation = await reserve(100);
    const ask = { policy: 'tokens', caller: ANN };
    for (const [route, body, status, message] of [
      ['consume', { ...ask, policy: ['tokens', 'cals'] }, 400, /Did you mean 'calls'/],
      ['consume', { ...ask, policy: ['tokens', 'slots'] }, 400, /when your work ends/],
      ['consume', { ...ask, policy: undefined }, 400, /The policy is undefined/],
      ['consume', { ...ask, policy: [] }, 400, /The policies/],
      ['consume', { ...ask, caller: undefined }, 400, /caller is missing/],
      ['consume', { ...ask, caller: { user: { $ne: 1 } } }, 400, /malformed/],
      ['consume', { ...ask, cost: -1 }, 400, /The cost is -1/],
      ['consume', { ...ask, limit: '9/s' }, 400, /no such option/],
      ['consume', [], 400, /plain object/],
      ['consume', { ...ask, caller: 'x'.repeat(70_000) }, 413, /over 65536/],
      ['usage', {}, 400, /caller is missing/],
      ['settle', { cost: 0 }, 400, /not valid/],
      ['settle', { reservation }, 400, /The actual cost is undefined/],
      ['settle', { reservation, cost: 1.5 }, 400, /whole number/],
      ['settle', { reservation, cost: { calls: 0 } }, 400, /not among those/],
    ])
      await post(route, body).expect(status, message);
    const raw = (type, body) => http.post('/rate-limit/consume').set(TOKEN).type(type).send(body);
    await raw('json', '{"policy":').expect(400);
    await raw('text', JSON.stringify(ask)).expect(415);
    await post('consume', ask).set('origin', 'https://elsewhere.example').expect(403);

    expect(await left()).toBe(900);
    await post('settle', { reservation, cost: 10 }).expect(200);
    expect(await left()).toBe(990);
  });

  it('take no reservation that is altered, or from another limiter', async () => {
    const { post, reserve, left } = await start(setup);
    const [small, large] = [await reserve(1), await reserve(500)].map((text) => text.split('.'));
    const forgeries = [
      await (await start(setup)).reserve(500),
      ...[1, 3, 4].map((part) => large.with(part, small[part]).join('.')),
      large.with(2, '9'.repeat(13)).join('.'),
      large.slice(0, 4).join('.'),
      `${large.join('.')}=`,
      'é'.repeat(43),
      '',
    ];
    for (const reservation of forgeries)
      await post('settle', { reservation, cost: 0 }).expect(400, /not valid/);
    expect(await left()).toBe(499);
  });

  it('refund nothing from a counter that has been reset since', async () => {
    const { post, reserve, left, limiter, clock } = await start(setup);
    const reservation = await reserve(500);
    clock.advance(10);
    await limiter.reset('tokens', ANN);
    await reserve(700);
    await post('settle', { reservation, cost: 0 }).expect(200);
    expect(await left()).toBe(300);
  });
});

describe('a reservation', () => {
  it('raises an alert only when its real cost is known', async () => {
    const { post, reserve, events } = await start({});
    const left = [];
    events.nearLimit$.subscribe(({ remaining }) => left.push(remaining));
    for (const [reserved, cost] of [
      [900, 10],
      [900, 10],
      [900, 780],
    ])
      await post('settle', { reservation: await reserve(reserved), cost }).expect(200);
    await reserve(50);
    expect(left).toEqual([200]);
  });

  it('is settled once, by any instance, under the limits that it was charged to', async () => {
    const options = { ...storeOptions('redis'), clock: testClock() };
    const [first, ...others] = await atOnce(3, () => start({}, options));
    const pro = { ...ANN, tier: 'pro' };
    await first.reserve(1000, pro);
    const reservation = await first.reserve(2000, pro);
    await first.app.close();
    const answers = await atOnce(10, (n) =>
      others[n % 2].post('settle', { reservation, cost: 1500 }),
    );
    expect(answers.map(({ status }) => status).sort()).toEqual([200, ...Array(9).fill(409)]);
    expect((await others[0].limiter.peek('tokens', pro)).limits).toMatchObject([
      { used: 2500 },
      { used: 2500 },
    ]);
  });

  it('waits out an outage of Redis, also if it was made in one', async () => {
    const server = await forThisTest(startRedis());
    const options = { redis: server.url, timeout: '1s', clock: testClock() };
    const [maker, other] = await atOnce(2, () => start({}, options));
    const peek = ({ limiter }) => limiter.peek('tokens', ANN);
    const before = await maker.reserve(500);
    server.freeze();
    await until(async () => (await peek(maker)).degraded);
    await maker.post('settle', { reservation: before, cost: 100 }).expect(503, /Try again/);
    const during = await inTurn(3, () => maker.reserve(100));
    server.thaw();
    const isCaughtUp = ({ degraded, remaining }) => !degraded && remaining === 200;
    for (const one of [maker, other]) await until(async () => isCaughtUp(await peek(one)));

    for (const [instance, reservation, cost, left] of [
      [other, before, 100, 600],
      [maker, during[0], 10, 690],
      [other, during[1], 150, 640],
      [other, during[2], 10, 640],
    ]) {
      await instance.post('settle', { reservation, cost }).expect(200);
      expect(await other.left()).toBe(left);
    }
  });

  it.each(['holding requests', 'losing replies'])(
    'is settled once if it gets 503 under %s, and is sent to another instance',
    async (fault) => {
      const server = await forThisTest(startRedis());
      const relay = await forThisTest(Relay.before(server));
      const options = { timeout: '300ms', clock: testClock() };
      const cutOff = await start({}, { ...options, redis: relay.url });
      const other = await start({}, { ...options, redis: server.url, timeout: '5s' });
      const settlement = { reservation: await other.reserve(500), cost: 100 };
      await other.reserve(400);
      relay.set(fault);
      await cutOff.post('settle', settlement).expect(503);
      relay.set('none');
      await other.post('settle', settlement).expect(200);
      await until(async () => !(await cutOff.limiter.peek('tokens', ANN)).degraded);
      await cutOff.post('settle', settlement).expect(409);
      expect(await other.left()).toBe(500);
    },
  );

  it('makes no credits from a charge that Redis has lost', async () => {
    const server = await forThisTest(startRedis());
    const { post, reserve, limiter } = await start({}, { redis: server.url, timeout: '5s' });
    await limiter.grant('tokens', ANN, 5000, { id: 'p' });
    const reservation = await reserve(3000);
    await server.admin.del(await server.admin.keys('rl:*tokens*'));
    await limiter.grant('tokens', ANN, 5000, { id: 'p' });
    await post('settle', { reservation, cost: 50 }).expect(200);
    expect((await limiter.usage(ANN))[0].credits).toBe(5000);
  });

  it('is given by a gateway that starts during an outage, and settled there', async () => {
    const server = await forThisTest(prepareRedis());
    const { post, reserve, limiter } = await start({}, { redis: server.url });
    const reservation = await reserve(500);
    await server.start();
    await until(async () => !(await limiter.peek('tokens', ANN)).degraded);
    await post('settle', { reservation, cost: 100 }).expect(200);
    await until(async () => (await limiter.peek('tokens', ANN)).remaining === 900);
  });
});
