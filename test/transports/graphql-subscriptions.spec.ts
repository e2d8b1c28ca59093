import { UseGuards } from '@nestjs/common';
import { Context, GqlExecutionContext, Int, Query, Resolver, Subscription } from '@nestjs/graphql';
import { RateLimit } from 'nestjs-sluice';
import { inTurn } from '../support/app';
import { until } from '../support/redis.cjs';
import { ANN, BOB, connectWs } from './clients';
import { oneEvent, outcome, SERVERS, startGraphql } from './graphql-app';

const policies = { streams: { limit: { concurrent: 1 } }, flood: { limit: '2/m' } };

class SignIn {
  canActivate(context) {
    const { req, request = req.extra.request } = GqlExecutionContext.create(context).getContext();
    (req ?? request).user = { id: request.headers['x-user'] };
    return true;
  }
}

@Resolver()
class Feed {
  @Query(() => Int)
  @RateLimit({ limit: '1/m' })
  latest() {
    return 1;
  }

  @Subscription(() => Int)
  @RateLimit({ limit: '1/m' })
  news() {
    return oneEvent({ news: 1 });
  }

  @Subscription(() => Int)
  @UseGuards(SignIn)
  @RateLimit({ by: 'user', limit: '1/m' })
  inbox() {
    return oneEvent({ inbox: 1 });
  }

  @Subscription(() => Int)
  @RateLimit('streams')
  live() {
    return oneEvent({ live: 1 });
  }

  /** Mercurius can stop a filtered subscription only through its own pubsub. */
  @Subscription(() => Int, { filter: () => true })
  @RateLimit('streams')
  async filtered(@Context('pubsub') pubsub) {
    if (!pubsub) return oneEvent({ filtered: 1 });
    const events = await pubsub.subscribe('topic');
    pubsub.publish({ topic: 'topic', payload: { filtered: 1 } });
    return events;
  }
}

describe.each(SERVERS)('graphql-ws with $driver on $platform', (server) => {
  const start = (setup = {}, options = {}) =>
    startGraphql({ ...server, providers: [Feed], ...setup }, { policies, ...options });

  it.each([
    ['the default context', {}],
    ["the app's context", { graphql: { context: () => ({ db: 1 }) } }],
    ['a socket context with no request', { socketContext: () => ({ db: 1 }) }],
    ['a stand-in req', { socketContext: () => ({ req: { headers: {} } }) }],
    ['a stand-in request', { socketContext: () => ({ request: { headers: {} } }) }],
    ...(server.driver === 'Apollo' ? [['a context object', { socketContext: { db: 1 } }]] : []),
  ])('limits the real client with %s', async (_name, setup) => {
    const { connect, logs } = await start(setup);
    expect((await connect(ANN)('subscription { news }')).data).toEqual({ news: 1 });
    expect((await connect(ANN)('subscription { news }')).errors).toMatchObject([
      { extensions: { code: 'RATE_LIMITED', retryAfter: 60 } },
    ]);
    expect(outcome(await connect(BOB)('subscription { news }'))).toBe('ok');
    expect(logs.filter((line) => !line.startsWith('log'))).toEqual([]);
  });

  it('counts a query on the socket with those over HTTP', async () => {
    const { connect, ask } = await start();
    expect(outcome(await connect(ANN)('{ latest }'))).toBe('ok');
    expect(outcome(await ask('{ latest }', ANN))).toBe('RATE_LIMITED');
    expect(outcome(await connect(ANN)('{ latest }'))).toBe('RATE_LIMITED');
  });

  it('takes no address from the connection parameters', async () => {
    const { connect } = await start();
    expect(outcome(await connect({}, { headers: ANN })('subscription { news }'))).toBe('ok');
    expect(outcome(await connect({}, { headers: BOB })('subscription { news }'))).toBe(
      'RATE_LIMITED',
    );
  });

  it('counts by the user that a guard sets', async () => {
    const { connect } = await start();
    const users = ['ann', 'ann', 'bob'];
    const results = await inTurn(3, (index) =>
      connect({ 'x-user': users[index] })('subscription { inbox }'),
    );
    expect(results.map(outcome)).toEqual(['ok', 'RATE_LIMITED', 'ok']);
  });

  it.each(['live', 'filtered'])(
    'holds a slot for %s until the client stops or leaves',
    async (field) => {
      const { connect, limiter } = await start();
      const freed = () =>
        until(async () => (await limiter.peek('streams', { ip: '127.0.0.1' })).allowed, 5000);
      const query = `subscription { ${field} }`;
      const subscribe = connect();
      const first = await subscribe(query);
      expect(outcome(await subscribe(query))).toBe('RATE_LIMITED');
      first.stop();
      await freed();
      const second = await subscribe(query);
      expect(outcome(second)).toBe('ok');
      second.hangUp();
      await freed();
    },
  );

  it('counts introspection and handshakes at the edge, once each', async () => {
    const { ask, port } = await start({}, { edge: 'flood' });
    const introspect = () => ask('{ __schema { queryType { name } } }');
    const shakeHands = () =>
      connectWs(port, {}, { path: '/graphql', protocol: 'graphql-transport-ws' });
    await introspect().expect(200);
    await shakeHands();
    await introspect().expect(429).expect('retry-after', '60');
    await expect(shakeHands()).rejects.toMatchObject({
      status: 429,
      headers: { 'retry-after': '60' },
    });
  });
});
