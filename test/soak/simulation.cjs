// Several instances consume, settle, release and ban, each behind relays that fail at random.
// Afterwards Redis has to hold exactly what the instances admitted.
const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { isDeepStrictEqual } = require('node:util');
const { Cluster } = require('ioredis');
const { until } = require('../support/redis.cjs');
const { FAULT_NAMES, Relay } = require('./relay.cjs');

const INSTANCES = 3;
const CALLERS = ['a', 'b', 'c', 'd'];
const TIMEOUT_MS = 60;
const WAIT_MS = 60_000;
const PLENTY = 1e9;
/** Nothing comes back during a run, so what is used is what was admitted. */
const POLICIES = {
  log: { limit: { quota: PLENTY, window: '1y' } },
  window: { limit: { quota: PLENTY, window: '1y', algorithm: 'sliding-window' }, outage: 'split' },
  bucket: { limit: { quota: 1, window: '1y', burst: PLENTY } },
  fixed: { limit: { quota: PLENTY, window: '2y', algorithm: 'fixed-window' }, outage: 'allow' },
  strict: { limit: { quota: PLENTY, window: '1y' }, outage: 'deny' },
  tight: { limit: '300/y', block: '100ms' },
  jobs: { limit: [{ quota: PLENTY, window: '1y' }, { concurrent: 12 }] },
  leased: { limit: { quota: PLENTY, window: '1y' }, lease: { size: 200, ttl: '100ms' } },
  synced: { limit: { quota: PLENTY, window: '1y' }, sync: { every: '50ms' } },
};
const NAMES = Object.keys(POLICIES);

/** A seed fixes each sequence of choices. The timing is the machine's. */
function randomFrom(seed) {
  let state = (seed * 2_654_435_761) % 2 ** 31 || 1;
  const below = (bound) => (state = (state * 48_271) % (2 ** 31 - 1)) % bound;
  return { below, pick: (items) => items[below(items.length)] };
}

/** The `redis` option for a set-up of test/support/redis.cjs, with each server at another address. */
function sourceFor(setUp, servers, addresses) {
  const natMap = Object.fromEntries(
    servers.map(({ host, port }, index) => [
      `${host}:${port}`,
      { host, port: addresses[index].port },
    ]),
  );
  if (setUp.sentinel) return { ...setUp.options, natMap };
  if (!setUp.masters) return addresses[0].url;
  return new Cluster(Object.values(natMap), { lazyConnect: true, natMap });
}

async function closeWhenUp(limiter, policy, callers) {
  for (const caller of callers)
    await until(async () => !(await limiter.peek(policy, caller)).degraded);
  await limiter.close();
}

/** @param paceMs The longest that a fault lasts. */
async function misbehave(relay, random, run, paceMs = 250) {
  while (run.running) {
    await sleep(random.below(2 * paceMs));
    const fault = random.pick(FAULT_NAMES);
    relay.set(fault, random.below(2 * TIMEOUT_MS));
    await sleep(random.below(paceMs));
    if (fault === 'none' || random.below(3) === 0) relay.cut();
    relay.set('none');
  }
}

class Simulation {
  policies = POLICIES;
  books = Object.fromEntries(
    NAMES.flatMap((name) => CALLERS.map((id) => [`${name} ${id}`, name === 'jobs' ? [0, 0] : [0]])),
  );
  bans = new Map();
  counts = { decisions: 0, degraded: 0 };
  running = true;
  warnings = [];

  async request(limiter, random) {
    const names = [...new Set([random.pick(NAMES), random.below(4) === 0 && random.pick(NAMES)])];
    const [policies, caller] = [names.filter(Boolean), random.pick(CALLERS)];
    const [cost, actual, workMs] = [1 + random.below(20), random.below(30), random.below(150)];
    const [settles, releases] = [policies.length === 1 && random.below(2), random.below(30) > 0];
    const enter = (name, position, amount) => (this.books[`${name} ${caller}`][position] += amount);

    const decision = await limiter.consume(policies, caller, { cost });
    this.counts.decisions++;
    if (decision.degraded) this.counts.degraded++;
    if (!decision.allowed) return;
    for (const name of policies) enter(name, 0, settles ? actual : cost);
    await sleep(workMs);
    if (settles) await limiter.settle(decision, actual);
    if (releases) await limiter.release(decision);
    else if (policies.includes('jobs')) enter('jobs', 1, 1);
  }

  /** A ban that was not confirmed may or may not hold. */
  async ban({ policies }) {
    const caller = `banned${this.bans.size}`;
    this.bans.set(caller, false);
    const banning = policies.override('log', caller, { limit: 'deny' });
    this.bans.set(
      caller,
      await banning.then(
        () => true,
        () => false,
      ),
    );
  }

