import { boundsAt } from '../../../algorithms/fixed-window.js';
import { DAY_MS } from '../../../calendar/time-zone.js';
import type { Answer, ChargeRef, Settlement } from '../../../model/answer.js';
import { splitSpending, withBeyond } from '../../../model/credits.js';
import type { Limit, Rule } from '../../../model/limit.js';

export type Use = Pick<PendingWrite, 'at' | 'cost' | 'paid' | 'slots'>;

/** The window, or the time that a token bucket takes to refill `amount` if that is longer. */
function spanOf({ window, quota }: Limit, amount: number): number {
  return window * Math.max(1, Math.ceil(amount / Math.max(1, quota)));
}

/** When a limit no longer counts a use. It allows two windows, which a sliding window needs. */
function expiryUnder(limit: Limit, { at, cost }: Use): number {
  const debt = limit.algorithm.name === 'token-bucket' ? cost : 0;
  return at + 2 * spanOf(limit, Math.max(limit.burst, debt));
}

/** Uses in the same slice of time can be merged. A slice never crosses the boundary of a window. */
function sliceOf(at: number, limit: Limit): number {
  if (limit.periods) return at - ((at - limit.periods.around(at)[1]) % DAY_MS);
  if (limit.monthly) return Math.floor(at / DAY_MS);
  return Math.floor((at * limit.maxEntries) / spanOf(limit, limit.burst));
}

/** Something that Redis has yet to confirm: a use of quota or slots, a refund, a block or a reset. */
export class PendingWrite {
  cost: number;
  /** The part of the cost that credits have paid for. */
  paid = 0;
  slots: number;
  readonly blockedUntil: number;
  readonly pauses: boolean;
  resets = false;
  /** True for a use that `sync` has admitted, while Redis is up. Every other write is overdue. */
  isDeferred = false;
  state: 'waiting' | 'sent' | 'confirmed' | 'dropped' = 'waiting';
  mergedInto: PendingWrite | undefined = undefined;
  private waiters: (() => void)[] | undefined = undefined;
  private ref: ChargeRef | undefined = undefined;

  /** @param refunds For a refund: the charge that it corrects, which may itself be a pending write. */
  constructor(
    readonly rule: Rule,
    public at: number,
    { cost, slots, blockedUntil = 0, pauses = false }: Settlement,
    readonly refunds?: { readonly cost: number; charge: ChargeRef | PendingWrite },
  ) {
    const countsOnlySlots = rule.holdsSlot && rule.limits.length === 1;
    this.cost = countsOnlySlots ? 0 : cost;
    this.slots = rule.holdsSlot ? slots : 0;
    this.blockedUntil = blockedUntil;
    this.pauses = pauses;
  }

  get isEmpty(): boolean {
    return this.cost === 0 && this.slots === 0 && this.blockedUntil === 0 && !this.resets;
  }

  get isUnsentUse(): boolean {
    return this.state === 'waiting' && !this.refunds && this.blockedUntil === 0 && !this.resets;
  }

  /** The write that carries this use after any merges. */
  get current(): PendingWrite {
    return this.mergedInto?.current ?? this;
  }

  /** When no limit counts it any more. */
  get countsUntil(): number {
    return (
      this.blockedUntil || Math.max(...this.rule.limits.map((limit) => expiryUnder(limit, this)))
    );
  }

  /** When it is no longer worth sending. Spent credits must reach Redis however long that takes. */
  get expiresAt(): number {
    return this.paid > 0 ? Infinity : this.countsUntil;
  }

  /** Whether it is confirmed, has expired, or refunds a use that Redis never got. */
  isObsolete(now: number): boolean {
    if (this.state !== 'waiting') return this.state !== 'sent';
    if (this.isDeferred) return false;
    const charge = this.refunds?.charge;
    if (charge instanceof PendingWrite && charge.current.state === 'dropped') return true;
    return this.expiresAt <= now;
  }

  /**
   * The credits that Redis must deduct. Under 'split', this instance may have spent credits while
   * shared quota remained. So this is 0 until the window ends, and Redis works the amount out.
   */
  creditsOwed(now: number): number {
    const { rule, paid, at } = this;
    if (paid === 0 || rule.outage !== 'split') return paid;
    const limit = rule.limits[rule.credited];
    const windowEnd =
      limit.algorithm.name === 'fixed-window' ? boundsAt(at, limit)[1] : at + limit.window;
    return now < windowEnd ? 0 : paid;
  }

  /** If this is a deferred use that is in flight: resolves when that ends, with an answer or without. */
  whenEnded(): Promise<void> | undefined {
    if (!this.isDeferred || this.state !== 'sent') return undefined;
    return new Promise((wake) => (this.waiters ??= []).push(wake));
  }

  wakeWaiters(): void {
    this.waiters?.splice(0).forEach((wake) => wake());
  }

  confirm({ chargedAt, generation, credits, outcomes }: Answer): void {
    this.state = 'confirmed';
    credits &&= withBeyond(credits, this.cost, outcomes[this.rule.credited]);
    this.ref = { chargedAt, generation, credits };
  }

  /**
   * The confirmed charge that a refund refers to. It removes the refunded credits from that, so that
   * a second refund cannot return them again.
   */
  refForRefund(cost: number): ChargeRef | undefined {
    const { current } = this;
    const { ref } = current;
    if (ref?.credits) current.ref = { ...ref, credits: splitSpending(ref.credits, cost)[0] };
    return ref;
  }

  /** Adds a later use under the same rule, unless a limit would treat their times differently. */
  merge(later: Use, now: number): boolean {
    const { limits } = this.rule;
    for (let position = 0; position < limits.length; position++) {
      const limit = limits[position];
      if (sliceOf(this.at, limit) === sliceOf(later.at, limit)) continue;
      if (this.paid + later.paid > 0 || expiryUnder(limit, later) > now) return false;
    }
    this.cost += later.cost;
    this.paid += later.paid;
    this.slots += later.slots;
    // Credits that expired between the two uses must still pay for the first.
    this.at = this.paid > 0 ? Math.min(this.at, later.at) : Math.max(this.at, later.at);
    return true;
  }
}
