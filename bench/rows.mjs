// What is measured. A row is { id, title, measure, figure, work, entrants, rivals?, target? }.
// Its first entrant is the one being judged, against the best of `rivals` or else of the others.
// A target is a floor and a goal for that ratio or, if it is `absolute`, for the figure itself.
import { decisions, unbrokenDecisions } from './measures/decisions.mjs';
import { heap, redisBytes } from './measures/memory.mjs';
import { latency, requests, startUp } from './measures/requests.mjs';

const SLUICE = { name: 'sluice', library: 'sluice' };
const THROTTLER = { name: 'throttler', library: 'throttler' };
const RLF = { name: 'RLF', library: 'flexible' };
const RLF_BLOCK = { name: 'RLF + block', library: 'flexible', work: { blockInMemory: true } };
const ERL = { name: 'ERL', library: 'express-rate-limit' };
const FRL = { name: 'FRL', library: 'fastify-rate-limit' };
const BARE = { name: 'no limiter', library: 'bare' };
/** This library without the setting that a row is about. */
const PLAIN = { name: 'plain sluice', library: 'sluice' };

const sluiceWith = (work) => ({ ...SLUICE, work });

const paid = (sale, name = 'sluice') => ({ name, library: 'paid', work: { sale, policy: {} } });
const NEARLY_PLAIN = { floor: 0.7, goal: 0.9 };

const FROM_CODE = [SLUICE, THROTTLER, RLF, ERL];
const DECISIONS = { measure: decisions, figure: 'rate', entrants: FROM_CODE };
const REQUESTS = { measure: requests, figure: 'addedCpu' };
const BYTES = { measure: redisBytes, figure: 'bytes', entrants: FROM_CODE };
const HEAP = { measure: heap, figure: 'heap' };

const USERS = { by: 'user', callers: 130_000, skew: 2.5 };
const STACKED = { windows: [60, 3600, 86_400] };
const OVER_HTTP = { callers: 100_000, calls: 4000 };
const FLOOD = { refused: true, callers: 1, quota: 5, windows: [3600] };
const ONE_HIT = { callers: 25_000, quota: 100 };
const LOGIN = { count: 'failures', resetOnSuccess: true, block: '1h' };
const EDGE = { policies: { flood: { limit: '300/s' } }, edge: ['flood'] };

/** Timers and sockets get a turn every 300 calls or sooner, so that telling Redis is not put off. */
const synced = (work) => ({
  ...DECISIONS,
  measure: unbrokenDecisions,
  work: { callsPerTurn: Math.ceil(256 / (work.inFlight ?? 100)), ...work },
  entrants: [sluiceWith({ policy: { sync: true }, calls: 150_000 }), THROTTLER, RLF, ERL],
});

/** What a Nest request pays in the app and in Redis together, to be `times` less than under the best peer. */
const inNest = (id, title, work, [floor, goal], ours = SLUICE) => ({
  id,
  title,
  measure: requests,
  figure: 'totalCpu',
  work: { ...USERS, windows: [300], inFlight: 64, calls: 10_000, ...work },
  entrants: [ours, THROTTLER, RLF, BARE],
  target: { floor: 1 / floor, goal: 1 / goal },
});
const EXPRESS = { platform: 'express', calls: 4000 };
const QUIET = { inFlight: 1, calls: 4000 };

/** RLF forgets nobody, so `maxKeys` is raised where ours would. */
const inProcess = (id, work) => ({
  id,
  title: `In-process store, ${work.callers.toLocaleString('en')} ${work.by ? 'users' : 'addresses'}`,
  ...DECISIONS,
  work: { store: 'memory', calls: 60_000, ...work },
  entrants: [SLUICE, RLF],
  target: { floor: 1, goal: 2 },
});

