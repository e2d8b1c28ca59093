import { LRUCache } from 'lru-cache';
import { MAX_COUNT } from '../../algorithms/arithmetic.js';
import type { Settlement } from '../../model/answer.js';
import type { Clock } from '../../util/clock.js';
import type { FreedListener } from '../../model/fleet.js';
import {
  afterRefund,
  GRANT_ID_MS,
  MAX_LOTS,
  sumOf,
  type Grant,
  type GrantResult,
} from '../../model/credits.js';
import type { Check } from '../check.js';
import type { Store } from '../store.js';
import type { CounterTable } from '../counters/counter-table.js';
import { Listing, type Counter } from '../counters/counter.js';
import { arranged } from './arrange.js';
import { Draft } from './draft.js';
import { CreditBalance } from './credit-balance.js';
import { expiryOf, leadOf, setBlock } from './segments.js';

const MAX_GRANT_IDS = 1_000_000;

function earnsBlock({ rule, fits, blockedMs, outcomes }: Check): boolean {
  if (rule.blockMs === 0 || fits || blockedMs > 0) return false;
  return outcomes.every((outcome) => outcome.retryAfterMs < Infinity);
}

/** Counts in this process, with the answers of lua/driver.lua. */
export class MemoryStore implements Store {
  /** Until when each is remembered. */
  private readonly grantIds = new LRUCache<string, number>({
    maxSize: MAX_GRANT_IDS,
    sizeCalculation: () => 1,
  });

  constructor(
    private readonly table: CounterTable,
    private readonly clock: Clock,
    private readonly onFreed: FreedListener,
  ) {}

  consume(checks: readonly Check[]): boolean {
    const now = this.clock();
    if (this.charge(checks, 0, now)) return true;
    for (const check of checks) this.refuse(check, now);
    return false;
  }

  peek(check: Check): Check {
    this.counterOf(check);
    new Draft(check, this.clock()).inspect();
    return check;
  }

  settle(charge: Check, settlement: Settlement): Check {
    const { cost, slots, madeAt = Infinity } = settlement;
    const now = this.clock();
    const check = charge.askedAgain();
    const counter = this.counterOf(check);
    const draft = new Draft(check, now, Math.min(madeAt, now));
    const [, returned] = afterRefund(charge.credits, cost);
    if (returned.length > 0) (draft.purse ??= new CreditBalance([], now)).refund(returned, now);
    draft.correct(charge, settlement);
    this.keep(counter, check);
    if (cost < 0 || slots < 0) this.onFreed(counter.key);
    return check;
  }

  grant(check: Check, grant: Grant): GrantResult {
    const { idKey } = grant;
    const now = this.clock();
    if (idKey !== undefined && (this.grantIds.get(idKey) ?? 0) > now) return 'repeated';
    const counter = this.counterOf(check);
    const purse = new CreditBalance(counter.lots ?? [], now);
    purse.add(grant, now);
    if (purse.lots.length > MAX_LOTS || sumOf(purse.lots) > MAX_COUNT) return 'full';
    counter.lots = purse.kept;
    this.table.add(counter);
    if (idKey !== undefined) this.grantIds.set(idKey, now + GRANT_ID_MS);
    this.onFreed(counter.key);
    return 'granted';
  }

  reset(check: Check): void {
    const counter = this.counterOf(check);
    counter.state = undefined;
    counter.lots &&= new CreditBalance(counter.lots, this.clock()).kept;
    this.onFreed(counter.key, true);
  }

  clear(): void {
    this.table.clear();
    this.grantIds.clear();
  }

  close(): void {
    this.clear();
  }

  private counterOf(check: Check): Counter {
    return (check.counter = this.table.current(check.counter));
  }

  /** Charges the checks from `index` on. Their counters change only if none of them has to wait. */
  private charge(checks: readonly Check[], index: number, now: number): boolean {
    const check = checks[index];
    const counter = (check.counter = this.table.current(check.counter));
    const draft = new Draft(check, now);
    if (!draft.fits()) return false;
    if (index + 1 < checks.length && !this.charge(checks, index + 1, now)) return false;
    draft.charge();
    this.keep(counter, check);
    return true;
  }

  /** A refusal changes a counter only to start a block, or to keep a new lead. */
  private refuse(check: Check, now: number): void {
    const counter = this.counterOf(check);
    const draft = new Draft(check, now);
    draft.inspect();
    const stored = counter.state ?? draft.state;
    const blocks = earnsBlock(check);
    if (!blocks && draft.lead <= leadOf(stored)) return;
    const whole = (counter.state = arranged(stored, [], now));
    if (blocks) setBlock(whole, now + leadOf(whole) + (check.blockedMs = check.rule.blockMs));
    counter.lots = draft.purse?.kept;
    this.table.add(counter);
  }

  /** A counter that is empty again gets a new generation, as it does in Redis. */
  private keep(counter: Counter, { outcomes }: Check): void {
    const { state, lastAnswer } = counter;
    // During an outage, no state would mean that Redis's last answer still holds.
    if (outcomes[0].resetMs === 0 && state && expiryOf(state) === 0 && !lastAnswer)
      counter.state = undefined;
    if (counter.listing !== Listing.used && (counter.state ?? counter.lots))
      this.table.add(counter);
  }
}
