// Twin of lua/credits.lua and lua/lots.lua.
import type { AlgorithmResult, Taken } from '../../model/algorithm.js';
import {
  LAPSED_MS,
  MAX_LOTS,
  splitLots,
  sumOf,
  type Credits,
  type Lot,
} from '../../model/credits.js';
import type { Limit } from '../../model/limit.js';
import { stepAt, type State } from './segments.js';

function liveAt(lots: readonly Lot[], at: number): Lot[] {
  return lots.filter(({ expiresAt }) => expiresAt > at);
}

/** One counter's credits, for the length of one call. */
export class CreditBalance {
  lots: readonly Lot[];
  private readonly lapsed: readonly Lot[];
  private drawn = 0;
  private returned = 0;

  /** @param at When the use that it has to pay for was made. */
  constructor(all: readonly Lot[], now: number, at = now) {
    this.lots = liveAt(all, at);
    const lapsed = all.slice(0, all.length - this.lots.length).slice(-MAX_LOTS);
    this.lapsed = liveAt(lapsed, now - LAPSED_MS);
  }

  /** What the counter keeps afterwards. */
  get kept(): Lot[] | undefined {
    const all = [...this.lapsed, ...this.lots];
    return all.length > 0 ? all : undefined;
  }

  add({ expiresAt, amount }: Lot, now: number): void {
    if (expiresAt <= now) return;
    const held = this.lots.find((lot) => lot.expiresAt === expiresAt);
    const others = this.lots.filter((lot) => lot !== held);
    this.lots = [...others, { expiresAt, amount: amount + (held?.amount ?? 0) }].sort(
      (one, other) => one.expiresAt - other.expiresAt,
    );
  }

  /** Takes back what a refund returns, which the longest limit was never charged. */
  refund(lots: readonly Lot[], now: number): void {
    for (const lot of lots) this.add(lot, now);
    this.returned = sumOf(lots);
  }

  /** Stands in for `stepAt`, and draws on the credits for what the quota lacks. */
  stepAt(
    state: State,
    from: number,
    at: number,
    limit: Limit,
    cost: number,
    taken: Taken | undefined,
  ): AlgorithmResult {
    if (cost < 0) cost = Math.min(0, cost + this.returned);
    const step = stepAt(state, from, at, limit, cost, taken);
    const waits = step.retryAfterMs > 0;
    let short = Math.min(cost, waits ? cost - step.remaining : -step.remaining);
    // What is written back after its window is not counted, and so needs no credits.
    if (short > 0 && taken)
      short = Math.min(short, stepAt(state, from, at, limit, 0, taken).remaining - step.remaining);
    const balance = sumOf(this.lots);
    const covered = Math.max(0, Math.min(short, balance));
    if (cost > 0) this.drawn = covered;
    // The refusal has changed nothing, which is just what a charge that credits pay for does.
    if (waits && balance > 0 && covered === cost) return { ...step, retryAfterMs: 0 };
    if (covered === 0) return step;
    if (covered === short) taken ??= { at, cost: 0 };
    return stepAt(state, from, at, limit, cost - covered, taken);
  }

  unspent(): Credits {
    return { left: sumOf(this.lots), spent: [] };
  }

  /** Takes out what has been drawn. */
  spend(now: number): Credits {
    const [spent, left] = splitLots(this.lots, this.drawn);
    this.lots = left;
    return { left: sumOf(liveAt(left, now)), spent };
  }
}
