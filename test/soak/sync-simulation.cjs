// Several instances serve bursts under `sync`, each behind relays that fail at random, while a test
// clock moves through several windows. Every decision is held against all that was admitted.
const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { until } = require('../support/redis.cjs');
const { Relay } = require('./relay.cjs');
const { misbehave, randomFrom, sourceFor, TIMEOUT_MS } = require('./simulation.cjs');

const INSTANCES = 3;
const CALLERS = ['a', 'b', 'c'];
const QUOTA = 600;
const OVERSHOOT = 0.1;
const WINDOW_MS = 64_000;
const START = 30_000_000 * WINDOW_MS;
/** Each step starts a new slice of a log, and an eighth of a window is a whole number of tokens. */
const STEP_MS = WINDOW_MS / 8;
const STEPS = 8;

const sum = (uses) => uses.reduce((total, { cost }) => total + cost, 0);
const between = (uses, from, to) => sum(uses.filter(({ at }) => at >= from && at < to));
const startOf = (now) => now - (now % WINDOW_MS);

/** What counts against the quota at `now`, worked out from the definition of each algorithm. */
const USED = {
  'sliding-log': (uses, now) => between(uses, now - WINDOW_MS + 1, Infinity),
  'fixed-window': (uses, now) => between(uses, startOf(now), Infinity),
  'sliding-window': (uses, now) =>
    between(uses, startOf(now), Infinity) +
    between(uses, startOf(now) - WINDOW_MS, startOf(now)) * (1 - (now % WINDOW_MS) / WINDOW_MS),
  'token-bucket': (uses, now) =>
    Math.max(
      0,
      ...[...new Set(uses.map(({ at }) => at))].map(
        (at) => between(uses, at, Infinity) - ((now - at) * QUOTA) / WINDOW_MS,
      ),
    ),
};
const ALGORITHMS = Object.keys(USED);

/** Under 'deny', all that an outage admits is the doing of `sync`. */
function policyFor(algorithm) {
  const limit = { quota: QUOTA, window: `${WINDOW_MS}ms`, algorithm };
  return { limit, outage: 'deny', sync: { every: '40ms', overshoot: OVERSHOOT } };
}

class Simulation {
  now = START;
  uses = new Map(ALGORITHMS.flatMap((name) => CALLERS.map((id) => [`${name} ${id}`, []])));
  /** For each counter, the least cost that Redis has refused in this step. */
  refused = new Map();
  /** For each counter, the costs that an outage has refused in this step. Redis may hold them a while. */
  inDoubt = new Map();
  counts = { decisions: 0, degraded: 0, refused: 0, mostOver: 0 };

  usedOf(line) {
    return USED[line.split(' ')[0]](this.uses.get(line), this.now);
  }

  async request(limiter, line, cost) {
    const { allowed, reason } = await limiter.consume(...line.split(' '), { cost });
    this.counts.decisions++;
    if (allowed) this.uses.get(line).push({ at: this.now, cost });
    else if (reason === 'outage') this.inDoubt.set(line, cost + (this.inDoubt.get(line) ?? 0));
    else this.refused.set(line, Math.min(cost, this.refused.get(line) ?? Infinity));
    if (reason === 'limit') this.counts.refused++;
    if (reason === 'outage') this.counts.degraded++;
  }

  /** A burst goes to one instance or to all, for one counter, in one turn of the event loop. */
  async bursts(limiters, random, count) {
    const calls = [];
    for (let burst = 0; burst < count; burst++) {
      const line = random.pick([...this.uses.keys()]);
      const takers = random.below(2) ? limiters : [random.pick(limiters)];
      const dearest = random.pick([1, 4, 30]);
      for (let left = 1 + random.below(25); left > 0; left--)
        for (const taker of takers)
          calls.push(this.request(taker, line, 1 + random.below(dearest)));
      await sleep(random.below(4));
    }
    await Promise.all(calls);
  }

  checkBound() {
    for (const line of this.uses.keys()) {
      const over = this.usedOf(line) - QUOTA;
      assert(over <= OVERSHOOT * QUOTA, `${line} got ${over} more than its quota`);
      this.counts.mostOver = Math.max(this.counts.mostOver, over);
    }
  }

  checkRefusals() {
    for (const [line, cost] of this.refused) {
      const used = Math.ceil(this.usedOf(line)) + (this.inDoubt.get(line) ?? 0);
      assert(used + cost > QUOTA, `${line} was refused ${cost} after only ${used}`);
    }
  }

  async untilExact(observer) {
    for (const line of this.uses.keys()) {
      const expected = Math.ceil(this.usedOf(line));
      let used;
      const isExact = async () => {
        const { degraded, limits } = await observer.peek(...line.split(' '));
        return !degraded && (used = limits[0].used) === expected;
      };
      await until(isExact).catch(() => assert.equal(used, expected, line));
    }
  }
}

/** Faults last for a step. The clock moves on once Redis holds exactly what was admitted. */
async function step(simulation, { limiters, relays }, random) {
  const isFaulty = random.below(2) === 0;
  const faults = { running: true };
  const tasks = relays
    .filter(() => isFaulty)
    .map((relay) => misbehave(relay, randomFrom(random.below(1e6)), faults, 100));
  simulation.refused.clear();
  simulation.inDoubt.clear();
  await simulation.bursts(limiters, random, 80).finally(() => (faults.running = false));
  await Promise.all(tasks);
  // A failed batch may land until its deadline. It carries the test clock's time, which must not move.
  if (isFaulty) await sleep(TIMEOUT_MS);
  simulation.checkBound();
  simulation.checkRefusals();
  await simulation.untilExact(limiters[0]);
}

async function simulateSync({ createLimiter, setUp, seed }) {
  const simulation = new Simulation();
  const random = randomFrom(seed);
  const servers = setUp.masters ?? [setUp];
  const policies = Object.fromEntries(ALGORITHMS.map((name) => [name, policyFor(name)]));
  const options = { policies, prefix: `seed${seed}`, timeout: `${TIMEOUT_MS}ms` };
  const fleet = { limiters: [], relays: [] };
  try {
    for (let index = 0; index < INSTANCES; index++) {
      const own = await Promise.all(servers.map(Relay.before));
      fleet.relays.push(...own);
      const redis = sourceFor(setUp, servers, own);
      const logger = { info() {}, warn() {} };
      fleet.limiters.push(
        await createLimiter({ ...options, redis, clock: () => simulation.now }, { logger }),
      );
    }
    for (const { stats } of fleet.limiters)
      await until(async () => (await stats.snapshot()).instances === INSTANCES);
    for (let steps = 0; steps < STEPS; steps++) {
      await step(simulation, fleet, random);
      simulation.now += STEP_MS * random.pick([1, 1, 3, 8]);
    }
    return simulation.counts;
  } finally {
    await Promise.all(fleet.limiters.map((limiter) => limiter.close()));
    for (const relay of fleet.relays) relay.stop();
  }
}

module.exports = { simulateSync };
