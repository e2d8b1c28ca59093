import { allOf, andThen, type MaybePromise } from '../core/maybe-promise.js';
import { allFit, takeBack, type Check, type Receipt, type Store } from '../core/store.js';
import { StoreWrapper } from './store-wrapper.js';

/** Charges the parts side by side, and refunds the others when one refuses. */
export function consumeApart(
  store: Store,
  checks: readonly Check[],
  parts: Check[][],
): MaybePromise<Receipt[]> {
  return andThen(allOf(parts.map((part) => store.consume(part))), (answers) => {
    const allowed = answers.every(allFit);
    const receipts = answers.flatMap((part) =>
      allowed || !allFit(part) ? part : part.map((receipt) => takeBack(store, receipt)),
    );
    const order = parts.flat();
    return checks.map((check) => receipts[order.indexOf(check)]);
  });
}

/** Keeps a request all or nothing when its checks cannot share one script call. */
export class SplittingStore extends StoreWrapper {
  constructor(
    inner: Store,
    private readonly laneOf: (check: Check) => number,
  ) {
    super(inner);
  }

  consume(checks: readonly Check[]): MaybePromise<Receipt[]> {
    if (checks.length === 1) return this.inner.consume(checks);
    const first = this.partOf(checks[0]);
    if (checks.every((check) => this.partOf(check) === first)) return this.inner.consume(checks);

    const parts = new Map<unknown, Check[]>();
    for (const check of checks) {
      const part = this.partOf(check);
      parts.set(part, [...(parts.get(part) ?? []), check]);
    }
    return consumeApart(this.inner, checks, [...parts.values()]);
  }

  private partOf(check: Check): unknown {
    return check.rule.lease ? check : this.laneOf(check);
  }
}
