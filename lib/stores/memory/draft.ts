// Applies one check to one counter. Twin of lua/counter.lua and lua/apply.lua.
import type { AlgorithmResult, Taken } from '../../model/algorithm.js';
import { outcomeOf, type ChargeRef, type Settlement } from '../../model/answer.js';
import { afterRefund, type Credits } from '../../model/credits.js';
import type { LimitOutcome } from '../../model/decision.js';
import type { Check } from '../check.js';
import { arrange, skewIn } from './arrange.js';
import { CreditBalance } from './credit-balance.js';
import {
  blankSegment,
  blockAt,
  decide,
  isPlain,
  update,
  withBlock,
  type Segment,
  type Segments,
} from './segments.js';

let generations = 0;

function canFitLater({ retryAfterMs }: LimitOutcome): boolean {
  return retryAfterMs < Infinity;
}

/** Works a check out without changing its counter, so that a request can be charged in full or not at all. */
export class Draft {
  /** Starts with one segment for each limit. A plain counter's own list is used, and not a copy. */
  private segments: Segments;
  private readonly generation: number;
  private readonly skew: number = 0;
  private block: Segment | undefined = undefined;
  private balance: CreditBalance | undefined;
  private results: AlgorithmResult[] | undefined = undefined;

  /** @param usedAt When the use was made. It is earlier than `now` for a write-back. */
  constructor(
    private readonly check: Check,
    private readonly now: number,
    usedAt = now,
  ) {
    const { segments, generation, lots } = check.counter;
    const { limits } = check.rule;
    this.segments = segments;
    this.generation = segments ? generation : ++generations;
    this.balance = lots && new CreditBalance(lots, now, usedAt);
    if (!segments) {
      for (let position = limits.length - 1; position >= 0; position--)
        this.segments = blankSegment(limits[position].id, this.segments);
    } else if (!isPlain(segments, limits, now)) {
      this.segments = arrange(segments, limits, now);
      this.skew = skewIn(this.segments);
      this.block = blockAt(this.segments, now + this.skew);
    }
  }

  /** A block is ignored if the rule has lost its `block` option since. A pause always applies. */
  private get blockedMs(): number {
    const { block, check } = this;
    const applies = block && (check.rule.blockMs > 0 || block.count > 0);
    return applies ? block.expiresAt - this.now - this.skew : 0;
  }

  fits(): boolean {
    if (this.block && this.blockedMs > 0) return false;
    this.results = this.decideAll(this.check.cost, 1, this.now + this.skew);
    for (let position = 0; position < this.results.length; position++)
      if (this.results[position].retryAfterMs > 0) return false;
    return true;
  }

  /** Makes the charge that `fits` has worked out. */
  charge(): void {
    const at = this.now + this.skew;
    const outcomes = this.commit(this.results as AlgorithmResult[], at);
    const credits = this.balance && this.spend(this.balance);
    this.check.answer(outcomes, 0, this.now, this.generation, at, credits);
  }

  /** Answers with the current figures, and with whether the check would fit. */
  inspect(): void {
    const { check, now, balance } = this;
    const credits = balance && { left: balance.left, spent: [] };
    check.answer(this.read(check.cost), this.blockedMs, now, this.generation, now, credits);
  }

  /** Answers as `inspect` does. The counter changes only to start a block or to store a new skew. */
  refuse(): void {
    this.inspect();
    const { check, now, skew } = this;
    const { counter, rule, fits, blockedMs, outcomes } = check;
    const earnsBlock = rule.blockMs > 0 && !fits && blockedMs === 0 && outcomes.every(canFitLater);
    if (!earnsBlock && skew <= skewIn(counter.segments)) return;
    counter.generation = this.generation;
    counter.lots = this.balance?.stored;
    counter.segments = arrange(counter.segments, [], now);
    if (!earnsBlock) return;
    counter.segments = withBlock(counter.segments, now + skew + rule.blockMs);
    check.blockedMs = rule.blockMs;
  }

  /** Corrects an earlier charge, or writes back one that was made elsewhere. */
  settle(charge: ChargeRef, settlement: Settlement): void {
    const { check, now, skew } = this;
    const { chargedAt, generation } = charge;
    const { madeAt = now, blockedUntil = 0, pauses = false } = settlement;
    let { cost, slots } = settlement;
    const [, refunded] = afterRefund(charge.credits, cost);
    if (refunded.length > 0) this.balance ??= new CreditBalance([], now);
    this.balance?.refund(refunded);

    const wasPaused = this.block?.count === 1;
    if (generation !== this.generation) {
      // The counter has been reset since the charge, so it holds nothing to refund.
      cost = Math.max(0, cost);
      slots = Math.max(0, slots);
    } else if (!wasPaused && cost < 0 && cost === -check.cost && this.causedBlock(chargedAt)) {
      this.setBlock(0, false);
    }
    if (blockedUntil > now)
      this.setBlock(Math.max(blockedUntil + skew, this.block?.expiresAt ?? 0), pauses || wasPaused);

    const at = Math.min(madeAt, now) + skew;
    const taken = { at: chargedAt, cost: check.cost };
    const outcomes = this.commit(this.decideAll(cost, slots, at, taken), at);
    const current = madeAt < now ? this.read(0) : outcomes;
    const credits = this.balance && this.spend(this.balance);
    check.answer(current, this.blockedMs, now, this.generation, at, credits);
  }

  /** Whether a charge was inside every window when the block began. Its full refund lifts the block. */
  private causedBlock(chargedAt: number): boolean {
    if (!this.block) return false;
    const { limits, blockMs } = this.check.rule;
    const ageAtRefusal = this.block.expiresAt - blockMs - chargedAt;
    return limits.every((limit) => ageAtRefusal < limit.window);
  }

  private setBlock(endsAt: number, isPause: boolean): void {
    this.segments = withBlock(this.segments, endsAt, isPause);
    this.block = blockAt(this.segments, this.now + this.skew);
  }

  private decideAll(cost: number, slots: number, at: number, taken?: Taken): AlgorithmResult[] {
    const { limits, credited } = this.check.rule;
    const results = new Array<AlgorithmResult>(limits.length);
    let segment = this.segments as Segment;
    for (let position = 0; position < limits.length; position++) {
      const limit = limits[position];
      const amount = limit.concurrent ? slots : cost;
      results[position] =
        this.balance && position === credited
          ? this.balance.decide(segment, at, limit, amount, taken)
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

  private spend(balance: CreditBalance): Credits {
    const spent = balance.spend();
    this.check.counter.lots = balance.stored;
    return { left: balance.left, spent };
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
