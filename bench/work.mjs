// What a contestant is asked to do. A row changes only the fields that it is about.
export const USUAL_WORK = {
  /** 'redis' or 'memory'. */
  store: 'redis',
  /** 'ip', or 'user', whom an auth guard names in an app. */
  by: 'ip',
  callers: 200_000,
  /** The power to which a random number is raised to draw a caller. */
  skew: 3,
  inFlight: 100,
  /** The calls or requests of one round. */
  calls: 20_000,
  /** How many calls each of those in flight makes before timers and sockets get a turn. */
  callsPerTurn: 256,
  /** Added to each round trip to Redis. */
  delayMs: 0,
  /** High enough that nothing is refused. */
  quota: 1_000_000,
  /** In seconds. Each is a limit of `quota`. */
  windows: [60],
  /** One of child/hosts.mjs. */
  host: 'nest',
  platform: 'fastify',
  routes: 1,
};

/** After the timed rounds, each library gets this quota and must admit exactly that of `calls`. */
export const PROBE = { quota: 5, calls: 12, caller: 9_000_000 };

/** A contestant that gives a wrong answer has no figure. */
export function expectEqual(actual, expected, what) {
  if (actual !== expected) throw new Error(`${what}: ${actual}, expected ${expected}`);
}

/** Checks that the busiest caller was charged for each of its calls, where its counter can say so. */
export function expectCharged(work, { calls, remaining, elapsedMs }) {
  const givesQuotaBack = work.policy !== undefined || elapsedMs >= work.windows[0] * 1000;
  if (!givesQuotaBack) expectEqual(work.quota - remaining, calls, 'Charged to the busiest caller');
}
