import { Cluster } from 'ioredis';
import { Relay } from '../soak/relay.cjs';
import { startLimiter } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startCluster, startRedis, until } from '../support/redis.cjs';

export const PASSWORD = 'correct-horse-battery';

/** A limiter on a Redis that this test may break. */
export async function onOwnRedis(options, config = []) {
  const server = await forThisTest(startRedis(config));
  const start = (more = {}) => startLimiter({ redis: server.url, ...options, ...more });
  return { server, start, ...(await start()) };
}

export async function onOwnCluster(options, clientOptions = {}) {
  const cluster = await forThisTest(startCluster());
  const redis = new Cluster(cluster.nodes, { lazyConnect: true, ...clientOptions });
  afterTest(() => redis.disconnect());
  const start = (more = {}) => startLimiter({ redis, ...options, ...more });
  return { cluster, redis, start, ...(await start()) };
}

/** An instance that can be cut off from Redis, and an `onlooker` that cannot. */
export async function behindRelay(settings) {
  const { server, limiter: onlooker } = await onOwnRedis(settings);
  const relay = await forThisTest(Relay.before(server));
  const instance = await startLimiter({ ...settings, redis: relay.url });
  const goDown = async () => {
    relay.set('down');
    await instance.limiter.peek('api', 'bystander');
    await untilStore('down', instance);
  };
  const comeBack = () => (relay.set('none'), untilStore('up', instance));
  return { ...instance, server, relay, onlooker, goDown, comeBack, clock: settings.clock };
}

/** Makes the user `app`, and gives its URL. */
export async function addUser(server, ...rules) {
  await server.admin.acl('SETUSER', 'app', 'on', `>${PASSWORD}`, ...rules);
  return server.url.replace('//', `//app:${PASSWORD}@`);
}

export function untilStore(state, { events }) {
  let latest = 'up';
  const subscription = events.store$.subscribe((status) => (latest = status.state));
  return until(() => latest === state).finally(() => subscription.unsubscribe());
}

/** What Redis itself has charged a caller. */
export async function usedInRedis(limiter, policy, caller) {
  const { quota, remaining } = await until(async () => {
    const decision = await limiter.peek(policy, caller);
    return !decision.degraded && decision;
  });
  return quota - remaining;
}

export async function scriptCalls(server) {
  return (await server.commandStats('evalsha')).calls;
}

export function warnings(logs) {
  return logs.filter((line) => !line.startsWith('log:'));
}

/** Moves a slot as redis-cli does, in two halves, with `between` after each step. */
export async function moveSlot(slot, from, to, others, between) {
  const [fromId, toId] = await Promise.all([from, to].map(({ admin }) => admin.cluster('MYID')));
  await to.admin.cluster('SETSLOT', slot, 'IMPORTING', fromId);
  await from.admin.cluster('SETSLOT', slot, 'MIGRATING', toId);
  const half = Math.ceil((await from.admin.cluster('COUNTKEYSINSLOT', slot)) / 2);
  for (let keys; (keys = await from.admin.cluster('GETKEYSINSLOT', slot, half)).length > 0;) {
    await between();
    await from.admin.call('MIGRATE', to.host, to.port, '', 0, 5000, 'KEYS', ...keys);
  }
  await between();
  for (const { admin } of [to, from, ...others]) await admin.cluster('SETSLOT', slot, 'NODE', toId);
  await between();
}
