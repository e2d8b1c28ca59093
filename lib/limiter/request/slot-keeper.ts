import type { Clock } from '../../util/clock.js';
import { SLOT_LIFETIME_MS } from '../../model/limit.js';
import { warnOfFailure, type Warn } from '../../util/log.js';
import { andThen, attempt, type MaybePromise } from '../../util/maybe-promise.js';
import { outsideRequests } from '../../util/outside-requests.js';
import type { Check } from '../../stores/check.js';
import type { Store } from '../../stores/store.js';

const RENEW_AFTER_MS = SLOT_LIFETIME_MS / 3;
const TICK_MS = 1000;
const RENEWALS_PER_TURN = 128;
const MAX_RENEWED_SLOTS = 100_000;
const TOO_MANY = `This instance holds over ${MAX_RENEWED_SLOTS} slots. Those beyond are not renewed, and end after ${SLOT_LIFETIME_MS / 1000} s. Is limiter.release called for each decision?`;
const TAKE = { cost: 0, slots: 1 };
const GIVE_BACK = { cost: 0, slots: -1 };

/** A concurrency slot that this process has taken. */
export interface HeldSlot {
  readonly first: Check;
  readonly key: string;
  /** Of the latest renewal. Nothing once the slot has been given back. */
  latest: MaybePromise<Check | undefined>;
  renewAt: number;
}

/** Renews the concurrency slots of this process until they are released. */
export class SlotKeeper {
  /** In the order in which they fall due. */
  private readonly renewals = new Set<HeldSlot>();
  private readonly byKey = new Map<string, Set<HeldSlot>>();
  private closed = false;
  private nextRenewalAt = Infinity;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: Pick<Store, 'settle' | 'peek'>,
    private readonly clock: Clock,
    private readonly warn: Warn,
  ) {}

  hold(charge: Check): HeldSlot | undefined {
    const first = charge.copy();
    const { key } = first.counter;
    const hold = { first, key, latest: first, renewAt: this.clock() + RENEW_AFTER_MS };
    if (this.closed) return void this.release(hold);
    if (this.renewals.size < MAX_RENEWED_SLOTS) {
      this.renewals.add(hold);
      this.byKey.set(key, (this.byKey.get(key) ?? new Set<HeldSlot>()).add(hold));
    } else {
      this.warn(TOO_MANY, TOO_MANY);
    }
    this.nextRenewalAt = Math.min(this.nextRenewalAt, hold.renewAt);
    this.timer ??= outsideRequests(() => setInterval(() => this.renewDue(), TICK_MS).unref());
    return hold;
  }

  release(hold: HeldSlot | undefined): MaybePromise<unknown> {
    if (!hold) return undefined;
    const { latest, key } = hold;
    hold.latest = undefined;
    this.renewals.delete(hold);
    const others = this.byKey.get(key);
    if (others?.delete(hold) && others.size === 0) this.byKey.delete(key);
    return this.giveBack(latest);
  }

  /** A reset has freed a counter's slots, so they must not be renewed. Those taken since then stay. */
  async wasReset(key: string): Promise<void> {
    const holds = [...(this.byKey.get(key) ?? [])];
    if (holds.length === 0) return;
    for (const hold of holds) this.renewals.delete(hold);
    const { generation, source } = await this.store.peek(holds[0].first.askedAgain());
    for (const hold of holds) {
      const isNewer = source === 'store' && hold.first.generation === generation;
      if (isNewer && hold.latest) this.renewals.add(hold);
      else void this.release(hold);
    }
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

  renewAll(): void {
    for (const hold of this.renewals) hold.renewAt = 0;
    this.nextRenewalAt = 0;
    this.renewDue();
  }

  async close(): Promise<void> {
    this.closed = true;
    clearInterval(this.timer);
    await Promise.all([...this.renewals].map(async (hold) => this.release(hold)));
  }

  /** Takes the new slot before it gives back the old, so that nobody slips in between. */
  private renew(hold: HeldSlot, now: number): void {
    hold.renewAt = now + RENEW_AFTER_MS;
    this.renewals.delete(hold);
    this.renewals.add(hold);
    const { first, latest } = hold;
    hold.latest = attempt(
      () => this.store.settle(first, TAKE),
      warnOfFailure(this.warn, 'Renewing a slot'),
    );
    void this.giveBack(latest);
  }

  private giveBack(slot: HeldSlot['latest']): MaybePromise<unknown> {
    return attempt(
      () => andThen(slot, (charge) => charge && this.store.settle(charge, GIVE_BACK)),
      warnOfFailure(this.warn, 'Freeing a slot'),
    );
  }
}
