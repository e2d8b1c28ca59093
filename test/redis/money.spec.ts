// Credits granted equal those spent, left, expired and revoked, whatever happens to Redis.
import { setTimeout as sleep } from 'node:timers/promises';
import { untilReplicated } from '../soak/simulation.cjs';
import { atOnce, inTurn, passed, startLimiter, testClock } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startSentinel, until } from '../support/redis.cjs';
import { behindRelay, onOwnRedis, untilStore } from './servers';

const options = (limit = '0/calendar-month', more = {}) => ({
  policies: { api: { limit, ...more } },
  clock: testClock(),
  timeout: '5s',
});
const standing = async (limiter, caller = 'ann') => {
  const [{ used, credits, debt }] = await limiter.usage(caller);
  return { used, credits, debt };
};

describe('under memory pressure', () => {
  it.each(['volatile-lru', 'volatile-ttl', 'volatile-random'])(
    '%s evicts no balance, id, debt or past usage',
    async (policy) => {
      const { server, limiter } = await onOwnRedis(options(undefined, { keepUsage: true }), [
        'maxmemory 3mb',
        `maxmemory-policy ${policy}`,
      ]);
      const grantAll = () => atOnce(200, (n) => limiter.grant('api', `c${n}`, 10, { id: 'p' }));
      const chargeAll = () =>
        atOnce(200, (n) => limiter.charge('api', `c${n}`, n % 2 ? 3 : 15, { id: 'job' }));
      await grantAll();
      await chargeAll();
      const value = 'x'.repeat(2000);
      await atOnce(5000, (n) => server.admin.set(`cache:${n}`, value, 'EX', 1e9));
      expect(await server.admin.info('stats')).toMatch(/evicted_keys:\d{4}/);

      expect(await grantAll()).not.toContain(true);
      await chargeAll();
      for (let n = 0; n < 200; n++) {
        const expected = n % 2 ? { credits: 7, debt: 0 } : { credits: 0, debt: 5 };
        expect(await standing(limiter, `c${n}`)).toMatchObject(expected);
        expect(await limiter.pastUsage('api', `c${n}`)).toHaveLength(1);
      }
    },
  );

  it('a grant rejects where Redis evicts any key, and gives the fix', async () => {
    const { server, limiter } = await onOwnRedis(options(), [
      'maxmemory 50mb',
      'maxmemory-policy allkeys-lru',
    ]);
    const grant = () => limiter.grant('api', 'ann', 10, { id: 'p' });
    await expect(grant()).rejects.toThrow(/allkeys-lru.*Set it to noeviction/);
    await server.admin.config('SET', 'maxmemory-policy', 'noeviction');
    expect(await grant()).toBe(true);
  });
});

it('refunds no credits for a charge that a failover has lost', async () => {
  const { master, replica, options: redis, masterPort } = await forThisTest(startSentinel());
  const instance = await startLimiter({ ...options(), clock: undefined, redis, timeout: '1s' });
  const { limiter } = instance;
  await limiter.grant('api', 'ann', 5100);
  const replicated = await limiter.consume('api', 'ann', { cost: 100 });
  await untilReplicated({ master, replica });
  // The replica keeps its master, and can no longer log in to it.
  await replica.admin.config('SET', 'masterauth', 'wrong');
  await replica.admin.config('SET', 'masteruser', 'nobody');
  await master.admin.client('KILL', 'TYPE', 'replica');
  const lost = await limiter.consume('api', 'ann', { cost: 2000 });
  await master.kill();
  await until(async () => (await masterPort()) === replica.port, 20_000);
  await until(async () => !(await limiter.peek('api', 'ann')).degraded);

  expect((await limiter.consume('api', 'ann', { cost: 2500 })).remaining).toBe(2500);
  await limiter.settle(lost, 50);
  expect((await standing(limiter)).credits).toBe(2500);
  await limiter.settle(replicated, 40);
  expect((await standing(limiter)).credits).toBe(2560);
}, 60_000);

