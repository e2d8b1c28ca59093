import { setTimeout as sleep } from 'node:timers/promises';
import { ENGINE } from '../../lib/nest/tokens';
import { atOnce, inTurn, passed, testClock } from '../support/app';
import { until } from '../support/redis.cjs';
import { behindRelay, onOwnCluster, onOwnRedis } from './servers';

const LIMIT = { quota: 10, window: 'calendar-month', anchor: '2029-01-16', timeZone: 'Asia/Tokyo' };
const options = () => ({
  policies: { api: { limit: LIMIT } },
  clock: testClock(),
  timeout: '5s',
});
const standing = async (limiter) => {
  const [{ used, credits }] = await limiter.usage('ann');
  return `${used} used, ${credits} credits`;
};

describe.each([
  ['one server', onOwnRedis],
  ['Cluster', onOwnCluster],
])('two instances on %s', (_name, start) => {
  it('grant an id once, spend each credit once, and share a pause', async () => {
    const first = await start(options());
    const both = [first.limiter, (await first.start()).limiter];
    await inTurn(12, () => both[1].consume('api', 'ann'));
    const granted = await atOnce(6, (index) =>
      both[index % 2].grant('api', 'ann', 25, { id: 'p' }),
    );
    expect(granted.filter(Boolean)).toHaveLength(1);
    expect(passed(await atOnce(60, (index) => both[index % 2].consume('api', 'ann')))).toBe(25);

    await both[0].grant('api', 'ann', 1);
    await until(async () => (await both[1].consume('api', 'ann')).allowed);
    await both[0].pause('api', 'bob', '1h');
    expect((await both[1].consume('api', 'bob')).retryAfterMs).toBe(3_600_000);
  }, 60_000);
});

it('closes only after a settlement that is still looking its plan up', async () => {
  const plan = () => sleep(100, LIMIT);
  const { limiter, module, start } = await onOwnRedis({
    ...options(),
    policies: { api: { limit: '1/m', plan } },
  });
  const decision = await limiter.consume('api', 'ann');
  await limiter.refresh('ann');
  await Promise.all([limiter.settle(decision, 9), module.close()]);
  expect(await standing((await start()).limiter)).toBe('9 used, 0 credits');
});

