import { refOf } from '../../../model/answer.js';
import type { Clock } from '../../../util/clock.js';
import type { Lease } from '../../../model/limit.js';
import { attempt, ignore, type MaybePromise } from '../../../util/maybe-promise.js';
import { outsideRequests } from '../../../util/outside-requests.js';
import { Check } from '../../check.js';
import type { Store } from '../../store.js';
import type { Counter, Prepaid } from '../../counters/counter.js';
import { AT, BLOCKED_MS, lastAnswerOf, LIMIT_SIZE, USED } from '../../counters/last-answer.js';
import { estimate } from './estimate.js';
import { HotCallers } from './hot-callers.js';

const MAX_LEASED_COUNTERS = 10_000;
const MAX_RULES_PER_COUNTER = 8;
const FIRST_PORTION_SIZE = 32;
const GROWTH = 4;
const SWEEP_INTERVAL_MS = 50;

/** What leases need of their store. */
export interface Seller extends Pick<Store, 'settle'> {
  /** Charges a check in Redis, if that is up. `onAnswer` runs in the order of Redis's answers. */
  buy(check: Check, onAnswer: () => boolean): MaybePromise<unknown>;
  /** The counter holds no portions any more. */
  released(counter: Counter): void;
}

function leftIn({ portions }: Prepaid): number {
  let left = 0;
  for (const portion of portions) left += portion.left;
  return left;
}

export function unspentIn({ prepaid = [] }: Counter): number {
  return prepaid.reduce((sum, held) => sum + leftIn(held), 0);
}

function hear(prepaid: Prepaid, check: Check | undefined): void {
  prepaid.degraded = check?.source !== 'store';
  if (check && !prepaid.degraded) prepaid.lastAnswer = lastAnswerOf(check, prepaid.lastAnswer);
}

