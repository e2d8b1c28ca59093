import { boundsAt } from '../../../algorithms/fixed-window.js';
import type { ChargeRef, Settlement } from '../../../model/answer.js';
import { splitSpending } from '../../../model/credits.js';
import type { Limit, Rule } from '../../../model/limit.js';
import { DAY_MS } from '../../../calendar/time-zone.js';

/** The charge that a refund corrects. */
export interface Refunded {
  readonly cost: number;
  /** Where it stands in Redis, or the use that will become it. */
  made: ChargeRef | PendingWrite;
}

/** Something that Redis has yet to confirm: a use of quota or slots, a refund, a block or a reset. */
export class PendingWrite {
  cost: number;
  /** The part of the cost that credits have paid for. It is owed however long the outage lasts. */
  paid = 0;
  slots: number;
  readonly blockedUntil: number;
  readonly pauses: boolean;
  resets = false;
  /** A use that `sync` has admitted while Redis was up. It waits for the end of its interval. */
  isDeferred = false;
  state: 'waiting' | 'sent' | 'confirmed' | 'dropped' = 'waiting';
  /** For a use that is confirmed. */
  place: ChargeRef | undefined = undefined;
  /** For a use that another has taken in. */
  mergedInto: PendingWrite | undefined = undefined;
  /** The next that its counter owes. Most counters owe one, for which an array would be half the memory. */
  next: PendingWrite | undefined = undefined;

  constructor(
    readonly rule: Rule,
    public at: number,
    { cost, slots, blockedUntil = 0, pauses = false }: Settlement,
    readonly refunds?: Refunded,
  ) {
    this.cost = countsCost(rule) ? cost : 0;
    this.slots = rule.holdsSlot ? slots : 0;
    this.blockedUntil = blockedUntil;
    this.pauses = pauses;
  }

  get isEmpty(): boolean {
    return this.cost === 0 && this.slots === 0 && this.blockedUntil === 0 && !this.resets;
  }

  get isWaitingUse(): boolean {
    return this.state === 'waiting' && !this.refunds && this.blockedUntil === 0 && !this.resets;
  }

  /** The entry that holds this use now. */
  get holder(): PendingWrite {
    return this.mergedInto?.holder ?? this;
  }

  /** When writing it back would no longer change anything. */
  get endsAt(): number {
    return this.paid > 0 ? Infinity : this.countsUntil;
  }

  /** When no limit counts it any more. */
  get countsUntil(): number {
    return (
      this.blockedUntil || Math.max(...this.rule.limits.map((limit) => mattersUntil(this, limit)))
    );
  }

  /** It is confirmed, has left its window, or refunds a use that Redis never got. */
  isDone(now: number): boolean {
    if (this.state !== 'waiting') return this.state !== 'sent';
    if (this.isDeferred) return false;
    const made = this.refunds?.made;
    return (made instanceof PendingWrite && made.holder.state === 'dropped') || this.endsAt <= now;
  }

  /**
   * The credits that Redis has to take for it. Under 'split' the instance's share may have run out while
   * the quota had not, so Redis decides for as long as it has that window's usage.
   */
  creditsOwed(now: number): number {
    const { rule, paid, at } = this;
    if (paid === 0 || rule.outage !== 'split') return paid;
    const limit = rule.limits[rule.credited];
    const endsAt =
      limit.algorithm.name === 'fixed-window' ? boundsAt(at, limit)[1] : at + limit.window;
    return now < endsAt ? 0 : paid;
  }

  /** Where a confirmed use stands, for a refund of `cost`. Later refunds do not get the same credits. */
  placeForRefund(cost: number): ChargeRef | undefined {
    const { holder } = this;
    const { place } = holder;
    if (place?.credits) holder.place = { ...place, credits: splitSpending(place.credits, cost)[0] };
    return place;
  }

  /** Takes in a later use under the same rule, if no limit would tell their times apart. */
  absorb(later: Use, now: number): boolean {
    const { limits } = this.rule;
    for (let position = 0; position < limits.length; position++) {
      const limit = limits[position];
      if (sliceOf(this.at, limit) === sliceOf(later.at, limit)) continue;
      if (this.paid + later.paid > 0 || mattersUntil(later, limit) > now) return false;
    }
    this.cost += later.cost;
    this.paid += later.paid;
    this.slots += later.slots;
    // Credits that expired between the two must still pay for the first.
    this.at = this.paid > 0 ? Math.min(this.at, later.at) : Math.max(this.at, later.at);
    return true;
  }
}

export function listFrom(first: PendingWrite | undefined): PendingWrite[] {
  const entries: PendingWrite[] = [];
  for (let entry = first; entry; entry = entry.next) entries.push(entry);
  return entries;
}

export type Use = Pick<PendingWrite, 'at' | 'cost' | 'paid' | 'slots'>;

function countsCost({ holdsSlot, limits }: Rule): boolean {
  return !holdsSlot || limits.length > 1;
}

/** The window, or for a bucket the time that it takes to refill this much, if that is longer. */
function spanOf({ window, quota }: Limit, amount: number): number {
  return window * Math.max(1, Math.ceil(amount / Math.max(1, quota)));
}

/** A sliding window still counts a use in the window after its own. */
function mattersUntil({ at, cost }: Use, limit: Limit): number {
  const debt = limit.algorithm.name === 'token-bucket' ? cost : 0;
  return at + 2 * spanOf(limit, Math.max(limit.burst, debt));
}

/** A slice never spans the edge of a window. */
function sliceOf(at: number, limit: Limit): number {
  if (limit.periods) return at - ((at - limit.periods.around(at)[1]) % DAY_MS);
  if (limit.monthly) return Math.floor(at / DAY_MS);
  return Math.floor((at * limit.maxEntries) / spanOf(limit, limit.burst));
}
