import { SLOT_LIFETIME_MS } from '../../model/limit.js';
import type { Check } from '../../stores/check.js';
import { SHORT_RESET, type Store } from '../../stores/store.js';
import { warnOfFailure, type Warn } from '../../util/log.js';
import { andThen, attempt, type MaybePromise } from '../../util/maybe-promise.js';
import { runEvery, type Clock } from '../../util/time.js';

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
  /** The charge of the latest renewal. It is `undefined` once the slot has been released. */
  latest: MaybePromise<Check | undefined>;
  renewAt: number;
}

/** Renews the concurrency slots of this process until they are released. */
export class SlotKeeper {
  /** Sorted by `renewAt`. */
  private readonly renewals = new Set<HeldSlot>();
  /** Every instance hears of each reset, such as a login's, so finding its slots must be cheap. */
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
    const slot = { first, key, latest: first, renewAt: this.clock() + RENEW_AFTER_MS };
    if (this.closed) {
      void this.release(slot);
      return undefined;
    }
    if (this.renewals.size < MAX_RENEWED_SLOTS) {
      this.renewals.add(slot);
      this.byKey.set(key, (this.byKey.get(key) ?? new Set<HeldSlot>()).add(slot));
    } else {
      this.warn(TOO_MANY, TOO_MANY);
    }
    this.nextRenewalAt = Math.min(this.nextRenewalAt, slot.renewAt);
    this.timer ??= runEvery(TICK_MS, () => this.renewDue());
    return slot;
  }

  release(slot: HeldSlot | undefined): MaybePromise<unknown> {
    if (!slot) return undefined;
    const { latest, key } = slot;
    slot.latest = undefined;
    this.renewals.delete(slot);
    const others = this.byKey.get(key);
    if (others?.delete(slot) && others.size === 0) this.byKey.delete(key);
    return this.giveBack(latest);
  }

  async releaseAll(): Promise<void> {
    await Promise.all([...this.renewals].map(async (slot) => this.release(slot)));
  }

  /** Stops renewing the slots that a reset has freed. Slots taken since the reset stay. */
  async dropAfterReset(announced: string): Promise<void> {
    const isShort = announced.endsWith(SHORT_RESET);
    const key = isShort ? announced.slice(0, -SHORT_RESET.length) : announced;
    const slots = [...(this.byKey.get(key) ?? [])];
    // A short reset keeps the generation, so it frees all that are held when it is announced.
    if (isShort || slots.length === 0) return slots.forEach((slot) => void this.release(slot));
    const { generation, source } = await this.store.peek(slots[0].first.unanswered());
    for (const slot of slots)
      if (source !== 'store' || slot.first.generation !== generation) void this.release(slot);
  }

  /** Also runs before each concurrency check, in case the clock has jumped and the timer is late. */
  renewDue(): void {
    const now = this.clock();
    if (now < this.nextRenewalAt) return;
    this.nextRenewalAt = Infinity;
    let renewed = 0;
    for (const slot of this.renewals) {
      if (slot.renewAt > now || renewed++ === RENEWALS_PER_TURN) {
        this.nextRenewalAt = slot.renewAt;
        if (slot.renewAt <= now) setImmediate(() => this.renewDue());
        return;
      }
      this.renew(slot, now);
    }
  }

  renewAll(): void {
    for (const slot of this.renewals) slot.renewAt = 0;
    this.nextRenewalAt = 0;
    this.renewDue();
  }

  close(): Promise<void> {
    this.closed = true;
    clearInterval(this.timer);
    return this.releaseAll();
  }

  /** Takes the new slot before it gives back the old, so that no other request can take it. */
  private renew(slot: HeldSlot, now: number): void {
    slot.renewAt = now + RENEW_AFTER_MS;
    this.renewals.delete(slot);
    this.renewals.add(slot);
    const { first, latest } = slot;
    slot.latest = attempt(
      () => this.store.settle(first, TAKE),
      warnOfFailure(this.warn, 'Renewing a slot'),
    );
    void this.giveBack(latest);
  }

  private giveBack(latest: HeldSlot['latest']): MaybePromise<unknown> {
    return attempt(
      () => andThen(latest, (charge) => charge && this.store.settle(charge, GIVE_BACK)),
      warnOfFailure(this.warn, 'Freeing a slot'),
    );
  }
}