describe.each(['local', 'split'])("after a '%s' outage", (outage) => {
  const start = (limit, more) => behindRelay({ ...options(limit, more), outage });

  it.each(['before', 'as'])(
    'credits stay spent if the caller is reset %s Redis returns',
    async (when) => {
      const { limiter, onlooker, goDown, comeBack, module } = await start();
      await limiter.grant('api', 'ann', 1000);
      await limiter.usage('ann');
      await goDown();
      expect(passed(await inTurn(3, () => limiter.consume('api', 'ann', { cost: 100 })))).toBe(3);
      if (when === 'before') await onlooker.reset('api', 'ann');
      await Promise.all([comeBack(), onlooker.reset('api', 'ann')]);
      await module.close();
      expect(await standing(onlooker)).toEqual({ used: 0, credits: 700, debt: 0 });
    },
  );

  it('a use from before a reset counts in past usage, and not in the limit', async () => {
    const { limiter, onlooker, goDown, comeBack, module } = await start('1000/d', {
      keepUsage: true,
    });
    await goDown();
    await limiter.consume('api', 'ann', { cost: 80 });
    await onlooker.reset('api', 'ann');
    // Redis's own clock orders the two, and an instance knows it to a few milliseconds.
    await sleep(50);
    await limiter.consume('api', 'ann', { cost: 5 });
    await comeBack();
    await module.close();
    expect((await standing(onlooker)).used).toBe(5);
    expect(await onlooker.pastUsage('api', 'ann')).toMatchObject([{ used: 85 }]);
  });

  it('what instances have spent beyond a prepaid balance is a debt', async () => {
    const { limiter, onlooker, goDown, comeBack, module } = await start();
    await limiter.grant('api', 'ann', 100);
    await limiter.usage('ann');
    await goDown();
    await atOnce(2, (n) => [limiter, onlooker][n].consume('api', 'ann', { cost: n ? 90 : 40 }));
    await comeBack();
    await module.close();
    expect(await standing(onlooker)).toMatchObject({ credits: 0, debt: 30 });
  });
});

it("does not return one request's credits for another's refund during an outage", async () => {
  const { limiter, onlooker, goDown, comeBack, module } = await behindRelay(options('10/d'));
  await limiter.grant('api', 'ann', 50);
  await limiter.usage('ann');
  await goDown();
  const [fromQuota] = await inTurn(2, () => limiter.consume('api', 'ann', { cost: 10 }));
  await limiter.settle(fromQuota, 0);
  await comeBack();
  await module.close();
  expect(await standing(onlooker)).toEqual({ used: 0, credits: 40, debt: 0 });
});

describe('a lost reply', () => {
  async function losing(call) {
    const instance = await behindRelay({ ...options(), timeout: '300ms' });
    const { limiter, relay, onlooker } = instance;
    await limiter.grant('api', 'ann', 100);
    relay.set('losing replies');
    await call(limiter).catch(() => {});
    relay.set('none');
    await untilStore('up', instance);
    await until(async () => !(await limiter.peek('api', 'ann')).degraded);
    await atOnce(4, (n) => call([limiter, onlooker][n % 2]));
    return instance;
  }

  it.each([
    ['grant', 130],
    ['revoke', 70],
  ])('to a %s leaves one entry in the history', async (action, credits) => {
    const { onlooker, policies } = await losing((limiter) =>
      limiter[action]('api', 'ann', 30, { id: 'p' }),
    );
    expect((await standing(onlooker)).credits).toBe(credits);
    expect((await policies.history()).filter(({ after }) => after.id === 'p')).toMatchObject([
      { action, after: { credits: 30 } },
    ]);
  });

  it('to a charge with an id leaves one charge', async () => {
    const { onlooker, module } = await losing((limiter) =>
      limiter.charge('api', 'ann', 30, { id: 'job' }),
    );
    await module.close();
    expect((await standing(onlooker)).credits).toBe(70);
  });
});

it('charges an id once that a cut-off instance and another both get', async () => {
  const { limiter, onlooker, goDown, comeBack, module } = await behindRelay(options('100/d'));
  await goDown();
  await inTurn(4, (n) => [limiter, onlooker][n % 2].charge('api', 'ann', 30, { id: 'job' }));
  await inTurn(2, () => limiter.charge('api', 'ann', 5, { id: 'own' }));
  await comeBack();
  await module.close();
  expect((await standing(onlooker)).used).toBe(35);
});

it('keeps the counter of a policy without books for a day at most after a reset', async () => {
  const { limiter, server } = await onOwnRedis(options('9/m'));
  await limiter.reset('api', 'ann');
  expect((await inTurn(2, () => limiter.consume('api', 'ann'))).at(-1).remaining).toBe(7);
  const [key] = await server.admin.keys('rl:1:api:*');
  expect(await server.admin.ttl(key)).toBeCloseTo(86_400, -2);
});
