import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { AlgorithmCatalog } from '../../lib/algorithms/algorithm-catalog';
import { BatchStats } from '../../lib/telemetry/batch-stats';
import { parseRedis } from '../../lib/limiter/options/redis-option';
import { ruleOf } from '../../lib/model/limit';
import { parseLimits } from '../../lib/policy/parse/limits';
import { createBackend } from '../../lib/stores/backend';
import { Check } from '../../lib/stores/check';
import { START, testClock } from '../support/app';
import { afterTest } from '../support/cleanup';

export const ALGORITHMS = ['sliding-log', 'sliding-window', 'token-bucket', 'fixed-window'];
export const SEED = 20_300_115;

const catalog = new AlgorithmCatalog();
const silent = {
  log() {},
  warn() {},
  error() {},
  batches: new BatchStats(),
  statusChanged() {},
  reconnected() {},
};

/** Asks a store about plain keys, and gives the answered checks. */
export function byKeys({ store, counters }) {
  const checkOf = ({ key, rule, cost }) => new Check(counters.mark(key, 0), rule, cost);
  return {
    consume(asked) {
      const checks = asked.map(checkOf);
      const allowed = store.consume(checks);
      return allowed instanceof Promise ? allowed.then(() => checks) : checks;
    },
    peek: (asked) => store.peek(checkOf(asked)),
    settle: (charge, settlement) => store.settle(charge, settlement),
    /** A charge of which nothing is known but its time. */
    unplaced: (asked, chargedAt) => Object.assign(checkOf(asked), { chargedAt }),
    adjust: (asked, adjustment) => store.adjust(checkOf(asked), adjustment),
    pastUsage: (asked) => store.pastUsage(checkOf(asked).counter),
    reset: (asked) => store.reset(checkOf(asked)),
    resetShort: (asked) => store.resetShort(checkOf(asked)),
    clear: () => store.clear(),
  };
}

/** A store that repeats no refusal, so that every answer is the algorithm's own. */
export async function bareStore(kind, clock = testClock()) {
  const redis = kind === 'redis' ? parseRedis(process.env.TEST_REDIS_URL) : undefined;
  const prefix = randomUUID();
  const settings = {
    redis,
    prefix,
    hashTags: 1,
    timeoutMs: 10_000,
    maxKeys: 1e6,
    testClock: clock,
  };
  const backend = createBackend(settings, catalog, silent, silent);
  await backend.fleet.start();
  afterTest(async () => {
    await backend.store.close();
    await backend.fleet.close();
  });
  if (redis) backend.store.refusals.remember = () => {};
  return { store: byKeys(backend), clock, prefix };
}

export function rule(limit, block = 0, keepMs = 0) {
  const [blockMs, blocks] = Array.isArray(block) ? [block[0], block] : [block];
  return ruleOf('test', parseLimits(limit, 'limit', { catalog }), { blockMs, blocks, keepMs });
}

let counters = 0;

/** A key that no earlier run of a property has used. */
export function freshKey() {
  return `key${++counters}`;
}

export function check(key, rule, cost = 1) {
  return { key, rule, cost };
}

/** All that a receipt says. The generation and the stamp are each store's own numbers. */
export function figures({ fits, outcomes, blockedMs, at, chargedAt, source, credits, isRepeat }) {
  const own = credits && { ...credits, beyond: credits.beyond ?? 0 };
  return { fits, outcomes, blockedMs, at, chargedAt, source, credits: own, isRepeat };
}

const YEAR = 365 * 86_400_000;

/** Small numbers meet the edges often, and large ones strain the arithmetic. */
export function amounts(max) {
  return fc.oneof(
    { weight: 5, arbitrary: fc.integer({ min: 0, max: Math.min(max, 12) }) },
    { weight: 2, arbitrary: fc.integer({ min: 0, max: Math.min(max, 200) }) },
    { weight: 1, arbitrary: fc.integer({ min: 0, max }) },
  );
}

export const windows = fc.oneof(
  fc.constantFrom(1000, 60_000),
  fc.integer({ min: 1, max: 5000 }),
  fc.integer({ min: 1, max: YEAR }),
);

export function rates(algorithm, quotas = amounts(1e12), lengths = windows) {
  return fc
    .record({
      quota: quotas,
      window: lengths,
      burst: amounts(1e12),
      slots: fc.constantFrom(1, 4, 32),
    })
    .map(({ quota, window, burst, slots }) => ({
      algorithm,
      quota,
      window: `${window}ms`,
      ...(algorithm === 'token-bucket' && burst > 0 && { burst }),
      ...(algorithm === 'sliding-log' && { slots }),
    }));
}

export const anyLimit = fc.oneof(
  ...ALGORITHMS.map((algorithm) => ({ weight: 3, arbitrary: rates(algorithm) })),
  fc.record({ quota: amounts(1e12), window: fc.constantFrom('calendar-day', 'calendar-month') }),
  fc.record({ concurrent: amounts(5) }),
);

export const startTimes = fc.integer({ min: START, max: START + 80 * YEAR });
