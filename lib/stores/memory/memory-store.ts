import { WINDOWS } from '../../algorithms/algorithm-catalog.js';
import { MAX_COUNT } from '../../algorithms/arithmetic.js';
import { DAY_MS } from '../../calendar/time-zone.js';
import type { Settlement } from '../../model/answer.js';
import {
  GRANT_ID_MS,
  MAX_LOTS,
  sumOf,
  type Adjusted,
  type Adjustment,
} from '../../model/credits.js';
import type { Fleet } from '../../model/fleet.js';
import { isShort } from '../../model/limit.js';
import type { StoredUsage } from '../../model/usage-row.js';
import { lruCache } from '../../util/caches.js';
import { Check } from '../check.js';
import { callerIn, type CounterTable } from '../counters/counter-table.js';
import type { Counter } from '../counters/counter.js';
import { SHORT_RESET, type Store } from '../store.js';
import { Account } from './account.js';
import { arrange, skewIn } from './arrange.js';
import { Booking } from './booking.js';
import { Draft, newGeneration } from './draft.js';
import { expiryOf, Id, replaced, toArray, toList } from './segments.js';

const MAX_IDS = 1_000_000;

/** Counts in this process. Twin of lua/driver.lua. */
export class MemoryStore implements Store {
  /** The expiry time of each id. Those of charges are many, and must not push out those of grants. */
  private readonly adjustmentIds = lruCache<number>(MAX_IDS);
  private readonly settlementIds = lruCache<number>(MAX_IDS);

  constructor(
    private readonly table: CounterTable,
    private readonly fleet: Pick<Fleet, 'clock' | 'events'>,
  ) {}

  consume(checks: readonly Check[]): boolean {
    const now = this.fleet.clock();
    if (this.chargeFrom(checks, 0, now)) return true;
    for (const check of checks) {
      const counter = this.counterOf(check);
      new Draft(check, now).refuse();
      if (counter.segments) this.table.list(counter);
    }
    return false;
  }

  peek(check: Check): Check {
    this.counterOf(check);
    new Draft(check, this.fleet.clock()).inspect();
    return check;
  }

  settle(charge: Check, settlement: Settlement): Check {
    const { cost, slots, id } = settlement;
    const now = this.fleet.clock();
    const check = charge.unanswered();
    if (id && (this.settlementIds.get(id.key) ?? 0) > now)
      return Object.assign(this.peek(new Check(check.counter, check.rule, 0)), { isRepeat: true });
    if (id) this.settlementIds.set(id.key, now + id.ttlMs);
    const counter = this.counterOf(check);
    new Draft(check, now, new Booking(check, now, charge, settlement)).settle(charge, settlement);
    this.keep(check);
    if (cost < 0 || slots < 0) this.fleet.events.emit('freed', counter.key);
    return check;
  }

  adjust(check: Check, { amount, expiresAt, idKey }: Adjustment): Adjusted {
    const now = this.fleet.clock();
    const counter = this.counterOf(check);
    const account = new Account(counter.account, now);
    const { isInDebt } = account;
    if (idKey !== undefined && (this.adjustmentIds.get(idKey) ?? 0) > now)
      return { result: 'repeated', amount: 0, isInDebt };
    if (amount < 0) {
      const balance = sumOf(account.lots);
      amount = Math.min(-amount, balance);
      account.lots = account.take(balance - amount);
    } else {
      if (expiresAt <= now) return { result: 'expired', amount, isInDebt };
      account.add({ amount, expiresAt });
      if (account.lots.length > MAX_LOTS || sumOf(account.lots) > MAX_COUNT)
        return { result: 'full', amount, isInDebt };
    }
    if (!counter.segments && !counter.account) counter.generation = newGeneration();
    counter.account = account.state;
    this.table.list(counter);
    if (idKey !== undefined) this.adjustmentIds.set(idKey, now + GRANT_ID_MS);
    this.fleet.events.emit('freed', counter.key);
    return { result: 'applied', amount, isInDebt };
  }

  reset(check: Check): void {
    const counter = this.counterOf(check);
    counter.segments = undefined;
    if (counter.account) {
      const { debt, rows } = counter.account;
      const now = this.fleet.clock();
      const left = debt && { ...debt, overrun: 0, unsure: 0, at: Math.min(debt.at, now - 1) };
      const account = new Account({ ...counter.account, usedUntil: 0, debt: left }, now);
      rows?.restartPeriod();
      counter.account = account.state;
      counter.generation = newGeneration();
    }
    this.fleet.events.emit('freed', counter.key, true);
  }

  resetShort(check: Check): void {
    const counter = this.counterOf(check);
    const now = this.fleet.clock();
    if (!counter.segments && !counter.account) counter.generation = newGeneration();
    const all = arrange(counter.segments, [], now);
    const kept = toArray(all).filter(
      ({ id }) => id === Id.skew || !isShort({ window: id % WINDOWS }),
    );
    const time = now + skewIn(all);
    const reset = { expiresAt: time + DAY_MS, time };
    counter.segments = replaced(toList(kept), Id.shortReset, reset, time);
    this.table.list(counter);
    this.fleet.events.emit('freed', counter.key + SHORT_RESET, true);
    this.fleet.events.emit('freed', counter.key);
  }

  pastUsage({ callerId, label, account }: Counter): StoredUsage {
    const { day = [], period = [] } = account?.rows ?? {};
    return { callerId, label, day, period, lots: account?.lots };
  }

  *allUsage(prefix: string): Iterable<StoredUsage> {
    for (const counter of this.table.all())
      if (counter.account?.rows && counter.key.startsWith(prefix)) yield this.pastUsage(counter);
  }

  forget(callerId: string): void {
    for (const counter of this.table.ofCaller(callerId)) {
      Object.assign(counter, { segments: undefined, account: undefined, label: undefined });
      this.fleet.events.emit('freed', counter.key, true);
    }
    for (const ids of [this.adjustmentIds, this.settlementIds])
      for (const key of [...ids.keys()]) if (callerIn(key) === callerId) ids.delete(key);
  }

  clear(): void {
    this.table.clear();
    this.adjustmentIds.clear();
    this.settlementIds.clear();
  }

  close(): void {
    this.clear();
  }

  private counterOf(check: Check): Counter {
    check.counter = this.table.current(check.counter);
    return check.counter;
  }

  /** Charges the checks from `index` on, but only if all of them fit. */
  private chargeFrom(checks: readonly Check[], index: number, now: number): boolean {
    const check = checks[index];
    if (check.counter.status !== 'used') this.counterOf(check);
    const draft = new Draft(check, now);
    if (!draft.fits()) return false;
    if (index + 1 < checks.length && !this.chargeFrom(checks, index + 1, now)) return false;
    draft.charge();
    this.keep(check);
    return true;
  }

  /** Keeps a counter in the table if it holds anything. An empty one gets a new generation, as in Redis. */
  private keep({ counter, outcomes }: Check): void {
    const isEmpty = outcomes[0].resetMs === 0 && expiryOf(counter.segments) === 0;
    // During an outage, a counter without segments would start again from Redis's last answer.
    if (isEmpty && !counter.lastAnswer) counter.segments = undefined;
    if (counter.status !== 'used' && (counter.segments ?? counter.account))
      this.table.list(counter);
  }
}
