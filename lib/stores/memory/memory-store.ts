import type { LimitOutcome } from '../../core/decision.js';
import { ruleOf, type Limit } from '../../core/limit.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import { RecordMap } from '../../core/record-map.js';
import {
  asTheyAre,
  receiptOf,
  type Check,
  type Clock,
  type Next,
  type Receipt,
  type Settlement,
  type Store,
} from '../../core/store.js';
import { charge, settled, standing, type Settled } from './counter.js';
import { arranged, blockedFor, expiryOf, isArranged, type Counter } from './segments.js';

/** Where a caller stood against one limit at some time. */
export interface Standing {
  readonly at: number;
  readonly remaining: number;
  readonly resetMs: number;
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
    const first =
      (checks.length === 1 || this.othersFit(checks, now)) && this.charge(checks[0], now);
    if (!first) return this.refuse(checks, now);
    const receipts = [first];
    for (let index = 1; index < checks.length; index++)
      receipts.push(this.charge(checks[index], now) as Receipt);
    return receipts;
  }

  peek(check: Check): Receipt {
    return standing(this.read(check), check, this.clock());
  }

  settle(earlier: Receipt, settlement: Settlement): Receipt {
    const { check } = earlier;
    const { counter, receipt } = settled(this.read(check), earlier, settlement, this.clock());
    this.write(check, counter);
    if (settlement.cost < 0 || settlement.slots < 0) this.onFreed?.(check.key);
    return receipt;
  }

  reset({ key }: Check): void {
    this.counters.delete(key);
    this.onFreed?.(key);
  }

  /** Charges whatever leaves a limit with no more than another store had left. */
  adopt(base: Check, limit: Limit, seen: Standing): void {
    const check = { ...base, rule: ruleOf(base.rule.policy, [limit]), cost: 0 };
    const stored = this.read(check);
    const run = (from: Counter, amount: number, at: number): Settled =>
      settled(from, { check, at, generation: from[0] }, { cost: amount, slots: amount }, at);
    const missing = run(stored, 0, seen.at).receipt.outcomes[0].remaining - seen.remaining;
    if (missing <= 0) return;

    // Dating the charge back makes it end when the usage that it stands for does.
    const plain = run(stored, missing, seen.at);
    const backdated = run(
      stored,
      missing,
      seen.at - Math.max(0, plain.receipt.outcomes[0].resetMs - seen.resetMs),
    );
    const left = run(backdated.counter, 0, seen.at).receipt.outcomes[0].remaining;
    this.write(check, (left <= seen.remaining ? backdated : plain).counter);
  }

  block(check: Check, from: number, blockMs: number): void {
    this.write(check, arranged(this.read(check), [], from, blockMs));
  }

  clear(): void {
    this.counters.clear();
  }

  close(): void {
    this.clear();
  }

  /** Charges a check, unless it has to wait. */
  private charge(check: Check, now: number): Receipt | undefined {
    const { rule } = check;
    const stored = this.read(check);
    let counter: Counter | undefined = stored;
    if (!isArranged(stored, rule.limits, now)) {
      const blockedMs = blockedFor(stored, now);
      if (blockedMs > 0 && rule.blockMs > 0) return undefined;
      counter = arranged(stored, rule.limits, now, blockedMs);
    }
    const outcomes = new Array<LimitOutcome>(rule.limits.length);
    counter = charge(
      counter,
      rule,
      { cost: check.cost, slots: 1, taken: undefined },
      now,
      outcomes,
    );
    if (!counter) return undefined;
    const receipt = receiptOf(check, outcomes, 0, now, counter[0]);
    // It has changed in place, unless it is new or a free check has found nothing left in it.
    if (counter !== stored || (check.cost === 0 && expiryOf(counter) === 0))
      this.write(check, counter);
    return receipt;
  }

  private othersFit(checks: readonly Check[], now: number): boolean {
    return checks.every(
      (check, index) => index === 0 || standing(this.read(check), check, now).fits,
    );
  }

  /** Gives a refused request's figures as they stand, and starts the blocks that it has earned. */
  private refuse(checks: readonly Check[], now: number): Receipt[] {
    return checks.map((check) => {
      const receipt = standing(this.read(check), check, now);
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

  private write(check: Check, counter: Counter): void {
    // The copy leaves out any spare capacity.
    if (expiryOf(counter) > 0) this.counters.set(check.key, counter.slice());
    else this.counters.delete(check.key);
  }
}
