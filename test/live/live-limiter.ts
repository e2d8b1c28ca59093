import { inTurn, startLimiter, storeOptions, testClock } from '../support/app';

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
