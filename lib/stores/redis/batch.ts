// The arguments and the reply of lua/driver.lua.
import type { LimitOutcome } from '../../core/decision.js';
import { RateLimitStoreError } from '../../core/errors.js';
import type { Rule } from '../../core/limit.js';
import {
  MAX_CHECKS_PER_REQUEST,
  outcomeOf,
  receiptOf,
  type Check,
  type Receipt,
  type Settlement,
} from '../../core/store.js';

export const Action = { consume: 1, peek: 2, settle: 3, reset: 4 } as const;

/** Small enough that Node prepares one batch while Redis runs another. */
export const MAX_BATCH_CHECKS = MAX_CHECKS_PER_REQUEST;

const MORE = 64;
const DOUBLE = 8;

/** One all-or-nothing piece of work. Only `consume` has more than one check. */
export interface Job {
  readonly action: (typeof Action)[keyof typeof Action];
  readonly checks: readonly Check[];
  readonly settling: { readonly receipt: Receipt; readonly settlement: Settlement } | undefined;
  readonly resolve: (receipts: Receipt[] | PromiseLike<Receipt[]>) => void;
  readonly reject: (error: Error) => void;
}

const encodedRules = new WeakMap<Rule, string>();

function encodeRule(rule: Rule): string {
  let text = encodedRules.get(rule);
  if (text === undefined) {
    const limits = rule.limits.map(
      ({ id, algorithm, quota, window, burst, slots, slice, monthly, concurrent }) => ({
        ...{ id, algorithm: algorithm.name, quota, window, burst, slots, slice },
        ...(monthly && { monthly }),
        ...(concurrent && { concurrent }),
      }),
    );
    encodedRules.set(rule, (text = JSON.stringify([rule.blockMs, ...limits])));
  }
  return text;
}

/** The 1-based position of `item`, which is added if it is new. */
function positionIn<T>(list: T[], item: T): number {
  return list.indexOf(item) + 1 || list.push(item);
}

export class Batch {
  readonly jobs: Job[] = [];
  size = 0;
  private readonly keys: string[] = [];
  private readonly keyPositions = new Map<string, number>();
  private readonly rules: Rule[] = [];
  private readonly orders: string[] = [];
  private readonly checkBytes: number[] = [];
  private lastConsumed: Check | undefined;
  private lastOrder = 0;

  constructor(private readonly keyPrefix: string) {}

  get keyCount(): number {
    return this.keys.length;
  }

  add(job: Job): void {
    const { checks } = job;
    this.jobs.push(job);
    this.size += checks.length;
    for (let index = 0; index < checks.length; index++) {
      const { key } = checks[index];
      let keyPosition = this.keyPositions.get(key);
      if (keyPosition === undefined)
        this.keyPositions.set(key, (keyPosition = this.keys.push(this.keyPrefix + key)));
      this.checkBytes.push(
        keyPosition,
        this.orderFor(job, checks[index]) + (index + 1 < checks.length ? MORE : 0),
      );
    }
  }

  encode(deadline: number, testTime: number | undefined): string[] {
    const rules = this.rules.map(encodeRule).join();
    const header = `[${deadline},${testTime ?? false},[${rules}],[${this.orders.join()}]]`;
    return [...this.keys, header, String.fromCharCode(...this.checkBytes)];
  }

  /** Settles every job. Gives an error if an algorithm failed on one of them. */
  answer(reply: Buffer): Error | undefined {
    const numbers = new DataView(reply.buffer, reply.byteOffset, reply.length);
    const at = numbers.getFloat64(DOUBLE, true);
    let offset = DOUBLE;
    // Math.round leaves whole numbers as they are, and lets V8 hold the small ones unboxed.
    const next = (): number => Math.round(numbers.getFloat64((offset += DOUBLE), true));
    let failure: Error | undefined;
    for (const { checks, resolve, reject } of this.jobs) {
      const receipts = new Array<Receipt>(checks.length);
      for (let index = 0; index < checks.length; index++) {
        const { rule } = checks[index];
        const generation = next();
        const blockedMs = next();
        const outcomes = new Array<LimitOutcome>(rule.limits.length);
        for (let position = 0; position < outcomes.length; position++) {
          outcomes[position] = outcomeOf(rule, rule.limits[position], at, next(), next(), next());
        }
        receipts[index] = receiptOf(checks[index], outcomes, blockedMs, at, generation);
      }
      if (receipts[0].generation >= 0) resolve(receipts);
      else
        reject(
          (failure = new RateLimitStoreError(
            `a Lua algorithm failed for '${checks[0].rule.policy}'`,
          )),
        );
    }
    return failure;
  }

  fail(error: Error): void {
    for (const { reject } of this.jobs) reject(error);
  }

  private orderFor({ action, settling }: Job, check: Check): number {
    const { rule, cost } = check;
    const consumes = action === Action.consume;
    if (consumes && this.lastConsumed?.rule === rule && this.lastConsumed.cost === cost)
      return this.lastOrder;

    let figures = `${cost},1`;
    if (settling) {
      const { receipt, settlement } = settling;
      figures = `${settlement.cost},${settlement.slots},${receipt.at},${cost},${receipt.generation}`;
    }
    this.lastConsumed = consumes ? check : undefined;
    return (this.lastOrder = positionIn(
      this.orders,
      `[${action},${positionIn(this.rules, rule)},${figures}]`,
    ));
  }
}

/** Redis's time when it ran the script, and whether that was past the deadline. */
export function readClock(reply: Buffer): { redisTime: number; late: boolean } {
  return { redisTime: reply.readDoubleLE(0), late: reply.length === DOUBLE };
}
