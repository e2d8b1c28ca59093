import { CALLERS, options } from '../platforms/fleet';
import { addUser, usedInRedis, warnings } from '../redis/servers';
import { inTurn, passed, startLimiter } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startReleased } from '../support/processes';
import { startCluster, startRedis, until } from '../support/redis.cjs';
import { releasedBuild } from '../support/released.cjs';

beforeAll(() => releasedBuild('0.1'), 180_000);

it('adds credits to a counter that version 0.1 stored', async () => {
  const { url, admin } = await forThisTest(startRedis());
  const settings = { redis: url, policies: { api: { limit: '10/h' } }, timeout: '5s' };
  const released = await startReleased(settings, '0.1');
  await inTurn(12, () => released.ask('limiter', 'consume', 'api', 'ann'));
  await released.kill();

  const { limiter } = await startLimiter(settings);
  await limiter.grant('api', 'ann', 5);
  expect(await limiter.usage('ann')).toMatchObject([{ used: 10, credits: 5 }]);
  expect(await admin.ttl((await admin.keys('rl:1:api:*'))[0])).toBe(-1);
  expect(passed(await inTurn(7, () => limiter.consume('api', 'ann')))).toBe(5);
});

describe('counters that version 0.1 stored through a plain URL to a Cluster', () => {
  const callers = [...CALLERS, { user: 'a long name, which is hashed' }, { user: 'x:y@z' }];

  /** The callers that it could charge in Redis: those in the slots of the node at its URL. */
  async function chargeWithRelease(masters) {
    const owners = await inTurn(masters.length, (index) =>
      masters[index].admin.get('rl:1:probe').catch(() => 'elsewhere'),
    );
    const { url } = masters[owners.indexOf(null)];
    const released = await startReleased({ redis: url, ...options }, '0.1');
    const charged = [];
    for (const caller of callers) {
      await until(async () => !(await released.ask('limiter', 'peek', 'api', caller)).degraded, 20)
        .then(() => released.ask('limiter', 'consume', 'api', caller, { cost: 7 }))
        .then(
          ({ degraded }) => degraded || charged.push(caller),
          () => {},
        );
    }
    await released.kill();
    expect(charged.length).toBeGreaterThan(0);
    return { url, charged };
  }

  it.each([1, 3])('carry over once, on a Cluster of %i', async (size) => {
    const { masters } = await forThisTest(startCluster(size));
    const { url, charged } = await chargeWithRelease(masters);
    const [first] = await Promise.all([1, 2].map(() => startLimiter({ redis: url, ...options })));
    await until(async () => (await usedInRedis(first.limiter, 'api', charged.at(-1))) === 7);
    for (const caller of charged)
      expect(await first.limiter.consume('api', caller)).toMatchObject({ remaining: 2 });

    await first.limiter.reset('api', charged[0]);
    const { limiter } = await startLimiter({ redis: url, ...options });
    for (const caller of charged)
      expect(await usedInRedis(limiter, 'api', caller)).toBe(caller === charged[0] ? 0 : 8);
  });

  it('get a warning while SCAN is refused, and later replace no newer use', async () => {
    const { masters } = await forThisTest(startCluster(1));
    const { charged } = await chargeWithRelease(masters);
    const redis = await addUser(masters[0], '~*', '&*', '+@all', '-scan');
    const before = await startLimiter({ redis, ...options });
    expect(warnings(before.logs)).toEqual([expect.stringMatching(/NOPERM.*needs \+scan/)]);
    await before.limiter.consume('api', charged[0], { cost: 9 });

    await addUser(masters[0], '+scan');
    const { limiter } = await startLimiter({ redis, ...options });
    await until(async () => (await usedInRedis(limiter, 'api', charged[1])) === 7);
    expect(await usedInRedis(limiter, 'api', charged[0])).toBe(9);
  });
});
