// For `simulate`: instances grant, spend, refund and revoke credits while callers are reset, get
// overrides and change plans. Afterwards, for each caller:
//
//   granted = spent + left + expired + revoked
//
// The simulation knows what was granted and revoked. Past usage gives `spent`, and the balance `left`.
const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const { until } = require('../support/redis.cjs');
const { closeWhenUp } = require('./simulation.cjs');

/** `prepaid` keeps its quota of 0. Only `rich` has credits revoked, and only those of `hasty` expire. */
const CALLERS = ['prepaid', 'planned', 'rich', 'hasty'];
const LIMITS = ['0/y', '150/calendar-year', '900/calendar-year', '300/s', 'unlimited'];
const FORTUNE = 1e7;

const ignore = () => {};
const sumOf = (rows, field) => rows.reduce((sum, row) => sum + row[field], 0);

class MoneySimulation {
  counts = { degraded: 0, spent: 0 };
  running = true;
  warnings = [];
  plans = { prepaid: LIMITS[0] };
  policies = Object.fromEntries(
    Object.entries({ local: {}, split: { outage: 'split' }, synced: { sync: true } }).map(
      ([name, fields]) => [
        name,
        { limit: LIMITS[1], plan: ({ key }) => this.plans[key], keepUsage: true, ...fields },
      ],
    ),
  );
  accounts = Object.keys(this.policies).flatMap((policy) =>
    CALLERS.map((caller) => ({ policy, caller, admitted: 0, held: 0, mayExpire: 0 })),
  );
  newcomers = [];
  /** Calls with an id. They are all made again at the end, as a webhook's sender would. */
  repeatable = [];

  /** @param losesWrites Redis will forget some charges, so past usage falls short of what was admitted. */
  constructor({ losesWrites }) {
    this.losesWrites = losesWrites;
  }

  async prepare(limiter) {
    for (const account of this.accounts.filter(({ caller }) => caller === 'rich'))
      await this.once(limiter, 'grant', account, FORTUNE);
  }

  once(limiter, method, account, amount, options) {
    const { policy, caller } = account;
    const id = this.repeatable.length;
    const call = (through) => through[method](policy, caller, amount, { id, ...options });
    this.repeatable.push(call);
    if (method === 'charge') account.admitted += amount;
    else account.held += method === 'grant' ? amount : -amount;
    if (options) account.mayExpire += amount;
    return call(limiter).catch(ignore);
  }

  async request(limiter, account, random) {
    const [cost, actual, workMs] = [1 + random.below(20), random.below(30), random.below(400)];
    const decision = await limiter.consume(account.policy, account.caller, { cost });
    if (decision.degraded) this.counts.degraded++;
    if (!decision.allowed) return;
    account.admitted += actual;
    await sleep(workMs);
    await limiter.settle(decision, actual);
  }

  /** Its one reservation is settled at the very end, when a failover may have lost the charge. */
  async newcomer(limiter, policy) {
    const caller = `prepaid${this.newcomers.length}`;
    const account = { policy, caller, admitted: 0, held: 0, mayExpire: 0 };
    this.newcomers.push(account);
    this.plans[caller] = LIMITS[0];
    await this.once(limiter, 'grant', account, 100);
    const decision = await limiter.consume(policy, caller, { cost: 60 });
    if (!decision.allowed) return;
    account.admitted = 10;
    account.settle = () => limiter.settle(decision, 10);
  }

  act(limiter, random) {
    const account = random.pick(this.accounts);
    const { policy, caller } = account;
    const [choice, amount, limit] = [random.below(40), 1 + random.below(90), random.pick(LIMITS)];
    const expiry = caller === 'hasty' ? { expires: '300ms' } : undefined;
    if (choice < 4) return this.once(limiter, 'grant', account, amount, expiry);
    if (choice < 6) return this.once(limiter, 'charge', account, amount);
    if (choice < 8 && caller === 'rich') return this.once(limiter, 'revoke', account, amount);
    if (choice === 8) return limiter.reset(policy, caller).catch(ignore);
    if (choice === 11) return this.newcomer(limiter, policy);
    if (choice > 11 || caller === 'prepaid') return this.request(limiter, account, random);
    if (choice === 9)
      return limiter.policies.override(policy, caller, { limit, for: '200ms' }).catch(ignore);
    this.plans[caller] = limit;
    return limiter.refresh(caller);
  }

  async work(limiter, random) {
    const calls = [];
    while (this.running) {
      for (let burst = random.below(6); burst > 0; burst--) calls.push(this.act(limiter, random));
      await sleep(5);
    }
    await Promise.all(calls);
  }

  async check(observer, { policy, caller, admitted, held, mayExpire }) {
    const usage = await observer.usage(caller);
    const rows = await observer.pastUsage(policy, caller);
    const { credits: left, debt } = usage.findLast((entry) => entry.policy === policy);
    const [used, spent] = [sumOf(rows, 'used'), sumOf(rows, 'creditsUsed')];
    const expired = held - spent - left;
    const books = JSON.stringify({ policy, caller, admitted, held, used, spent, left, debt });
    assert(spent >= 0, `Credits have been refunded that were never spent: ${books}`);
    assert(expired >= 0, `${-expired} credits have been made: ${books}`);
    assert(expired <= mayExpire, `${expired - mayExpire} credits have vanished: ${books}`);
    assert(this.losesWrites || used === admitted, `Past usage is not what was admitted: ${books}`);
    if (caller.startsWith('prepaid')) assert(used === spent + debt, `Some use is unpaid: ${books}`);
    this.counts.spent += spent;
  }

  async verify(observer, limiters) {
    for (const call of this.repeatable) await until(() => call(observer).then(() => true, ignore));
    await Promise.all(this.newcomers.map(({ settle }) => settle?.()));
    await Promise.all(limiters.map((limiter) => closeWhenUp(limiter, 'local', CALLERS)));
    // `usage` shows no credits for an unlimited caller.
    for (const caller of CALLERS.slice(1)) this.plans[caller] = LIMITS[1];
    await Promise.all([sleep(300), ...CALLERS.map((caller) => observer.refresh(caller))]);
    for (const account of [...this.accounts, ...this.newcomers])
      await this.check(observer, account);
  }
}

module.exports = { MoneySimulation };