/** Buys portions of a hot counter's quota, spends them, and gives back what is left when they end. */
export class Leases {
  private readonly counters = new Set<Counter>();
  private readonly hotCallers = new HotCallers();
  private sweeper: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly seller: Seller,
    private readonly clock: Clock,
    private readonly instances: () => number,
  ) {}

  /** Never waits for a portion, which could end in a second call and so in twice the deadline. */
  spend(check: Check): boolean {
    const prepaid = this.prepaidFor(check);
    if (!prepaid) return false;
    const now = (prepaid.usedAt = this.clock());
    const { lastAnswer, portions } = prepaid;
    const { cost } = check;
    const portion = portions.find(({ left, endsAt }) => left >= cost && endsAt > now);
    const spends = portion && lastAnswer && lastAnswer[BLOCKED_MS] === 0;
    if (spends) {
      portion.left -= cost;
      estimate(check, lastAnswer, -leftIn(prepaid), lastAnswer[AT]);
      // With the portion's time and generation, a later refund finds the portion's charge in Redis.
      check.chargedAt = portion.chargedAt;
      check.generation = portion.generation;
    }
    this.fetchIfLow(prepaid, check);
    return Boolean(spends);
  }

  /** Takes in the answer to a check that no portion covered. Says whether one covers it by now. */
  answered(check: Check): boolean {
    const prepaid = check.counter.prepaid?.find(({ rule }) => rule === check.rule);
    if (!prepaid) return false;
    hear(prepaid, check);
    // The portion that has come meanwhile may be what took the last of the quota.
    return !check.fits && this.spend(check);
  }

  giveAllBack(counter: Counter): void {
    for (const prepaid of counter.prepaid ?? []) void this.giveBack(counter, prepaid, Infinity);
  }

  release(counter: Counter): void {
    counter.prepaid = undefined;
    if (this.counters.delete(counter)) this.seller.released(counter);
  }

  async close(): Promise<void> {
    this.closed = true;
    clearInterval(this.sweeper);
    const closing = [...this.counters].flatMap((counter) => {
      const { prepaid = [] } = counter;
      this.release(counter);
      return prepaid.map(async (held) => {
        await Promise.all([this.giveBack(counter, held, Infinity), held.fetching]);
        await this.giveBack(counter, held, Infinity);
      });
    });
    await Promise.all(closing);
  }

  /** A portion for a caller that is seldom seen would cost two more calls, and spare none. */
  private prepaidFor({ counter, rule }: Check): Prepaid | undefined {
    const { prepaid: all } = counter;
    if (!all && !this.hotCallers.isHot(counter.hashSlot)) return undefined;
    for (const prepaid of all ?? []) if (prepaid.rule === rule) return prepaid;
    const isFull = all
      ? all.length >= MAX_RULES_PER_COUNTER
      : this.counters.size >= MAX_LEASED_COUNTERS;
    if (isFull || this.closed) return undefined;

    // The limit may have been lowered, and then portions taken under the old one would fill it.
    this.giveAllBack(counter);
    const prepaid: Prepaid = {
      rule,
      portions: [],
      lastAnswer: undefined,
      degraded: false,
      fetching: undefined,
      nextSize: FIRST_PORTION_SIZE,
      usedAt: this.clock(),
    };
    counter.prepaid = [...(all ?? []), prepaid];
    this.counters.add(counter);
    this.sweeper ??= outsideRequests(() =>
      setInterval(() => this.sweep(), SWEEP_INTERVAL_MS).unref(),
    );
    return prepaid;
  }

  private fetchIfLow(prepaid: Prepaid, { counter, rule, cost }: Check): void {
    const { lastAnswer } = prepaid;
    if (prepaid.fetching || prepaid.degraded || !lastAnswer || this.closed) return;
    const lease = rule.lease as Lease;
    // Portions shrink with the quota, so that no instance sits on what another needs.
    let remaining = Infinity;
    for (let position = 0; position < rule.limits.length; position++) {
      const used = lastAnswer[USED + position * LIMIT_SIZE];
      remaining = Math.min(remaining, rule.limits[position].burst - used);
    }
    const wanted = Math.max(prepaid.nextSize, 2 * cost);
    const size = Math.min(wanted, lease.size, Math.floor(remaining / (2 * this.instances())));
    if (size < Math.max(2, 2 * cost) || leftIn(prepaid) * 2 > size) return;
    const [paid, endsAt] = [new Check(counter, rule, size), this.clock() + lease.ttlMs];
    const answer = this.seller.buy(paid, () => this.bought(prepaid, paid, endsAt));
    if (answer instanceof Promise)
      prepaid.fetching = answer.catch(() => (prepaid.fetching = undefined));
  }

  private bought(prepaid: Prepaid, paid: Check, endsAt: number): boolean {
    const size = paid.cost;
    hear(prepaid, paid);
    prepaid.fetching = undefined;
    prepaid.nextSize = size * GROWTH;
    prepaid.portions = prepaid.portions.filter(({ left }) => left > 0);
    if (!paid.fits) return false;
    // Only what Redis has been paid is quota that all instances share.
    if (prepaid.degraded)
      void attempt(() => this.seller.settle(paid, { cost: -size, slots: 0 }), ignore);
    else prepaid.portions.push({ ...refOf(paid), size, endsAt, left: size });
    return true;
  }

  private async giveBack(counter: Counter, prepaid: Prepaid, endedBy: number): Promise<void> {
    const unused = prepaid.portions.filter(({ endsAt, left }) => endsAt <= endedBy && left > 0);
    prepaid.portions = prepaid.portions.filter(({ endsAt }) => endsAt > endedBy);
    const refunds = unused.map(async (portion) => {
      const { size, left } = portion;
      prepaid.nextSize = size - left;
      const paid = new Check(counter, prepaid.rule, size).moveTo(portion);
      paid.source = 'store';
      hear(prepaid, await this.seller.settle(paid, { cost: -left, slots: 0 }));
    });
    await Promise.all(refunds).catch(() => hear(prepaid, undefined));
  }

  private sweep(): void {
    const now = this.clock();
    for (const counter of this.counters) {
      counter.prepaid = counter.prepaid?.filter((prepaid) => {
        const { portions, usedAt, rule } = prepaid;
        if (portions.some(({ endsAt }) => endsAt <= now)) void this.giveBack(counter, prepaid, now);
        const isIdle = usedAt + (rule.lease as Lease).ttlMs <= now;
        return !isIdle || prepaid.portions.length > 0 || prepaid.fetching;
      });
      if (!counter.prepaid?.length) this.release(counter);
    }
    if (this.counters.size > 0) return;
    clearInterval(this.sweeper);
    this.sweeper = undefined;
  }
}
