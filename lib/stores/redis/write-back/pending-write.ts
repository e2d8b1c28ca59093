import { boundsAt } from '../../../algorithms/fixed-window.js';
import { DAY_MS } from '../../../calendar/time-zone.js';
import {
  NO_GENERATION,
  refOf,
  type Answer,
  type ChargeRef,
  type Settlement,
  type SettlementId,
} from '../../../model/answer.js';
import { splitLots, splitSpending, sumOf, withBeyond } from '../../../model/credits.js';
import { countsCost, type Limit, type Rule } from '../../../model/limit.js';
import { inSameRows } from '../../../model/usage-row.js';

export type Use = Pick<PendingWrite, 'at' | 'cost' | 'paid' | 'slots'> &
  Partial<Pick<PendingWrite, 'uses'>>;

/** The charge that a refund corrects, which may itself be a pending write. `paid` is its own credits in that. */
interface Refunded {
  readonly cost: number;
  readonly paid: number;
  charge: ChargeRef | PendingWrite;
}

const MAX_USES = 16;
/** A repeat has charged nothing, so its refund must find nothing. */
const NO_CHARGE = { chargedAt: 0, generation: NO_GENERATION, credits: undefined, stamp: Infinity };

/** Past `MAX_USES`, it joins the two that are closest in time. So a reset between two bursts still parts them. */
function addUse(uses: [number, number][], use: [number, number]): void {
  if (uses.push(use) <= MAX_USES) return;
  const gaps = uses.slice(1).map(([at], index) => at - uses[index][0]);
  const closest = gaps.indexOf(Math.min(...gaps));
  uses[closest][1] += uses.splice(closest + 1, 1)[0][1];
}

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
  readonly id: SettlementId | undefined;
  resets = false;
  /** As in `Settlement`. Only an overdue write has them. It is empty if a reset is known to have come after it. */
  uses: [at: number, cost: number][] | undefined = undefined;
  /** Set if it adds to a charge of an earlier day or period. */
  chargedAt: number | undefined = undefined;
  /** True for a use that `sync` has admitted, while Redis is up. Every other write is overdue. */
  isDeferred = false;
  state: 'waiting' | 'sent' | 'confirmed' | 'dropped' = 'waiting';
  mergedInto: PendingWrite | undefined = undefined;
  private waiters: (() => void)[] | undefined = undefined;
  private ref: ChargeRef | undefined = undefined;

  constructor(
    readonly rule: Rule,
    public at: number,
    { cost, slots, blockedUntil = 0, pauses = false, id, uses }: Settlement,
    readonly refunds?: Refunded,
  ) {
    this.cost = rule.holdsSlot && !countsCost(rule) ? 0 : cost;
    this.id = id;
    if (uses) this.uses = [];
    this.slots = rule.holdsSlot ? slots : 0;
    this.blockedUntil = blockedUntil;
    this.pauses = pauses;
  }

  get isEmpty(): boolean {
    return this.cost === 0 && this.slots === 0 && this.blockedUntil === 0 && !this.resets;
  }

  /** Whether it is a plain use that can still be merged with others. */
  get isUnsentUse(): boolean {
    const isUse = !this.refunds && this.blockedUntil === 0 && !this.resets;
    const standsAlone = this.id || this.chargedAt !== undefined || this.uses?.length === 0;
    return this.state === 'waiting' && isUse && !standsAlone;
  }

  /** Whether it changes credits, a debt or past usage. Those outlive every window, and a reset. */
  get isMoney(): boolean {
    const { limits, credited, keepMs } = this.rule;
    const charge = this.refunds?.charge;
    const returnsCredits =
      charge instanceof PendingWrite ? charge.current.isMoney : charge?.credits?.spent.length;
    const isBooked = keepMs > 0 || this.paid > 0 || limits[credited]?.quota === 0;
    return this.cost !== 0 && (isBooked || Boolean(returnsCredits));
  }

  /** The write that carries this use after any merges. */
  get current(): PendingWrite {
    return this.mergedInto?.current ?? this;
  }

  /** When no limit counts it any more. A growing block counts as a step for a day after its end. */
  get countsUntil(): number {
    const { rule, blockedUntil, pauses } = this;
    if (blockedUntil) return blockedUntil + (rule.blocks && !pauses ? DAY_MS : 0);
    return Math.max(...rule.limits.map((limit) => expiryUnder(limit, this)));
  }

  /** When it is no longer worth sending. Money must reach Redis however long that takes. */
  get expiresAt(): number {
    return this.isMoney ? Infinity : this.countsUntil;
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

  confirm(answer: Answer & { readonly isRepeat?: true }): void {
    this.state = 'confirmed';
    const credits =
      answer.credits && withBeyond(answer.credits, this.cost, answer.outcomes[this.rule.credited]);
    this.ref = answer.isRepeat ? NO_CHARGE : { ...refOf(answer), credits };
  }

  /**
   * The confirmed charge that a refund refers to, without the credits that paid for the other uses in it.
   * It removes the refunded credits from that, so that a second refund cannot return them again.
   * @param ownPaid What credits paid for the use that is refunded.
   */
  refForRefund(cost: number, ownPaid: number): ChargeRef | undefined {
    const { current } = this;
    const { ref } = current;
    if (!ref?.credits) return ref;
    const { spent } = ref.credits;
    const [others, own] = splitLots(spent, Math.min(current.paid, sumOf(spent)) - ownPaid);
    const credits = { ...ref.credits, spent: own };
    const [kept] = splitSpending(credits, cost);
    current.ref = { ...ref, credits: { ...kept, spent: [...others, ...kept.spent] } };
    current.paid = Math.max(0, current.paid - ownPaid);
    return { ...ref, credits };
  }

  /** Adds a later use under the same rule, unless a limit would treat their times differently. */
  merge(later: Use, now: number): boolean {
    const { limits, credited, keepMs } = this.rule;
    if (keepMs && !inSameRows(this.rule, this.at, later.at)) return false;
    for (let position = 0; position < limits.length; position++) {
      const limit = limits[position];
      if (sliceOf(this.at, limit) === sliceOf(later.at, limit)) continue;
      if ((position === credited && this.paid + later.paid > 0) || expiryUnder(limit, later) > now)
        return false;
    }
    this.cost += later.cost;
    this.paid += later.paid;
    this.slots += later.slots;
    if (this.uses) for (const use of later.uses ?? [[Infinity, later.cost]]) addUse(this.uses, use);
    // Credits that expired between the two uses must still pay for the first.
    this.at = this.paid > 0 ? Math.min(this.at, later.at) : Math.max(this.at, later.at);
    return true;
  }
}
