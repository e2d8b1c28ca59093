// Twin of lua/credits.lua and lua/credit-storage.lua.
import type { AlgorithmResult, Taken } from '../../model/algorithm.js';
import { LOT_GRACE_MS, MAX_LOTS, splitLots, sumOf, type Lot } from '../../model/credits.js';
import type { Limit } from '../../model/limit.js';
import { decide, type Segment } from './segments.js';

function liveAt(lots: readonly Lot[], at: number): Lot[] {
  return lots.filter(({ expiresAt }) => expiresAt > at);
}

/** A working copy of one counter's credits, for one operation. */
export class CreditBalance {
  lots: readonly Lot[];
  private readonly expired: readonly Lot[];
  /** The credits that the operation needs, and those that it refunds. */
  private needed = 0;
  private refunded = 0;

  /** @param usedAt When the use was made. Lots that were valid then can pay for it. */
  constructor(
    all: readonly Lot[],
    private readonly now: number,
    usedAt = now,
  ) {
    this.lots = liveAt(all, usedAt);
    const expired = all.slice(0, all.length - this.lots.length).slice(-MAX_LOTS);
    this.expired = liveAt(expired, now - LOT_GRACE_MS);
  }

  get left(): number {
    return sumOf(liveAt(this.lots, this.now));
  }

  /** The lots to store in the counter. */
  get stored(): Lot[] | undefined {
    const all = [...this.expired, ...this.lots];
    return all.length > 0 ? all : undefined;
  }

  add({ expiresAt, amount }: Lot): void {
    if (expiresAt <= this.now) return;
    const held = this.lots.find((lot) => lot.expiresAt === expiresAt);
    const others = this.lots.filter((lot) => lot !== held);
    others.push({ expiresAt, amount: amount + (held?.amount ?? 0) });
    this.lots = others.sort((one, other) => one.expiresAt - other.expiresAt);
  }

  /** Puts spent lots back. The limit was never charged for them, so `decide` refunds it that much less. */
  refund(lots: readonly Lot[]): void {
    for (const lot of lots) this.add(lot);
    this.refunded = sumOf(lots);
  }

  /** Decides for the limit that credits extend. Credits pay for the part that its quota cannot. */
  decide(segment: Segment, at: number, limit: Limit, cost: number, taken?: Taken): AlgorithmResult {
    if (cost < 0) cost = Math.min(0, cost + this.refunded);
    const result = decide(segment, at, limit, cost, taken);
    const isRefused = result.retryAfterMs > 0;
    let shortfall = Math.min(cost, isRefused ? cost - result.remaining : -result.remaining);
    if (shortfall > 0 && taken) {
      // A use that is written back after its window is not counted, and so needs no credits.
      const counted = decide(segment, at, limit, 0, taken).remaining - result.remaining;
      shortfall = Math.min(shortfall, counted);
    }
    const balance = sumOf(this.lots);
    const covered = Math.max(0, Math.min(shortfall, balance));
    if (cost > 0) this.needed = covered;
    // Credits pay for all of it, so the refusal's unchanged state is the right one.
    if (isRefused && balance > 0 && covered === cost) return { ...result, retryAfterMs: 0 };
    if (covered === 0) return result;
    if (covered === shortfall) taken ??= { at, cost: 0 };
    return decide(segment, at, limit, cost - covered, taken);
  }

  /** Removes the credits that `decide` has counted on, and returns them. */
  spend(): Lot[] {
    const [spent, left] = splitLots(this.lots, this.needed);
    this.lots = left;
    return spent;
  }
}
