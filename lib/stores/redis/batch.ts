// The arguments of lua/driver.lua.
import { RateLimitStoreError } from '../../core/errors.js';
import type { Rule } from '../../core/limit.js';
import {
  MAX_CHECKS_PER_REQUEST,
  withMoreRemaining,
  type Check,
  type Receipt,
  type Settlement,
} from '../../core/store.js';
import { Reply } from './reply.js';

export const Action = { consume: 1, peek: 3, settle: 4, reset: 5 } as const;
/** A consume whose request goes on with the next check. */
const CONTINUE = 2;
const CHECK_SIZE = 5;

/** Small enough that Node prepares one batch while Redis runs another. */
export const MAX_BATCH_CHECKS = MAX_CHECKS_PER_REQUEST;

/** Under these, charges made at one moment differ in nothing but what remains after each. */
const REPEATABLE = ['sliding-log', 'sliding-window', 'fixed-window', 'concurrent'];

/** One all-or-nothing piece of work. Only `consume` has more than one check. */
export interface Job {
  readonly action: (typeof Action)[keyof typeof Action];
  readonly checks: readonly Check[];
  readonly settling: { readonly receipt: Receipt; readonly settlement: Settlement } | undefined;
  readonly resolve: (receipts: Receipt[] | PromiseLike<Receipt[]>) => void;
  readonly reject: (error: Error) => void;
}

/** A job, and the jobs just like it that Redis runs with it. */
interface Step {
  readonly job: Job;
  /** Where its first check starts among the bytes. */
  readonly offset: number;
  repeats: Job[] | undefined;
}

const sentRules = new WeakMap<Rule, { json: string; repeatable: boolean }>();

function sentAs(rule: Rule): { json: string; repeatable: boolean } {
  let sent = sentRules.get(rule);
  if (!sent) {
    const limits = rule.limits.flatMap(
      ({ algorithm, id, quota, window, burst, slots, slice, monthly, concurrent }) => {
        const kind = monthly ? 'monthly' : concurrent && 'concurrent';
        return [algorithm.name, id, quota, window, burst, slots, slice, kind];
      },
    );
    const repeatable = rule.limits.every(({ algorithm }) => REPEATABLE.includes(algorithm.name));
    sentRules.set(rule, (sent = { json: JSON.stringify([rule.blockMs, ...limits]), repeatable }));
  }
  return sent;
}

function amountOf({ settling }: Job, { cost }: Check): number | string {
  if (!settling) return cost;
  const { receipt, settlement } = settling;
  return `{"amount":${settlement.cost},"slots":${settlement.slots},"at":${receipt.at},"cost":${cost},"generation":${receipt.generation}}`;
}

/** The 1-based position of `item`, which is added if it is new. */
function positionIn<T>(list: T[], item: T): number {
  return list[0] === item ? 1 : list.indexOf(item) + 1 || list.push(item);
}

function isLoneConsume({ action, checks }: Job): boolean {
  return action === Action.consume && checks.length === 1;
}

/** The jobs of one script call. */
export class Batch {
  size = 0;
  private readonly steps: Step[] = [];
  /** For each key, a check on it and the latest step that touches it. */
  private readonly spreads: number[] = [];
  private readonly keys: string[] = [];
  private readonly latestSteps: Step[] = [];
  /** As JSON, so that policies with the same limits share one. */
  private readonly rules: string[] = [];
  private latestRule: Rule | undefined;
  private latestRulePosition = 0;
  private readonly amounts: (number | string)[] = [];
  private readonly bytes: number[] = [];

  constructor(private readonly keyPrefix: string) {}

  get keyCount(): number {
    return this.keys.length;
  }

  get jobs(): Job[] {
    return this.steps.flatMap(({ job, repeats = [] }) => [job, ...repeats]);
  }

  add(job: Job): void {
    const { checks } = job;
    this.size += checks.length;
    const step: Step = { job, offset: this.bytes.length, repeats: undefined };
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      const key = this.indexOf(check);
      if (key < this.latestSteps.length && this.repeat(this.latestSteps[key], job)) return;
      this.latestSteps[key] = step;
      const action = index + 1 < checks.length ? CONTINUE : job.action;
      this.bytes.push(
        key + 1,
        this.positionOf(check.rule),
        positionIn(this.amounts, amountOf(job, check)),
        action,
        1,
      );
    }
    this.steps.push(step);
  }

  encode(deadline: number, testTime: number | undefined): string[] {
    const args = this.keys.map((key) => this.keyPrefix + key);
    const rules = this.rules.join();
    args.push(
      `[${deadline},${testTime ?? false},[${rules}],[${this.amounts.join()}]]`,
      String.fromCharCode(...this.bytes),
    );
    return args;
  }

  /** Settles every job. Gives an error if an algorithm failed on one of them. */
  answer(packed: Buffer): Error | undefined {
    const reply = new Reply(packed);
    let failure: Error | undefined;
    for (const { job, repeats } of this.steps) {
      if (reply.failed()) {
        failure = new RateLimitStoreError(
          `a Lua algorithm failed for '${job.checks[0].rule.policy}'`,
        );
        for (const { reject } of [job, ...(repeats ?? [])]) reject(failure);
      } else if (!repeats) {
        job.resolve(reply.receipts(job.checks));
      } else if (reply.oneByOne()) {
        for (const { resolve, checks } of [job, ...repeats]) resolve(reply.receipts(checks));
      } else {
        const [last] = reply.receipts(job.checks);
        [job, ...repeats].forEach(({ resolve, checks: [check] }, index) => {
          const later = repeats.length - index;
          resolve([withMoreRemaining(last, later * check.cost, later, check)]);
        });
      }
    }
    return failure;
  }

  fail(error: Error): void {
    for (const { reject } of this.jobs) reject(error);
  }

  private positionOf(rule: Rule): number {
    if (rule !== this.latestRule)
      this.latestRulePosition = positionIn(this.rules, sentAs(rule).json);
    this.latestRule = rule;
    return this.latestRulePosition;
  }

  /** Comparing a few small numbers is quicker than a map that is built for each batch. */
  private indexOf({ key, spread }: Check): number {
    const { spreads, keys } = this;
    for (let index = 0; index < spreads.length; index++) {
      if (spreads[index] === spread && keys[index] === key) return index;
    }
    spreads.push(spread);
    return keys.push(key) - 1;
  }

  /** A hot caller's checks cost Redis as much as one. */
  private repeat(step: Step, job: Job): boolean {
    const { rule, cost } = job.checks[0];
    const earlier = step.job.checks[0];
    if (
      !isLoneConsume(job) ||
      !isLoneConsume(step.job) ||
      earlier.rule !== rule ||
      earlier.cost !== cost
    )
      return false;
    if (!step.repeats && !sentAs(rule).repeatable) return false;
    (step.repeats ??= []).push(job);
    this.bytes[step.offset + CHECK_SIZE - 1]++;
    return true;
  }
}
