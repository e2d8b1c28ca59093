import { Controller, Get, UseGuards } from '@nestjs/common';
import { Args, GqlExecutionContext, Int, Mutation, Query, Resolver } from '@nestjs/graphql';
import { Redis } from 'ioredis';
import { RateLimit, RateLimitDecision } from 'nestjs-sluice';
import { gate, inTurn, testClock } from '../support/app';
import { until } from '../support/redis.cjs';
import { ANN, BOB } from './clients';
import { aliases, outcome, SERVERS, startGraphql } from './graphql-app';

let runs;
let door;
beforeEach(() => {
  runs = 0;
  door = gate();
});
afterEach(() => jest.restoreAllMocks());

class SignIn {
  canActivate(context) {
    const { req } = GqlExecutionContext.create(context).getContext();
    req.user = { id: req.headers['x-user'] };
    return true;
  }
}

@Resolver()
class Shop {
  @Query(() => Int, { nullable: true })
  @RateLimit({ limit: '3/m' })
  stock() {
    return ++runs;
  }

  @Query(() => Int)
  @RateLimit({ limit: '100/m' })
  @RateLimit({ limit: '50/h' })
  roomy(@RateLimitDecision() decision) {
    return decision.remaining;
  }

  @Query(() => Int)
  free() {
    return 1;
  }

  @Mutation(() => Int)
  @RateLimit('orders')
  order() {
    return ++runs;
  }

  @Query(() => Int)
  @UseGuards(SignIn)
  @RateLimit({ by: 'user', limit: '1/m' })
  mine() {
    return 1;
  }

  @Query(() => Int)
  @RateLimit({ limit: '10/m', cost: (_req, context) => context.getArgByIndex(1).first })
  page(@Args('first', { type: () => Int }) first: number) {
    return first;
  }

  @Query(() => Int, { nullable: true })
  @RateLimit({ limit: { concurrent: 1 } })
  async slow() {
    runs++;
    await door.opened;
    return 1;
  }

  @Mutation(() => Boolean)
  @RateLimit({ limit: '2/m', count: 'failures' })
  login(@Args('password') password: string) {
    if (password !== 'right') throw new Error('Wrong password');
    return true;
  }
}

@Controller()
class Orders {
  @Get('order')
  @RateLimit('orders')
  order() {}
}

const policies = { orders: { limit: '2/m' }, api: { limit: '2/m' } };

