// The reply of lua/driver.lua.
import type { LimitOutcome } from '../../core/decision.js';
import { outcomeOf, receiptOf, type Check, type Receipt } from '../../core/store.js';

const DOUBLE = 8;
const IN_FULL = 65_536;
const FAILED = -1;
const ONE_BY_ONE = -2;

/** Redis's time when it ran the script, and whether that was past the deadline. */
export function readClock(packed: Buffer): { redisTime: number; late: boolean } {
  return { redisTime: packed.readDoubleLE(0), late: packed.length === DOUBLE };
}

/** Reads the answers in order. */
export class Reply {
  private readonly numbers: DataView;
  private readonly at: number;
  private offset = DOUBLE;

  constructor(packed: Buffer) {
    this.numbers = new DataView(packed.buffer, packed.byteOffset, packed.length);
    this.at = this.next();
  }

  failed(): boolean {
    return this.skip(FAILED);
  }

  oneByOne(): boolean {
    return this.skip(ONE_BY_ONE);
  }

  receipts(checks: readonly Check[]): Receipt[] {
    const receipts = new Array<Receipt>(checks.length);
    for (let index = 0; index < checks.length; index++)
      receipts[index] = this.receipt(checks[index]);
    return receipts;
  }

  private receipt(check: Check): Receipt {
    const { rule } = check;
    const head = this.next() | 0;
    const inFull = head >= IN_FULL;
    const blockedMs = inFull ? this.next() : 0;
    const outcomes = new Array<LimitOutcome>(rule.limits.length);
    for (let position = 0; position < outcomes.length; position++) {
      outcomes[position] = outcomeOf(
        rule,
        rule.limits[position],
        this.at,
        inFull ? this.next() : 0,
        this.next(),
        this.next(),
      );
    }
    return receiptOf(check, outcomes, blockedMs, this.at, head % IN_FULL);
  }

  private skip(mark: number): boolean {
    const found = this.numbers.getFloat64(this.offset, true) === mark;
    if (found) this.offset += DOUBLE;
    return found;
  }

  private next(): number {
    this.offset += DOUBLE;
    return this.numbers.getFloat64(this.offset - DOUBLE, true);
  }
}
