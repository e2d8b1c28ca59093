import { MAX_COUNT } from '../../algorithms/arithmetic.js';
import type { Settlement } from '../../model/answer.js';
import { GRANT_ID_MS, MAX_LOTS, type Grant, type GrantResult } from '../../model/credits.js';
import type { Fleet } from '../../model/fleet.js';
import { lruCache } from '../../util/caches.js';
import type { Check } from '../check.js';
import type { CounterTable } from '../counters/counter-table.js';
import type { Counter } from '../counters/counter.js';
import type { Store } from '../store.js';
import { CreditBalance } from './credit-balance.js';
import { Draft } from './draft.js';
import { expiryOf } from './segments.js';

const MAX_GRANT_IDS = 1_000_000;

/** Counts in this process. Twin of lua/driver.lua. */
export class MemoryStore implements Store {
  /** The expiry time of each id. */
  private readonly grantIds = lruCache<number>(MAX_GRANT_IDS);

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
    const { cost, slots, madeAt = Infinity } = settlement;
    const now = this.fleet.clock();
    const check = charge.unanswered();
    const counter = this.counterOf(check);
    new Draft(check, now, Math.min(madeAt, now)).settle(charge, settlement);
    this.keep(check);
    if (cost < 0 || slots < 0) this.fleet.events.emit('freed', counter.key);
    return check;
  }

  grant(check: Check, grant: Grant): GrantResult {
    const { idKey } = grant;
    const now = this.fleet.clock();
    if (idKey !== undefined && (this.grantIds.get(idKey) ?? 0) > now) return 'repeated';
    const counter = this.counterOf(check);
    const balance = new CreditBalance(counter.lots ?? [], now);
    balance.add(grant);
    if (balance.lots.length > MAX_LOTS || balance.left > MAX_COUNT) return 'full';
    counter.lots = balance.stored;
    this.table.list(counter);
    if (idKey !== undefined) this.grantIds.set(idKey, now + GRANT_ID_MS);
    this.fleet.events.emit('freed', counter.key);
    return 'granted';
  }

  reset(check: Check): void {
    const counter = this.counterOf(check);
    counter.segments = undefined;
    counter.lots &&= new CreditBalance(counter.lots, this.fleet.clock()).stored;
    this.fleet.events.emit('freed', counter.key, true);
  }

  clear(): void {
    this.table.clear();
    this.grantIds.clear();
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
    if (counter.status !== 'used' && (counter.segments ?? counter.lots)) this.table.list(counter);
  }
}
