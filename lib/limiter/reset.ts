import type { Identity } from '../core/identity.js';
import { NO_RULE } from '../core/limit.js';
import type { MaybePromise } from '../core/maybe-promise.js';
import type { Store } from '../core/store.js';

/** A reset takes the whole counter, whichever limits have written to it. */
export function resetCounter(store: Store, identity: Identity, prefix: string): MaybePromise<void> {
  return store.reset({
    key: identity.bookmarkUnder(prefix).key,
    spread: identity.spread,
    rule: NO_RULE,
    cost: 0,
  });
}