// prettier-ignore
export const ROWS = [
  inNest('busy-fastify', 'A request to a busy app, Fastify', {}, [2, 3]),
  inNest('busy-express', 'A request to a busy app, Express', EXPRESS, [2, 3]),
  inNest('flood-fastify', 'A request of a refused flood, Fastify', FLOOD, [1.5, 2.5]),
  inNest('flood-express', 'A request of a refused flood, Express', { ...FLOOD, ...EXPRESS }, [1.5, 2]),
  inNest('quiet', 'A request to a quiet app', QUIET, [0.75, 1]),
  inNest('quiet-sync', 'A request to a quiet app, with sync', QUIET, [3, 5],
    sluiceWith({ policy: { sync: true } })),
  inNest('memory', 'A request on the in-process store', { store: 'memory' }, [0.8, 1.2]),

  { id: 'many', title: 'Decisions, 130,000 users',
    ...DECISIONS, work: USERS, target: { floor: 1.5, goal: 2 } },
  { id: 'hot', title: 'Decisions, one hot caller',
    ...DECISIONS, work: { ...USERS, callers: 1, calls: 40_000, quota: 1e9 },
    target: { floor: 4, goal: 6 } },
  { id: 'stacked', title: 'Decisions, three stacked limits',
    ...DECISIONS, work: { ...USERS, ...STACKED, calls: 10_000 }, target: { floor: 3, goal: 4 } },
  { id: 'one-in-flight', title: 'Decisions, one in flight',
    ...DECISIONS, work: { ...USERS, inFlight: 1, calls: 3000 }, target: { floor: 0.7, goal: 1 } },
  inProcess('in-process', USERS),
  { id: 'sync', title: 'Decisions with sync, 130,000 users',
    ...synced(USERS), target: { floor: 3, goal: 4 } },
  { id: 'sync-one', title: 'Decisions with sync, one in flight',
    ...synced({ ...USERS, inFlight: 1, calls: 3000 }), target: { floor: 10, goal: 20 } },
  { id: 'plan', title: 'Decisions under a cached plan, 20,000 customers',
    ...DECISIONS, work: { callers: 20_000 }, target: NEARLY_PLAIN,
    entrants: [paid('plan'), paid('nothing', PLAIN.name)] },
  { id: 'own-plans', title: 'Decisions, 100,000 customers with a quota and an anchor each',
    ...DECISIONS, work: { callers: 100_000 }, target: NEARLY_PLAIN,
    entrants: [paid('ownMonth'), paid('month', PLAIN.name)] },
  { id: 'credits', title: 'Decisions that spend credits, 20,000 customers',
    ...DECISIONS, work: { callers: 20_000 }, target: NEARLY_PLAIN,
    entrants: [paid('credits'), paid('nothing', PLAIN.name)] },
  { id: 'keep-usage', title: 'Decisions that keep usage, 20,000 customers',
    ...DECISIONS, work: { callers: 20_000 }, target: { floor: 0.6, goal: 0.8 },
    entrants: [paid('keepUsage'), paid('nothing', PLAIN.name)] },

  { id: 'many-200k', title: 'Decisions, 200,000 addresses',
    ...DECISIONS, target: { floor: 1.5, goal: 2 } },
  { id: 'many-1m', title: 'Decisions, 1,000,000 addresses',
    ...DECISIONS, work: { callers: 1_000_000, windows: [600] }, target: { floor: 1.5, goal: 2 } },
  inProcess('in-process-10k', { callers: 10_000 }),
  inProcess('in-process-1m', { callers: 1_000_000, options: { maxKeys: 1_000_000 } }),
  { id: 'lease', title: 'Decisions with a lease, 200,000 addresses',
    ...DECISIONS, entrants: [sluiceWith({ policy: { lease: true } }), PLAIN],
    target: { floor: 1 } },
  { id: 'sync-distant', title: 'Decisions with sync, one in flight, Redis 2 ms away',
    ...synced({ callers: 100_000, inFlight: 1, calls: 60, delayMs: 2 }), target: { floor: 50 } },
  { id: 'fastify', title: 'CPU added to a Fastify request by address, on Redis',
    ...REQUESTS, work: OVER_HTTP, entrants: [SLUICE, THROTTLER, RLF, FRL, BARE], rivals: [FRL],
    target: { floor: 1, goal: 0.5 } },
  { id: 'fastify-memory', title: 'CPU added to a Fastify request by address, in memory',
    ...REQUESTS, work: { ...OVER_HTTP, store: 'memory' }, entrants: [SLUICE, FRL, BARE],
    target: { floor: 1.5, goal: 1 } },
  { id: 'latency', title: "Latency added at p99, at half the app's top rate",
    measure: latency, figure: 'addedP99', work: OVER_HTTP, entrants: [SLUICE, FRL, BARE],
    target: { floor: 2, goal: 1, absolute: true } },
  { id: 'middleware', title: 'CPU added to an Express request without Nest, on Redis',
    ...REQUESTS, work: { ...OVER_HTTP, host: 'express', calls: 2000 }, entrants: [SLUICE, ERL, BARE],
    target: { floor: 1 } },
  { id: 'nginx', title: 'Latency that a check adds at p99 through nginx, at half the top rate',
    measure: latency, figure: 'addedP99', work: { ...OVER_HTTP, host: 'nginx' },
    entrants: [SLUICE, BARE], target: { floor: 2, absolute: true } },

  { id: 'nginx-2k', title: 'Latency that a check adds at p99 through nginx, at a fixed rate',
    measure: latency, figure: 'addedP99', entrants: [SLUICE, BARE],
    work: { ...OVER_HTTP, host: 'nginx', calls: 2000, rate: 2000 } },
  { id: 'express-refused', title: 'CPU added to a refused Express request',
    ...REQUESTS, work: { ...FLOOD, platform: 'express', calls: 1000 },
    entrants: [SLUICE, THROTTLER, RLF, RLF_BLOCK, ERL, BARE] },
  { id: 'flood-after-edge', title: 'Redis CPU for a request refused after the edge',
    ...REQUESTS, figure: 'redisCpu', work: { ...FLOOD, calls: 4000 },
    entrants: [sluiceWith({ options: EDGE }), PLAIN, THROTTLER], rivals: [PLAIN] },
  { id: 'login', title: 'CPU added to a successful login',
    ...REQUESTS, work: OVER_HTTP, entrants: [sluiceWith({ policy: LOGIN }), PLAIN, BARE] },
  { id: 'start-up', title: 'Start-up with 2,000 limited routes',
    measure: startUp, figure: 'startMs', work: { routes: 2000, inFlight: 1 },
    entrants: [SLUICE, THROTTLER, RLF, FRL, BARE] },
  { id: 'bytes', title: 'Redis bytes for a caller with one hit',
    ...BYTES, work: ONE_HIT },
  { id: 'bytes-stacked', title: 'Redis bytes for a caller under three limits',
    ...BYTES, work: { ...ONE_HIT, ...STACKED } },
  { id: 'heap', title: 'Heap for 200,000 callers, in-process store',
    ...HEAP, work: { store: 'memory', quota: 100 }, entrants: FROM_CODE },
  { id: 'heap-redis', title: 'Heap for 200,000 callers, on Redis',
    ...HEAP, work: { quota: 100 }, entrants: [SLUICE] },
];

/** The row with the build in another checkout in place of the peers, and so with no target. */
export function againstCheckout(row, checkout) {
  const [ours] = row.entrants;
  const other = { ...ours, name: 'other build', work: { ...ours.work, checkout } };
  const entrants = [ours, other, ...row.entrants.filter((entrant) => entrant === BARE)];
  return { ...row, entrants, rivals: [other], target: undefined };
}