  async work(limiter, random) {
    const calls = [];
    while (this.running) {
      for (let burst = random.below(6); burst > 0; burst--)
        calls.push(this.request(limiter, random));
      if (random.below(40) === 0) calls.push(this.ban(limiter));
      await sleep(5);
    }
    await Promise.all(calls);
  }

  async booksIn(limiter) {
    const books = {};
    for (const line of Object.keys(this.books))
      books[line] = (await limiter.peek(...line.split(' '))).limits.map(({ used }) => used);
    return books;
  }

  async untilExact(observer) {
    let books;
    const isExact = async () =>
      isDeepStrictEqual((books = await this.booksIn(observer)), this.books);
    await until(isExact).catch(() => assert.deepEqual(books, this.books));
  }

  async untilBansAgree(limiters) {
    for (const [caller, confirmed] of this.bans) {
      await until(async () => {
        const peeks = await Promise.all(limiters.map((limiter) => limiter.peek('log', caller)));
        const banned = peeks.filter(({ reason }) => reason === 'denied').length;
        return banned === limiters.length || (banned === 0 && !confirmed);
      });
    }
  }

  async verify(observer, limiters) {
    const healedAt = performance.now();
    await this.untilExact(observer);
    this.counts.exactAfterMs = performance.now() - healedAt;
    await this.untilBansAgree([observer, ...limiters]);
    await Promise.all(limiters.map((limiter) => closeWhenUp(limiter, 'log', CALLERS)));
    for (const caller of CALLERS) this.books[`jobs ${caller}`][1] = 0;
    await this.untilExact(observer);
  }
}

/**
 * @param setUp A server, a Sentinel's servers or a Cluster.
 * @param during A further fault, which has to be over when it resolves. It gets all of the relays.
 */
async function simulate({
  createLimiter,
  setUp,
  seed,
  runMs = 1500,
  during,
  simulation = new Simulation(),
}) {
  const { policies } = simulation;
  const servers = setUp.masters ?? (setUp.sentinel ? [setUp.master, setUp.replica] : [setUp]);
  const logger = { info() {}, warn: (line) => simulation.warnings.push(line) };
  const start = (addresses, timeout) => {
    const redis = sourceFor(setUp, servers, addresses);
    return createLimiter({ redis, timeout, prefix: `seed${seed}`, policies }, { logger });
  };
  const relays = [];
  const limiters = [];
  const observer = await start(servers, '5s');
  try {
    for (let index = 0; index < INSTANCES; index++) {
      const own = await Promise.all(servers.map(Relay.before));
      relays.push(...own);
      limiters.push(await start(own, `${TIMEOUT_MS}ms`));
    }
    await simulation.prepare?.(observer);
    const tasks = [
      ...limiters.map((limiter, index) => simulation.work(limiter, randomFrom(100 * seed + index))),
      ...relays.map((relay, index) =>
        misbehave(relay, randomFrom(100 * seed + 10 + index), simulation),
      ),
    ];
    await sleep(runMs / 2);
    await Promise.all([sleep(runMs / 2), during?.(relays)]).finally(
      () => (simulation.running = false),
    );
    await Promise.all(tasks);

    await simulation.verify(observer, limiters);
    assert.deepEqual(
      simulation.warnings.filter((line) => line.includes('dropped')),
      [],
    );
    return simulation.counts;
  } finally {
    simulation.running = false;
    await Promise.all([observer, ...limiters].map((limiter) => limiter.close()));
    for (const relay of relays) relay.stop();
  }
}

/**
 * Kills a Sentinel's master with calls in flight and their replies lost.
 * @param lostMs For how long the replica has missed its writes by then.
 */
async function failOver(setUp, relays, lostMs = 0) {
  const { master, replica } = setUp;
  if (lostMs > 0) {
    await replica.admin.config('SET', 'masterauth', 'wrong');
    await replica.admin.config('SET', 'masteruser', 'nobody');
    await master.admin.client('KILL', 'TYPE', 'replica');
    await sleep(lostMs);
  } else {
    await master.admin.client('PAUSE', WAIT_MS, 'WRITE');
    await untilReplicated(setUp);
  }
  // Each instance has one relay for the master, then one for the replica.
  for (const relay of relays.filter((_relay, index) => index % 2 === 0)) relay.set('down');
  await master.kill();
  await until(async () => (await setUp.masterPort()) === replica.port, WAIT_MS);
}

function untilReplicated({ master, replica }) {
  const offset = async ({ admin }) => /master_repl_offset:(\d+)/.exec(await admin.info())[1];
  return until(async () => (await offset(replica)) === (await offset(master)), WAIT_MS);
}

module.exports = {
  closeWhenUp,
  failOver,
  untilReplicated,
  misbehave,
  randomFrom,
  simulate,
  sourceFor,
  TIMEOUT_MS,
};