describe('during an outage', () => {
  const start = (settings = options()) => behindRelay(settings);

  it('credits are spent and written back, and a grant waits for Redis', async () => {
    const { limiter, onlooker, goDown, comeBack } = await start();
    await limiter.grant('api', 'ann', 8);
    const before = await limiter.consume('api', 'ann', { cost: 12 });
    await goDown();
    const decisions = await inTurn(9, () => limiter.consume('api', 'ann'));
    expect(passed(decisions)).toBe(6);
    await limiter.settle(before, 11);
    const grant = () => limiter.grant('api', 'ann', 100, { id: 'p' });
    await expect(grant()).rejects.toThrow(/did not confirm the grant/);
    await comeBack();
    await until(async () => (await standing(onlooker)) === '10 used, 1 credits');
    expect(await grant()).toBe(true);
    await limiter.settle(decisions[0], 0);
    expect(await standing(onlooker)).toBe('10 used, 102 credits');
  });

  it.each(['local', 'split'])(
    "credits stay spent when a '%s' outage outlasts their period",
    async (outage) => {
      const { limiter, onlooker, goDown, comeBack, clock } = await start({ ...options(), outage });
      await limiter.grant('api', 'ann', 8);
      await limiter.consume('api', 'ann', { cost: 9 });
      await goDown();
      expect(passed(await inTurn(4, () => limiter.consume('api', 'ann')))).toBe(4);
      clock.set('2030-06-01');
      await onlooker.consume('api', 'ann');
      await comeBack();
      await until(async () => (await standing(onlooker)) === '1 used, 5 credits');
    },
  );

  it.each([
    [50, '10 used, 50 credits'],
    [0, '10 used, 0 credits'],
  ])(
    'credits that expire during it pay for what came before, beside %i that do not',
    async (lasting, expected) => {
      const { limiter, onlooker, goDown, comeBack, clock, module } = await start();
      await limiter.grant('api', 'ann', 50, { expires: '1h' });
      if (lasting) await limiter.grant('api', 'ann', lasting);
      await limiter.consume('api', 'ann', { cost: 10 });
      await goDown();
      expect((await limiter.consume('api', 'ann', { cost: 30 })).allowed).toBe(true);
      clock.advance(2 * 3_600_000);
      // Another instance writes the counter first.
      await onlooker.pause('api', 'ann', '1s');
      await comeBack();
      await module.close();
      expect(await standing(onlooker)).toBe(expected);
    },
  );

  it.each(['local', 'deny', 'allow'])(
    "usage under '%s' is what Redis last said",
    async (outage) => {
      const { limiter, goDown } = await start({ ...options(), outage });
      await limiter.grant('api', 'ann', 500);
      await limiter.consume('api', 'ann', { cost: 4 });
      const [before] = await limiter.usage('ann');
      await goDown();
      expect(await limiter.usage('ann')).toEqual([{ ...before, degraded: true }]);
      expect((await limiter.peek('api', 'ann')).allowed).toBe(outage !== 'deny');
    },
  );

  it('credits that expire during it pay for what came before, though the caller goes on', async () => {
    const { limiter, onlooker, goDown, comeBack, clock, module } = await start();
    await limiter.grant('api', 'ann', 50, { expires: '1m' });
    await limiter.grant('api', 'ann', 50);
    await limiter.consume('api', 'ann', { cost: 10 });
    await goDown();
    await limiter.consume('api', 'ann', { cost: 50 });
    clock.advance(120_000);
    await limiter.consume('api', 'ann');
    await comeBack();
    await module.close();
    expect(await standing(onlooker)).toBe('10 used, 49 credits');
  });

  it('credits that were spent after an earlier one do not come back', async () => {
    const { limiter, goDown, comeBack } = await start();
    await limiter.grant('api', 'ann', 500);
    await limiter.usage('ann');
    await goDown();
    expect(await standing(limiter)).toBe('0 used, 500 credits');
    await comeBack();
    await limiter.consume('api', 'ann', { cost: 510 });
    await limiter.reset('api', 'ann');
    await goDown();
    expect(await standing(limiter)).toBe('0 used, 0 credits');
  });

  it("under 'split', credits that were spent at the end of a period stay spent", async () => {
    const { limiter, onlooker, goDown, comeBack, clock, module } = await start({
      ...options(),
      outage: 'split',
    });
    await limiter.grant('api', 'ann', 500);
    const { limits } = await limiter.consume('api', 'ann', { cost: 10 });
    clock.advance(limits[0].resetMs - 60_000);
    await goDown();
    expect((await limiter.consume('api', 'ann', { cost: 200 })).allowed).toBe(true);
    clock.advance(120_000);
    await onlooker.consume('api', 'ann');
    await comeBack();
    await module.close();
    expect(await standing(onlooker)).toBe('1 used, 300 credits');
  });

  it("under 'split', credits that stood in for a share of the quota are given back", async () => {
    const { limiter, module, onlooker, goDown, comeBack } = await start({
      ...options(),
      outage: 'split',
    });
    await limiter.grant('api', 'ann', 8);
    await until(
      async () => (
        await limiter.consume('api', 'ann', { cost: 0 }),
        module.get(ENGINE).fleet.instances === 2
      ),
    );
    await goDown();
    const decisions = await inTurn(12, () => limiter.consume('api', 'ann'));
    expect(passed(decisions)).toBe(5 + 4);
    await comeBack();
    await until(async () => (await standing(onlooker)) === '9 used, 8 credits');
  });

  it('a settlement after the write-back undoes overage before it returns credits', async () => {
    const { limiter, onlooker, goDown, comeBack } = await start({
      ...options(),
      policies: { api: { limit: { ...LIMIT, soft: true } } },
    });
    await limiter.grant('api', 'ann', 20);
    await limiter.usage('ann');
    await goDown();
    const decision = await limiter.consume('api', 'ann', { cost: 50 });
    await comeBack();
    await until(async () => (await standing(onlooker)) === '30 used, 0 credits');
    await limiter.settle(decision, 35);
    // It goes through the journal if the reply to the write-back has yet to be read.
    await until(async () => (await standing(onlooker)) === '15 used, 0 credits');
  });

  it('a charge stays in its period, and a pause holds and is written back', async () => {
    const { limiter, onlooker, goDown, comeBack, clock } = await start();
    await goDown();
    await limiter.charge('api', 'ann', 30);
    clock.set('2030-01-15T15:00Z');
    await limiter.charge('api', 'ann', 4);
    await limiter.pause('api', 'ann', '1h');
    expect(await limiter.consume('api', 'ann')).toMatchObject({
      degraded: true,
      retryAfterMs: 3_600_000,
    });
    await comeBack();
    await until(async () => (await onlooker.peek('api', 'ann')).retryAfterMs === 3_600_000);
    expect(await standing(onlooker)).toBe('4 used, 0 credits');
  });
});

it('undoes overage before it returns credits under sync', async () => {
  const { limiter } = await onOwnRedis({
    ...options(),
    policies: { api: { limit: { ...LIMIT, quota: 1000, soft: true }, sync: true } },
  });
  await limiter.charge('api', 'ann', 990);
  await limiter.grant('api', 'ann', 20);
  const decision = await limiter.consume('api', 'ann', { cost: 50 });
  expect(await standing(limiter)).toBe('1020 used, 0 credits');
  await limiter.settle(decision, 35);
  expect(await standing(limiter)).toBe('1005 used, 0 credits');
});
