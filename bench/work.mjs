// What a contestant is asked to do. A row changes only the fields that it is about.
export const USUAL_WORK = {
  /** 'redis', 'cluster' or 'memory'. */
  store: 'redis',
  /** A key of CALLER_TEXT. */
  by: 'ip',
  callers: 10_000,
  inFlight: 64,
  /** High enough that nothing is refused. */
  quota: 100_000,
  /** In seconds. Each is a limit of `quota`. */
  windows: [60],
  policies: 1,
  nest: 12,
  platform: 'fastify',
  routes: 1,
};

/** After the timed rounds, each library gets this quota and must admit exactly that of `calls`. */
export const PROBE = { quota: 5, calls: 12, caller: 9_000_000 };

const hex = (number) => number.toString(16);
const CALLER_TEXT = {
  ip: (n) => [11, n >> 16, (n >> 8) & 255, n & 255].join('.'),
  ipv6: (n) => ['2001:db8', hex(n >> 16), hex(n & 0xffff), '8d3:1319:8a2e:370'].join(':'),
  user: (n) => ['user', n].join('-'),
  apiKey: (n) => ['sk_live', hex(n).padStart(32, '0')].join('_'),
  key: (n) => [n, 'example.com'].join('@'),
};

export function callerText({ by }, caller) {
  return CALLER_TEXT[by](caller);
}

/** A contestant that gives a wrong answer has no figure. */
export function expectEqual(actual, expected, what) {
  if (actual !== expected) throw new Error(`${what}: ${actual}, expected ${expected}`);
}

/** Checks that the first caller was charged for each of its calls, where its counter can say so. */
export function expectCharged(work, { calls, remaining, elapsedMs }) {
  const givesQuotaBack = work.policy !== undefined || elapsedMs >= work.windows[0] * 1000;
  if (givesQuotaBack || work.outage || work.evicts) return;
  const charged = Math.ceil(calls / work.callers) * (work.fields ?? 1);
  expectEqual(work.quota - remaining, charged, 'Charged to the first caller');
}
