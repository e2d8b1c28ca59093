// Unpacks the script's binary reply. lua/batch.lua describes the format.
import { Buffer } from 'node:buffer';
import { outcomeOf } from '../../../model/answer.js';
import {
  ADJUSTMENT_RESULTS,
  withBeyond,
  type Adjusted,
  type Credits,
  type Lot,
} from '../../../model/credits.js';
import type { LimitOutcome } from '../../../model/decision.js';
import { RateLimitStoreError } from '../../../util/errors.js';
import type { Check } from '../../check.js';
import { streakId } from '../../memory/blocks.js';
import type { Segment } from '../../memory/segments.js';

const DOUBLE = 8;
const GENERATION = 0xffff;
const WITH_WAITS = 0x10000;
const WITH_BLOCK = 0x20000;
const WITH_TIME = 0x40000;
const WITH_CREDITS = 0x80000;
const WITH_STAMP = 0x100000;
const IS_REPEAT = 0x200000;
const WITH_DEBT = 0x400000;
/** The highest bits count the lots that were spent from. */
const LOTS_SHIFT = 23;
const LATE = -1;
const FAILED = -1;
export const ONE_BY_ONE = -2;

export function malformed(): Error {
  return new RateLimitStoreError("the reply is not the script's. Is a proxy changing it?");
}

/** Reads the answers in order. Throws on anything that the script cannot have written. */
export class Reply {
  /** When Redis ran the script. */
  readonly redisTime: number;
  /** Whether the batch arrived after its deadline, so that the script did nothing. */
  readonly late: boolean;
  bytesLeft: number;
  private readonly packed: Buffer;
  private readonly at: number;

  constructor(packed: unknown, batchNumber: number) {
    if (!Buffer.isBuffer(packed)) throw malformed();
    this.packed = packed;
    this.bytesLeft = packed.length;
    const number = this.next();
    this.redisTime = this.next();
    if (number !== batchNumber || !Number.isSafeInteger(this.redisTime)) throw malformed();
    this.at = this.next();
    this.late = this.at === LATE;
  }

  /** Consumes `code` if it comes next, and returns whether it did. */
  skip(code: number): boolean {
    const found = this.next() === code;
    if (!found) this.bytesLeft += DOUBLE;
    return found;
  }

  /** Returns `undefined` if the operation has failed. */
  adjusted(): Adjusted | undefined {
    const code = this.next();
    if (code === FAILED) return undefined;
    if (!ADJUSTMENT_RESULTS[code]) throw malformed();
    return { result: ADJUSTMENT_RESULTS[code], amount: this.next(), isInDebt: this.next() === 1 };
  }

  /**
   * Writes the next answer into `check`. Returns false if its operation has failed, and has no answers.
   * @param cost What was charged, if the check stands for several.
   */
  answer(check: Check, cost?: number): boolean {
    const { rule } = check;
    const head = this.next() | 0;
    if (head === FAILED) return false;
    const outcomes = new Array<LimitOutcome>(rule.limits.length);
    for (let position = 0; position < outcomes.length; position++) {
      outcomes[position] = outcomeOf(rule, rule.limits[position], this.at, {
        retryAfterMs: head & WITH_WAITS ? this.next() : 0,
        remaining: this.next(),
        resetMs: this.next(),
        refillMs: this.next(),
      });
    }
    const blockedMs = head & WITH_BLOCK ? this.next() : 0;
    if (head & WITH_BLOCK && streakId(rule)) check.streaks = this.streaks();
    const chargedAt = head & WITH_TIME ? this.next() : this.at;
    const credits = head & (WITH_CREDITS | WITH_DEBT) ? this.credits(head) : undefined;
    const stamp = head & WITH_STAMP ? this.next() : 0;
    check.answer(outcomes, blockedMs, this.at, head & GENERATION, chargedAt, credits, stamp);
    if (credits && cost) check.credits = withBeyond(credits, cost, outcomes[rule.credited]);
    if (head & IS_REPEAT) check.isRepeat = true;
    return true;
  }

  private streaks(): Segment[] {
    const streaks: Segment[] = [];
    for (let left = this.next(); left > 0; left--) {
      const [id, expiresAt, time, count, ...data] = Array.from({ length: 6 }, () => this.next());
      streaks.push({ id, expiresAt, time, count, data, next: undefined });
    }
    return streaks;
  }

  private credits(head: number): Credits | undefined {
    const left = head & WITH_CREDITS ? this.next() : 0;
    const used = head & WITH_CREDITS ? this.next() : 0;
    const spent: Lot[] = [];
    while (spent.length < head >> LOTS_SHIFT)
      spent.push({ expiresAt: this.next(), amount: this.next() });
    const debt = head & WITH_DEBT ? this.next() : 0;
    return left + used + debt + spent.length > 0 ? { left, used, debt, spent } : undefined;
  }

  private next(): number {
    if (this.bytesLeft < DOUBLE) throw malformed();
    this.bytesLeft -= DOUBLE;
    return this.packed.readDoubleLE(this.packed.length - this.bytesLeft - DOUBLE);
  }
}
