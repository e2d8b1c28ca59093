// Applies one check to one counter. Twin of lua/counter.lua and lua/apply.lua.
import type { AlgorithmResult, Taken } from '../../model/algorithm.js';
import { NO_GENERATION, outcomeOf, type ChargeRef, type Settlement } from '../../model/answer.js';
import type { LimitOutcome } from '../../model/decision.js';
import { isShort } from '../../model/limit.js';
import type { Check } from '../check.js';
import { arrange, skewIn } from './arrange.js';
import { blockedFor, lifted, nextBlock, served, withBlock, withHold } from './blocks.js';
import { Booking } from './booking.js';
import {
  blankSegment,
  decide,
  find,
  Id,
  isPlain,
  update,
  type Segment,
  type Segments,
} from './segments.js';

let generations = 0;

export function newGeneration(): number {
  return ++generations;
}

function canFitLater({ retryAfterMs }: LimitOutcome): boolean {
  return retryAfterMs < Infinity;
}

/** Works a check out without changing its counter, so that a request can be charged in full or not at all. */
export class Draft {
  /** Starts with one segment for each limit. A plain counter's own list is used, and not a copy. */
  private segments: Segments;
  private readonly generation: number;
  private readonly skew: number = 0;
  private readonly isArranged: boolean = false;
  private results: AlgorithmResult[] | undefined = undefined;

  /** @param booking By default only a counter that has an account, or needs one, gets one. */
  constructor(
    private readonly check: Check,
    private readonly now: number,
    private readonly booking = check.counter.account || check.rule.keepMs
      ? new Booking(check, now)
      : undefined,
  ) {
    const { counter } = check;
    const { limits } = check.rule;
    const segments = booking ? booking.segments : counter.segments;
    this.segments = segments;
    this.generation = segments || counter.account ? counter.generation : ++generations;
    if (!segments) {
      for (let position = limits.length - 1; position >= 0; position--)
        this.segments = blankSegment(limits[position].id, this.segments);
    } else if (!isPlain(segments, limits, now)) {
      this.segments = arrange(segments, limits, now);
      this.skew = skewIn(this.segments);
      this.isArranged = true;
    }
  }

  private get blockedMs(): number {
    return blockedFor(this.segments, this.check.rule, this.now + this.skew);
  }

  /** When a short reset has last cleared the counter, or 0. */
  private get resetAt(): number {
    return find(this.segments, Id.shortReset)?.time ?? 0;
  }

  fits(): boolean {
    if (this.isArranged && this.blockedMs > 0) return false;
    this.results = this.decideAll(this.check.cost, 1, this.now + this.skew);
    for (let position = 0; position < this.results.length; position++)
      if (this.results[position].retryAfterMs > 0) return false;
    return true;
  }

  /** Makes the charge that `fits` has worked out. */
  charge(): void {
    const at = this.now + this.skew;
    if (this.isArranged && this.check.cost > 0)
      this.segments = served(this.segments, this.check.rule, at);
    const outcomes = this.commit(this.results as AlgorithmResult[], at);
    if (this.booking) this.booking.answer(outcomes, 0, this.generation, at, this.skew);
    else this.check.answer(outcomes, 0, this.now, this.generation, at);
  }

  /** Answers with the current figures, and with whether the check would fit. */
  inspect(): void {
    const { check, now } = this;
    const credits = this.booking?.account.credits([]);
    check.answer(this.read(check.cost), this.blockedMs, now, this.generation, now, credits);
  }

  /** Answers as `inspect` does. The counter changes only for a block, a skew, a period's end or a debt. */
  refuse(): void {
    this.inspect();
    const { check, now, skew } = this;
    const { counter, rule, fits, blockedMs, outcomes } = check;
    const earnsBlock = rule.blockMs > 0 && !fits && blockedMs === 0 && outcomes.every(canFitLater);
    const blockMs = earnsBlock ? nextBlock(this.segments, rule) : 0;
    const segments = this.booking?.segments ?? counter.segments;
    const isChanged = this.stretch(segments) || blockMs > 0 || skew > skewIn(segments);
    this.booking?.keepCollected(outcomes, skew, isChanged);
    if (!isChanged) return;
    counter.generation = this.generation;
    counter.segments = arrange(counter.segments, [], now);
    if (blockMs === 0) return;
    const at = now + skew;
    counter.segments = withBlock(counter.segments, rule, [at, at + blockMs], at);
    check.blockedMs = blockMs;
    check.startsBlock = true;
  }

