import { SLOT_LIFETIME_MS } from '../core/limit.js';
import { andThen, attempt, ignore, type MaybePromise } from '../core/maybe-promise.js';
import { outsideRequests } from '../core/outside-requests.js';
import type { Clock, Receipt, Store } from '../core/store.js';
import type { Claim } from './claim.js';

const RENEW_AFTER_MS = SLOT_LIFETIME_MS / 3;
const TICK_MS = 1000;
const RENEWALS_PER_TURN = 128;
/** A slot beyond this is not renewed, and so ends with its lifetime. */
const MAX_RENEWED_SLOTS = 100_000;
const TAKE = { cost: 0, slots: 1 };
const GIVE_BACK = { cost: 0, slots: -1 };

interface Hold {
  receipt: MaybePromise<Receipt>;
  renewAt: number;
}

/** Renews the concurrency slots of this process until they are released. */
export class SlotKeeper {
  private readonly holds = new WeakMap<Claim, Hold>();
  /** In the order in which they fall due. */
  private readonly renewals = new Set<Hold>();
  private nextRenewalAt = Infinity;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: Store,
    private readonly clock: Clock,
  ) {}

  hold(claim: Claim, receipt: Receipt): void {
    const hold = { receipt, renewAt: this.clock() + RENEW_AFTER_MS };
    this.holds.set(claim, hold);
    if (this.renewals.size < MAX_RENEWED_SLOTS) this.renewals.add(hold);
    this.nextRenewalAt = Math.min(this.nextRenewalAt, hold.renewAt);
    this.timer ??= outsideRequests(() => setInterval(() => this.renewDue(), TICK_MS).unref());
  }

  release(claim: Claim): MaybePromise<unknown> {
    const hold = this.holds.get(claim);
    this.holds.delete(claim);
    return hold && this.end(hold);
  }

  /** Also called before a slot is asked for, since the clock may have jumped past the timer. */
  renewDue(): void {
    const now = this.clock();
    if (now < this.nextRenewalAt) return;
    this.nextRenewalAt = Infinity;
    let renewed = 0;
    for (const hold of this.renewals) {
      if (hold.renewAt > now || renewed++ === RENEWALS_PER_TURN) {
        this.nextRenewalAt = hold.renewAt;
        if (hold.renewAt <= now) setImmediate(() => this.renewDue());
        return;
      }
      this.renew(hold, now);
    }
  }

  async close(): Promise<void> {
    clearInterval(this.timer);
    await Promise.all([...this.renewals].map(async (hold) => this.end(hold)));
  }

  /** Takes the new slot before it gives back the old, so that nobody slips in between. */
  private renew(hold: Hold, now: number): void {
    hold.renewAt = now + RENEW_AFTER_MS;
    this.renewals.delete(hold);
    this.renewals.add(hold);
    hold.receipt = andThen(hold.receipt, (old) => {
      const renewed = attempt(
        () => this.store.settle(old, TAKE),
        () => old,
      );
      void attempt(() => this.store.settle(old, GIVE_BACK), ignore);
      return renewed;
    });
  }

  private end(hold: Hold): MaybePromise<unknown> {
    if (hold.renewAt === Infinity) return undefined;
    hold.renewAt = Infinity;
    this.renewals.delete(hold);
    return attempt(
      () => andThen(hold.receipt, (receipt) => this.store.settle(receipt, GIVE_BACK)),
      ignore,
    );
  }
}
