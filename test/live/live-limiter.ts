import { startProxy } from '../redis/proxy';
import { inTurn, startLimiter, storeOptions, testClock } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startRedis } from '../support/redis.cjs';

export const ANN = { user: 'ann' };
export const BOB = { user: 'bob' };

/** Gives a function that starts one more instance. Each has the policy `api`, and all one clock. */
export function fleetOf(options, policy = {}) {
  const clock = testClock();
  return async () => {
    const policies = { api: { by: 'user', limit: '10/m', ...policy } };
    const started = await startLimiter({ ...options, clock, policies });
    const call = (caller = ANN, cost = 1) => started.limiter.consume('api', caller, { cost });
    return { ...started, clock, call };
  };
}

export function startLive(store, policy) {
  return fleetOf(storeOptions(store), policy)();
}

/** Two instances on one Redis, of which `far` can be cut off from it. */
export async function startApart() {
  const server = await forThisTest(startRedis());
  const proxy = await startProxy(server);
  const start = fleetOf({ redis: server.url, timeout: '5s' });
  const [near, far] = [await start(), await fleetOf({ redis: proxy.url })()];
  const setReachable = (reachable) => {
    proxy.holdsRequests = !reachable;
    proxy.cut();
  };
  return { server, start, near, far, setReachable };
}

/** A list that grows with each event of a stream. */
export function collect(stream) {
  const events = [];
  stream.subscribe((event) => events.push(event));
  return events;
}

/** The commands that Redis runs for each call. Rounding takes out those that timers send. */
export async function commandsForEach(server, call) {
  const calls = 300;
  await server.admin.config('RESETSTAT');
  await inTurn(calls, call);
  const lines = (await server.admin.info('commandstats')).matchAll(/^cmdstat_(\w+):calls=(\d+)/gm);
  const counts = [...lines].map(([, name, count]) => [name, Math.round(count / calls)]);
  return Object.fromEntries(counts.filter(([, count]) => count > 0));
}
