import { Cluster } from 'ioredis';
import { ENGINE } from '../../lib/nest/tokens';
import { addUser } from '../redis/servers';
import { atOnce, inTurn } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startCluster, startRedis, startSentinel, until } from '../support/redis.cjs';
import { collect, fleetOf, startApart } from './live-limiter';
import { ban, lift, putBackLines, SETTINGS, storeBans, untilBanned } from './stored-overrides';

async function restart(server) {
  await server.kill();
  await server.start();
}

const SETUPS = {
  async 'one server'() {
    const server = await forThisTest(startRedis());
    return { server, redis: server.url };
  },
  async Cluster() {
    const { masters, nodes } = await forThisTest(startCluster());
    const redis = new Cluster(nodes, { lazyConnect: true });
    afterTest(() => redis.disconnect());
    const owns = await atOnce(3, (at) => masters[at].admin.hlen(SETTINGS).catch(() => false));
    return { server: masters[owns.indexOf(0)], redis };
  },
};

describe.each(Object.keys(SETUPS))('on %s', (setup) => {
  async function startTwo() {
    const { server, redis } = await SETUPS[setup]();
    const start = fleetOf({ redis, timeout: '5s' });
    return { server, start, instances: await inTurn(2, start) };
  }

  it('puts everything back into an empty Redis, and lifts no ban meanwhile', async () => {
    const { server, start, instances } = await startTwo();
    const [one, other] = instances;
    await one.policies.set('api', { limit: '3/m' });
    await ban(one, 'a');
    await ban(other, 'b', { for: '1h' });
    await untilBanned(instances, ['a', 'b']);
    const changes = instances.map(({ events }) => collect(events.policyChanged$));

    await restart(server);
    await until(() => putBackLines(instances).length > 0);
    const fresh = await start();
    await untilBanned([...instances, fresh], ['a', 'b']);
    expect((await fresh.call()).quota).toBe(3);
    expect(changes).toEqual([[], []]);
    expect(putBackLines(instances)).toEqual([expect.stringContaining('put back 3.')]);

    // The one with an end is still removed from Redis after it.
    one.clock.advance(3_600_001);
    await ban(one, 'c');
    expect(await server.admin.hexists(SETTINGS, 'override u:b api')).toBe(0);
  });

  it('keeps the changes and removals that an old snapshot lacks', async () => {
    const { server, start, instances } = await startTwo();
    const [one, other] = instances;
    await one.policies.set('api', { limit: '3/m' });
    await inTurn(3, (at) => ban(one, ['kept', 'lifted', 'again'][at]));
    await lift(one, 'again');
    await server.admin.save();
    await one.policies.restore('api');
    await lift(one, 'lifted');
    await ban(other, 'again');
    await ban(other, 'late');
    // Only an instance that started after all of that is left to know of it.
    await Promise.all(instances.map(({ module }) => module.close()));
    const witness = await start();

    await restart(server);
    await until(() => putBackLines([witness]).length > 0);
    const fresh = await start();
    await untilBanned([witness, fresh], ['again', 'kept', 'late']);
    expect((await fresh.call()).quota).toBe(10);
  });
});

it('holds all five bans after a failover has lost two and three more were made', async () => {
  const { master, replica, options, masterPort } = await forThisTest(startSentinel());
  const start = fleetOf({ redis: options, timeout: '5s' });
  const one = await start();
  await one.policies.set('api', { limit: '3/m' });
  await until(() => replica.admin.exists(SETTINGS));
  await replica.admin.config('SET', 'masterauth', 'wrong', 'masteruser', 'nobody');
  await master.admin.client('KILL', 'TYPE', 'replica');
  await ban(one, 'a');
  await ban(one, 'b');
  expect(await replica.admin.hexists(SETTINGS, 'override u:a api')).toBe(0);

  await master.kill();
  await until(async () => (await masterPort()) === replica.port, 20_000);
  const other = await start();
  // Sentinel names the new master before it has finished, and may still close a connection.
  for (const user of ['c', 'd', 'e'])
    await until(() =>
      ban(other, user).then(
        () => true,
        () => false,
      ),
    );
  const all = [one, other, await start()];
  await untilBanned(all, ['a', 'b', 'c', 'd', 'e']);
  expect(putBackLines(all)).toEqual([expect.stringContaining('put back 2.')]);
});

