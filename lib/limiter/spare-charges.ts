import type { Fleet } from '../core/fleet.js';
import { attempt, ignore } from '../core/maybe-promise.js';
import { outsideRequests } from '../core/outside-requests.js';
import { recalled, takeBack, type Receipt, type Store } from '../core/store.js';
import type { Claim } from './claim.js';

/** A charge is kept this long after it last changed hands, at most. That is two sweeps. */
const MAX_HOLD_MS = 50;
/** As long as a refusal is remembered, so that the figures shown are no older than its are. */
const MAX_AGE_MS = 1000;
/** Beyond this, a charge is refunded at once. */
const MAX_SPARES = 10_000;

/** A charge that stands in the store. */
interface Spare {
  readonly paid: Receipt;
  /** Early enough that the charge still counts when a request that has used it makes its own. */
  readonly usableUntil: number;
  /** Whether it has changed hands since the last sweep. */
  moved: boolean;
}

function usableUntil({ at, outcomes }: Receipt): number {
  return at + Math.min(MAX_AGE_MS, ...outcomes.map(({ resetMs }) => resetMs - MAX_HOLD_MS));
}

/**
 * A flood that passes one stage and is refused by the next would cost Redis a charge and a refund
 * for each request. So the refund waits, and the caller's next request borrows the charge. Nothing
 * passes unpaid.
 */
export class SpareCharges {
  /** By the key of their counter, the latest last. */
  private readonly idle = new Map<string, Spare[]>();
  private readonly lent = new Map<Claim, Spare>();
  private count = 0;
  private timer: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly store: Store,
    private readonly fleet: Pick<Fleet, 'clock' | 'instances'>,
  ) {}

  /** A receipt for each of the claims, or nothing if the store has to be asked. */
  lend(claims: readonly Claim[]): Receipt[] | undefined {
    if (this.count === 0 || !claims.some(({ key }) => this.idle.has(key))) return undefined;
    const now = this.fleet.clock();
    if (!claims.every((claim) => this.hasOneFor(claim, now))) {
      // The store must not count them against these claims.
      for (const { key } of claims) this.refund(key);
      return undefined;
    }
    return claims.map((claim) => {
      const spare = this.idle.get(claim.key)?.pop() as Spare;
      spare.moved = true;
      this.lent.set(claim, spare);
      return recalled(spare.paid, claim, Math.max(0, now - spare.paid.at));
    });
  }

  /**
   * Takes the charge of a refused request off its claim. False if it is the claim's to refund.
   * @param flooding Whether more of the same can be expected.
   */
  takeOver(claim: Claim, receipt: Receipt, flooding: boolean): boolean {
    let spare = this.lent.get(claim);
    if (spare) {
      this.lent.delete(claim);
    } else if (flooding && this.canHold(receipt)) {
      spare = { paid: receipt, usableUntil: usableUntil(receipt), moved: true };
      this.count++;
      this.timer ??= outsideRequests(() =>
        setInterval(() => this.sweep(), MAX_HOLD_MS / 2).unref(),
      );
    } else {
      return false;
    }
    spare.moved = true;
    const spares = this.idle.get(claim.key);
    if (spares) spares.push(spare);
    else this.idle.set(claim.key, [spare]);
    return true;
  }

  /** The request was not refused, so a charge that it has borrowed gives way to one of its own. */
  confirm(claim: Claim): void {
    const spare = this.count > 0 && this.lent.get(claim);
    if (!spare) return;
    this.lent.delete(claim);
    void attempt(() => this.store.settle(spare.paid, { cost: claim.cost, slots: 0 }), ignore);
    this.end(spare);
  }

  /** Gives back what no request is using on a counter. */
  refund(key: string, keeps?: (spare: Spare) => boolean): void {
    const spares = this.idle.get(key) ?? [];
    const kept = spares.filter((spare) => keeps?.(spare) ?? false);
    if (kept.length > 0) this.idle.set(key, kept);
    else this.idle.delete(key);
    for (const spare of spares) if (!keeps?.(spare)) this.end(spare);
  }

  /** Leaves the store as if nothing had been held. */
  flush(): void {
    for (const claim of this.lent.keys()) this.confirm(claim);
    for (const key of this.idle.keys()) this.refund(key);
    clearInterval(this.timer);
    this.timer = undefined;
  }

  close(): void {
    this.closed = true;
    this.flush();
  }

  private hasOneFor({ key, rule, cost }: Claim, now: number): boolean {
    const spare = this.idle.get(key)?.at(-1);
    return (
      spare?.paid.check.rule === rule && spare.paid.check.cost === cost && now < spare.usableUntil
    );
  }

  /** The last of a quota is not held, so that a request on any other instance still fits. */
  private canHold(receipt: Receipt): boolean {
    const { check, source, outcomes } = receipt;
    const room = check.cost * (this.fleet.instances - 1);
    return (
      !this.closed &&
      this.count < MAX_SPARES &&
      source === 'store' &&
      !check.rule.holdsSlot &&
      this.fleet.clock() < usableUntil(receipt) &&
      outcomes.every(({ remaining }) => remaining >= room)
    );
  }

  private end({ paid }: Spare): void {
    this.count--;
    takeBack(this.store, paid);
  }

  private sweep(): void {
    for (const [claim, spare] of this.lent) if (!spare.moved) this.confirm(claim);
    for (const key of this.idle.keys()) this.refund(key, ({ moved }) => moved);
    for (const spare of [...this.lent.values(), ...[...this.idle.values()].flat()])
      spare.moved = false;
    if (this.count === 0) this.flush();
  }
}
