import { attempt, ignore } from '../core/maybe-promise.js';
import { outsideRequests } from '../core/outside-requests.js';
import type { Check, Receipt, Store } from '../core/store.js';

const RETRY_INTERVAL_MS = 250;
/** A slot beyond this ends with its lifetime. */
const MAX_OWED = 10_000;

/** Slots in Redis that were released during an outage. They are given back when it ends. */
export class OwedReleases {
  private receipts: Receipt[] = [];
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly store: Store,
    private readonly isDown: (check: Check) => boolean,
  ) {}

  /** Only for a release that was never sent: a second one would free another request's slot. */
  add(receipt: Receipt): void {
    if (this.receipts.length < MAX_OWED) this.receipts.push(receipt);
    this.timer ??= outsideRequests(() => setInterval(() => this.send(), RETRY_INTERVAL_MS).unref());
  }

  clear(): void {
    this.receipts = [];
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private send(): void {
    this.receipts = this.receipts.filter((receipt) => {
      if (this.isDown(receipt.check)) return true;
      void attempt(() => this.store.settle(receipt, { cost: 0, slots: -1 }), ignore);
      return false;
    });
    if (this.receipts.length === 0) this.clear();
  }
}