describe.each(SERVERS)('$driver on $platform', (server) => {
  const start = (setup = {}, options = {}) =>
    startGraphql({ ...server, providers: [Shop], ...setup }, { policies, ...options });

  it('refuses a query with a code and a wait, logs nothing, and passes it after the wait', async () => {
    const clock = testClock();
    const { ask, logs } = await start({}, { clock });
    const [first, , , refused] = await inTurn(4, () => ask('{ stock }'));

    expect(first.headers).toMatchObject({ 'x-ratelimit-limit': '3', 'x-ratelimit-remaining': '2' });
    expect(refused.status).toBe(200);
    expect(refused.headers).toMatchObject({ 'retry-after': '60', 'x-ratelimit-remaining': '0' });
    expect(refused.body.errors).toMatchObject([
      { path: ['stock'], extensions: { code: 'RATE_LIMITED', retryAfter: 60 } },
    ]);
    expect(refused.text).not.toContain('Shop');
    expect(logs.filter((line) => line.startsWith('error'))).toEqual([]);
    clock.advance(60_000);
    expect((await ask('{ stock }')).body).toEqual({ data: { stock: 4 } });
  });

  it('shares a named policy between a mutation and a REST route', async () => {
    const { ask, http } = await start({ controllers: [Orders] });
    await http.get('/order').expect(200);
    const answers = await inTurn(2, () => ask('mutation { order }'));
    expect(answers.map(outcome)).toEqual(['ok', 'RATE_LIMITED']);
    expect(answers[1].body.errors[0].extensions.policy).toBe('orders');
    await http.get('/order').expect(429);
  });

  it.each([
    ['the default context', undefined],
    ['a context with no request', () => ({ db: 1 })],
    ['an asynchronous context', async () => ({ db: 1 })],
    ['a context that is an object', { db: 1 }],
    ['a context whose req is a stand-in', () => ({ req: { headers: {} } })],
    ['an object whose req is a stand-in', { req: { headers: {} } }],
    ['a frozen context whose req is a stand-in', () => Object.freeze({ req: { headers: {} } })],
  ])('limits the real client with %s', async (_name, context) => {
    const { ask } = await start({ graphql: { context } });
    const answers = await inTurn(4, () => ask('{ stock }', ANN));
    expect(answers.map(outcome)).toEqual(['ok', 'ok', 'ok', 'RATE_LIMITED']);
    expect(answers[3].headers['retry-after']).toBe('60');
    expect(outcome(await ask('{ stock }', BOB))).toBe('ok');
  });

  it.each(['memory', 'redis'])('counts each alias and batched operation in %s', async (store) => {
    const { ask, post } = await start({ store });
    expect((await ask(aliases(10, 'stock'), ANN)).body.errors).toHaveLength(7);
    expect(runs).toBe(3);

    const { body, headers } = await post(Array(10).fill({ query: '{ stock }' }), BOB);
    expect(body.map(outcome).filter((code) => code === 'RATE_LIMITED')).toHaveLength(7);
    expect(runs).toBe(6);
    expect(headers).toMatchObject({ 'retry-after': '60', 'x-ratelimit-remaining': '0' });
  });

  it("sends one request's checks to Redis together", async () => {
    const { ask } = await start({ store: 'redis' });
    await ask('{ roomy }');
    const sent = jest.spyOn(Redis.prototype, 'sendCommand');
    const { headers } = await ask(aliases(10, 'roomy'));
    const checks = sent.mock.calls.filter(([command]) =>
      `${command.toWritable()}`.includes('Shop.roomy'),
    );
    expect(checks).toHaveLength(1);
    expect(headers['x-ratelimit-remaining']).toBe('39');
  });

  it('shows the limit that binds, whatever the order of the fields', async () => {
    const { ask } = await start();
    for (const [query, client] of [
      ['{ stock roomy }', ANN],
      ['{ roomy stock }', BOB],
    ]) {
      const { headers } = await ask(query, client);
      expect(headers).toMatchObject({ 'x-ratelimit-limit': '3', 'x-ratelimit-remaining': '2' });
    }
  });

  it('applies a global policy to each root field', async () => {
    const { ask } = await start({}, { global: 'api' });
    expect(outcome(await ask(aliases(2, 'free')))).toBe('ok');
    expect(outcome(await ask('{ free }'))).toBe('RATE_LIMITED');
  });

  it('counts by the user that a guard sets', async () => {
    const { ask } = await start();
    const users = ['ann', 'ann', 'bob'];
    const answers = await inTurn(3, (index) => ask('{ mine }', { 'x-user': users[index] }));
    expect(answers.map(outcome)).toEqual(['ok', 'RATE_LIMITED', 'ok']);
  });

  it('takes the cost from an argument', async () => {
    const { ask } = await start();
    const sizes = [7, 4, 3, 11];
    const answers = await inTurn(4, (index) => ask(`{ page(first: ${sizes[index]}) }`));
    expect(answers.map(outcome)).toEqual(['ok', 'RATE_LIMITED', 'ok', 'RATE_LIMITED']);
    expect(answers[3].body.errors[0].extensions.retryAfter).toBeNull();
  });

  it('hands each field its own decision', async () => {
    const { ask } = await start();
    expect((await ask(aliases(2, 'roomy'))).body).toEqual({ data: { a0: 49, a1: 48 } });
  });

  it('holds a slot while a resolver runs', async () => {
    const { ask } = await start();
    const first = ask('{ slow }').then(outcome);
    await until(() => runs === 1);
    expect(outcome(await ask('{ slow }'))).toBe('RATE_LIMITED');
    door.open();
    expect(await first).toBe('ok');
    expect(outcome(await ask('{ slow }'))).toBe('ok');
  });

  it('counts a resolver that throws as a failure, though the status is 200', async () => {
    const { ask } = await start();
    const login = (password) => ask(`mutation { login(password: "${password}") }`);
    expect((await inTurn(3, () => login('right'))).map(outcome)).toEqual(['ok', 'ok', 'ok']);
    for (const { body } of await inTurn(2, () => login('wrong')))
      expect(body.errors[0].message).toBe('Wrong password');
    expect(outcome(await login('right'))).toBe('RATE_LIMITED');
  });
});
