import { Cluster } from 'ioredis';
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