describe('an instance that was cut off', () => {
  it('notices a loss although the versions have caught up, and yields to later changes', async () => {
    const { server, start, near, far, setReachable } = await startApart();
    await ban(near, 'kept');
    await server.admin.save();
    await ban(near, 'lost');
    await ban(near, 'lifted later');
    await untilBanned([far], ['kept', 'lifted later', 'lost']);
    setReachable(false);
    await near.module.close();

    await restart(server);
    const fresh = await start();
    await ban(fresh, 'new');
    await lift(fresh, 'lifted later');
    setReachable(true);
    await untilBanned([far, fresh], ['kept', 'lost', 'new']);
  });

  it('does not bring back into an empty Redis what was removed without it', async () => {
    const { server, start, near, far, setReachable } = await startApart();
    await ban(near, 'kept');
    await ban(near, 'lifted');
    await untilBanned([far], ['kept', 'lifted']);
    setReachable(false);
    await lift(near, 'lifted');
    await restart(server);
    setReachable(true);
    await untilBanned([near, far], ['kept']);
    await untilBanned([await start()], ['kept']);
  });
});

it.each([
  ['flushed', (admin) => admin.flushall()],
  ['made to drop their hash', (admin) => admin.del(SETTINGS)],
])('puts the settings back when Redis is %s', async (_name, lose) => {
  const server = await forThisTest(startRedis());
  const start = fleetOf({ redis: server.url, timeout: '5s' });
  const one = await start();
  await ban(one, 'a');
  await lose(server.admin);
  await until(() => putBackLines([one]).length > 0);
  await untilBanned([one, await start()], ['a']);
});

it('sends Redis only the settings that it has lost', async () => {
  const server = await forThisTest(startRedis());
  await storeBans(server, 10_000);
  const one = await fleetOf({ redis: server.url, timeout: '5s' })();
  await server.admin.save();
  await ban(one, 'late');

  await restart(server);
  await until(() => putBackLines([one]).length > 0);
  expect(putBackLines([one])).toEqual([expect.stringContaining('put back 1.')]);
  const [, received] = /total_net_input_bytes:(\d+)/.exec(await server.admin.info('stats'));
  expect(Number(received)).toBeLessThan(400_000);
});

it('erases more settings than Lua can unpack, and no instance puts them back', async () => {
  const server = await forThisTest(startRedis());
  await storeBans(server, 9000);
  const start = fleetOf({ redis: server.url, timeout: '5s' });
  const instances = await inTurn(2, start);
  await instances[0].module.get(ENGINE).fleet.settings.erase('', '');
  await untilBanned([...instances, await start()], []);
});

it('needs no grant beyond the ACL of the last release to put settings back', async () => {
  const server = await forThisTest(startRedis());
  const commands = `eval evalsha time get mget psetex setrange pexpire del publish subscribe zadd
    zcount zrangebyscore zremrangebyscore hget hmget hscan hset hsetnx hdel hincrby hlen lpush
    lrange ltrim zrem info select cluster|slots asking`;
  const grants = commands.split(/\s+/).map((command) => `+${command}`);
  const redis = await addUser(server, '~rl:*', '&rl:*', '-@all', ...grants);
  const start = fleetOf({ redis, timeout: '5s' });
  const one = await start();
  await ban(one, 'a', { for: '1h' });
  await ban(one, 'b');
  await lift(one, 'b');
  await server.admin.flushall();
  await until(() => putBackLines([one]).length > 0);
  await untilBanned([one, await start()], ['a']);
  expect(await one.call()).toMatchObject({ degraded: false, remaining: 9 });
});

it('loads the bans from a Redis that is full', async () => {
  const server = await forThisTest(startRedis());
  await storeBans(server, 2);
  await server.admin.config('SET', 'maxmemory', 1);
  await untilBanned([await fleetOf({ redis: server.url, timeout: '5s' })()], ['0', '1']);
});
