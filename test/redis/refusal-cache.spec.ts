import { atOnce, inTurn, passed, testClock } from '../support/app';
import { until } from '../support/redis.cjs';
import { onOwnRedis, scriptCalls } from './servers';

/** The clock stands still, so nothing but the cache's own rules can end a cached refusal. */
async function spentCaller(api = { limit: '2/m' }) {
  const clock = testClock();
  const instance = await onOwnRedis({ policies: { api }, clock, timeout: '5s' });
  const consume = (options) => instance.limiter.consume('api', 'a', options);
  await inTurn(3, () => consume());
  return { ...instance, clock, consume };
}

/** All but what remains of each limit, which may be a second old for one that does not bind. */
function figuresOf({ limits, ...decision }) {
  return { ...decision, limits: limits.map((limit) => ({ ...limit, remaining: undefined })) };
}

it('answers a flood with one call to Redis a second', async () => {
  const { server, consume, clock } = await spentCaller();
  const before = await scriptCalls(server);
  expect(passed(await atOnce(5000, () => consume()))).toBe(0);
  expect(await scriptCalls(server)).toBe(before);
  clock.advance(1000);
  await inTurn(100, () => consume());
  expect(await scriptCalls(server)).toBe(before + 1);
});

it.each(['sliding-log', 'sliding-window', 'token-bucket', 'fixed-window'])(
  'gives the answers that Redis gives under %s',
  async (algorithm) => {
    const { limiter, consume, clock } = await spentCaller({ limit: ['2/s', '9/m'], algorithm });
    await inTurn(150, async () => {
      clock.advance(37);
      const fromRedis = await limiter.peek('api', 'a');
      const decision = await consume();
      expect(decision.allowed).toBe(fromRedis.allowed);
      if (!decision.allowed) expect(figuresOf(decision)).toEqual(figuresOf(fromRedis));
    });
  },
);

it('does not refuse a smaller cost for a larger one', async () => {
  const { consume } = await spentCaller({ limit: '5/m' });
  expect(await consume({ cost: 3 })).toMatchObject({ allowed: false });
  expect(await consume({ cost: 2 })).toMatchObject({ allowed: true });
});

it.each([
  ['a reset', ({ limiter }) => limiter.reset('api', 'b')],
  ['a refund', ({ limiter }, charge) => limiter.settle(charge, 0)],
  ['a higher limit', ({ policies }) => policies.set('api', { limit: '9/m' })],
  ['an override', ({ policies }) => policies.override('api', 'b', { limit: '9/m' })],
])('is cleared by %s on another instance', async (_name, makeRoom) => {
  const { limiter, start } = await spentCaller();
  const other = await start();
  const charge = await other.limiter.consume('api', 'b', { cost: 2 });
  expect(await limiter.consume('api', 'b')).toMatchObject({ allowed: false });
  await makeRoom(other, charge);
  await until(async () => (await limiter.consume('api', 'b')).allowed);
});

it('is off while the instance cannot hear of refunds', async () => {
  const { server, consume } = await spentCaller();
  await server.admin.acl('SETUSER', 'default', 'resetchannels');
  await server.admin.del(await server.admin.keys('*api*'));
  await until(async () => (await consume()).allowed);
});