  /** Corrects an earlier charge, or writes back one that was made elsewhere. It needs a booking. */
  settle({ chargedAt, generation }: ChargeRef, settlement: Settlement): void {
    const { check, now, skew } = this;
    const booking = this.booking as Booking;
    const { blockedUntil = 0, pauses = false } = settlement;
    let [cost, slots] = [booking.cost - booking.uncounted, settlement.slots];
    const [at, present] = [booking.usedAt + skew, now + skew];

    if (generation !== this.generation) {
      // The counter has been reset since the charge, so it holds nothing to refund.
      cost = Math.max(0, cost);
      slots = Math.max(0, slots);
    } else if (cost < 0 && cost === -check.cost && chargedAt >= this.resetAt) {
      this.segments = lifted(this.segments, check.rule, chargedAt, present);
    }
    if (cost > 0) this.segments = served(this.segments, check.rule, at);
    if (blockedUntil > 0 && at >= this.resetAt) {
      this.segments = pauses
        ? withHold(this.segments, blockedUntil + skew, true, present)
        : withBlock(this.segments, check.rule, [at, blockedUntil + skew], present);
    }

    const taken = { at: chargedAt, cost: check.cost };
    const outcomes = this.commit(this.decideAll(cost, slots, at, taken), at);
    const current = booking.usedAt < now ? this.read(0) : outcomes;
    // What the limits have not taken must not be refunded from them.
    const refundsFrom = booking.uncounted ? NO_GENERATION : this.generation;
    booking.answer(current, this.blockedMs, refundsFrom, at, skew);
  }

  /** Stores the new end of a billing period, if the refusal shows that it has been stretched. */
  private stretch(stored: Segments): boolean {
    const { rule, outcomes } = this.check;
    const at = this.now + this.skew;
    let isStretched = false;
    for (let position = 0; position < outcomes.length; position++) {
      const { id, monthly, periods } = rule.limits[position];
      const { retryAfterMs, resetMs } = outcomes[position];
      if (retryAfterMs === 0 || !(monthly || periods)) continue;
      const [{ expiresAt }, own] = [find(this.segments, id) as Segment, find(stored, id)];
      if (expiresAt <= at || expiresAt >= at + resetMs) continue;
      if (own && own.expiresAt > at) own.expiresAt = at + resetMs;
      isStretched = true;
    }
    return isStretched;
  }

  private decideAll(cost: number, slots: number, at: number, taken?: Taken): AlgorithmResult[] {
    const { limits, credited } = this.check.rule;
    const results = new Array<AlgorithmResult>(limits.length);
    let segment = this.segments as Segment;
    for (let position = 0; position < limits.length; position++) {
      const limit = limits[position];
      let amount = limit.concurrent ? slots : cost;
      // A short limit neither refunds nor counts what came before a short reset.
      if (taken && isShort(limit) && (amount < 0 ? taken.at : at) < this.resetAt) amount = 0;
      results[position] =
        this.booking && position === credited
          ? this.booking.account.decide(segment, at, limit, amount, taken)
          : decide(segment, at, limit, amount, taken);
      segment = segment.next as Segment;
    }
    return results;
  }

  private commit(results: readonly AlgorithmResult[], at: number): LimitOutcome[] {
    const { rule, counter } = this.check;
    const outcomes = new Array<LimitOutcome>(results.length);
    let segment = this.segments as Segment;
    for (let position = 0; position < results.length; position++) {
      outcomes[position] = outcomeOf(rule, rule.limits[position], this.now, results[position]);
      update(segment, results[position], at);
      segment = segment.next as Segment;
    }
    counter.segments = this.segments;
    counter.generation = this.generation;
    return outcomes;
  }

  /** The outcomes if nothing is charged. A limit that would refuse `cost` shows its wait. */
  private read(cost: number): LimitOutcome[] {
    const { now, skew, check } = this;
    const asked = this.decideAll(cost, 1, now + skew);
    const allRefuse = asked.every(({ retryAfterMs }) => retryAfterMs > 0);
    const uncharged = allRefuse ? asked : this.decideAll(0, 0, now + skew);
    return asked.map((result, position) => {
      const status = result.retryAfterMs > 0 ? result : { ...uncharged[position], retryAfterMs: 0 };
      return outcomeOf(check.rule, check.rule.limits[position], now, status);
    });
  }
}
