import { ruleOf, type Limit } from '../../core/limit.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import { RecordMap } from '../../core/record-map.js';
import {
  asTheyAre,
  type Check,
  type Clock,
  type Next,
  type Receipt,
  type Settlement,
  type Store,
} from '../../core/store.js';
import {
  apply,
  expiryOf,
  updated,
  withBlock,
  type Applied,
  type Counter,
  type Order,
} from './counter.js';

/** Where a caller stood against one limit at some time. */
export interface Standing {
  readonly at: number;
  readonly remaining: number;
  readonly resetMs: number;
}

function consumeOrder(check: Check): Order {
  return { check, cost: check.cost, slots: 1, taken: undefined };
}

/** Counts in this process, with the answers of lua/driver.lua. */
export class MemoryStore implements Store {
  private readonly counters: RecordMap;
  private generations = 0;

  constructor(
    maxKeys: number,
    private readonly clock: Clock,
    private readonly onFreed?: (key: string) => void,
  ) {
    this.counters = new RecordMap(maxKeys, clock, expiryOf);
  }

  get size(): number {
    return this.counters.size;
  }

  consume<Result>(checks: readonly Check[], next: Next<Result> = asTheyAre): MaybePromise<Result> {
    return next(this.decide(checks));
  }

  decide(checks: readonly Check[]): Receipt[] {
    const now = this.clock();
    const receipts = new Array<Receipt>(checks.length);
    return this.charge(checks, 0, now, receipts) ? receipts : this.refuse(checks, now);
  }

  peek(check: Check): Receipt {
    return apply(this.read(check), consumeOrder(check), this.clock(), true).receipt;
  }

  settle({ check, at, generation }: Receipt, { cost, slots }: Settlement): Receipt {
    const counter = this.read(check);
    const taken = { at, cost: check.cost, generation };
    const applied = apply(counter, { check, cost, slots, taken }, this.clock(), false);
    this.write(counter, applied);
    if (cost < 0 || slots < 0) this.onFreed?.(check.key);
    return applied.receipt;
  }

  reset({ key }: Check): void {
    this.counters.delete(key);
    this.onFreed?.(key);
  }

  /** Charges whatever leaves a limit with no more than another store had left. */
  adopt(base: Check, limit: Limit, seen: Standing): void {
    const check = { ...base, rule: ruleOf(base.rule.policy, [limit]), cost: 0 };
    const counter = this.read(check);
    const run = (from: Counter, amount: number, at: number): Applied => {
      const taken = { at, cost: 0, generation: from[0] };
      return apply(from, { check, cost: amount, slots: amount, taken }, at, false);
    };
    const missing = run(counter, 0, seen.at).receipt.outcomes[0].remaining - seen.remaining;
    if (missing <= 0) return;

    // Dating the charge back makes it end when the usage that it stands for does.
    const plain = run(counter, missing, seen.at);
    const backdated = run(
      counter,
      missing,
      seen.at - Math.max(0, plain.receipt.outcomes[0].resetMs - seen.resetMs),
    );
    const left = run(updated([...counter], backdated), 0, seen.at).receipt.outcomes[0].remaining;
    this.write(counter, left <= seen.remaining ? backdated : plain);
  }

  block(check: Check, from: number, blockMs: number): void {
    this.counters.set(check.key, withBlock(this.read(check), from, blockMs));
  }

  clear(): void {
    this.counters.clear();
  }

  close(): void {
    this.clear();
  }

  /** Charges the checks from `index` on. Their counters change only if none of them has to wait. */
  private charge(
    checks: readonly Check[],
    index: number,
    now: number,
    receipts: Receipt[],
  ): boolean {
    const counter = this.read(checks[index]);
    const applied = apply(counter, consumeOrder(checks[index]), now, false);
    if (!applied.receipt.fits) return false;
    if (index + 1 < checks.length && !this.charge(checks, index + 1, now, receipts)) return false;
    this.write(counter, applied);
    receipts[index] = applied.receipt;
    return true;
  }

  /** Gives a refused request's figures as they stand, and starts the blocks that it has earned. */
  private refuse(checks: readonly Check[], now: number): Receipt[] {
    return checks.map((check) => {
      const { receipt } = apply(this.read(check), consumeOrder(check), now, true);
      const { blockMs } = check.rule;
      if (blockMs === 0 || receipt.fits || receipt.blockedMs > 0) return receipt;
      if (receipt.outcomes.some((outcome) => outcome.retryAfterMs === Infinity)) return receipt;
      this.block(check, now, blockMs);
      return { ...receipt, blockedMs: blockMs };
    });
  }

  private read(check: Check): Counter {
    return this.counters.find(check) ?? [++this.generations];
  }

  private write(counter: Counter, applied: Applied): void {
    const next = updated(counter, applied);
    if (next === counter) return;
    if (next.length > 1) this.counters.set(applied.receipt.check.key, next);
    else this.counters.delete(applied.receipt.check.key);
  }
}
