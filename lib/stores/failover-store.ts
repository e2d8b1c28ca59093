import { andThen, attempt, type MaybePromise } from '../core/maybe-promise.js';
import type { Check, Receipt, Settlement, Store } from '../core/store.js';
import type { Fallback } from './fallback.js';
import { StoreWrapper } from './store-wrapper.js';

/** Hands to the fallback whatever the store behind it fails to decide. */
export class FailoverStore extends StoreWrapper {
  /** @param isDown Whether the store is known to be unable to take this check. */
  constructor(
    inner: Store,
    private readonly fallback: Fallback,
    private readonly isDown: (check: Check) => boolean,
  ) {
    super(inner);
  }

  consume(checks: readonly Check[]): MaybePromise<Receipt[]> {
    if (this.isDown(checks[0])) return this.fallback.consume(checks);
    const answer = this.inner.consume(checks);
    return answer instanceof Promise
      ? answer.then(this.noteAll, () => this.fallback.consume(checks))
      : this.noteAll(answer);
  }

  override peek(check: Check): MaybePromise<Receipt> {
    return attempt(
      () => andThen(this.inner.peek(check), this.note),
      () => this.fallback.peek(check),
    );
  }

  override settle(receipt: Receipt, settlement: Settlement): MaybePromise<Receipt> {
    // Redis never saw a charge that was made without it, but a renewed slot moves back there.
    if (receipt.source !== 'store' && settlement.slots <= 0)
      return this.fallback.settle(receipt, settlement);
    return attempt(
      () => andThen(this.inner.settle(receipt, settlement), this.note),
      () => this.fallback.settle(receipt, settlement),
    );
  }

  override reset(check: Check): MaybePromise<void> {
    this.fallback.reset(check);
    return super.reset(check);
  }

  override clear(): MaybePromise<void> {
    this.fallback.clear();
    return super.clear();
  }

  override close(): MaybePromise<void> {
    return andThen(super.close(), () => this.fallback.clear());
  }

  private readonly note = (receipt: Receipt): Receipt => {
    this.fallback.note(receipt);
    return receipt;
  };

  private readonly noteAll = (receipts: Receipt[]): Receipt[] => {
    for (const receipt of receipts) this.fallback.note(receipt);
    return receipts;
  };
}
