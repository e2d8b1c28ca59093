// Edge policies run before any guard, so they could lock an operator out of the page that undoes
// them. They cannot simply run after the guard either, or its password could be guessed at will.
import type { CanActivate } from '@nestjs/common';
import { rawOf, type HttpExchange } from '../../http/exchange.js';
import { followResponse } from '../../http/response-end.js';
import { digest } from '../../model/identity.js';
import { lruCache } from '../../util/caches.js';
import type { Clock } from '../../util/time.js';

/** Enough for Basic authentication's challenge, a typo and the right password. */
const FREE_TRIES = 3;
const TRIES_WINDOW_MS = 15 * 60_000;
const MAX_OPERATORS = 1000;
const MAX_ADDRESSES = 10_000;
const ON_PASS = Symbol.for('nestjs-sluice:on-pass');

/** The metadata key of a controller whose last guard is `REPORT_PASS`. */
export const FOR_OPERATORS = 'nestjs-sluice:for-operators';

export const REPORT_PASS: CanActivate = {
  canActivate(context) {
    Reflect.get(rawOf(context.switchToHttp().getRequest()), ON_PASS)?.();
    return true;
  },
};

/** An address's requests that have not passed the guards, in a fixed window. */
interface Tries {
  count: number;
  readonly until: number;
}

/** Lets credentials that have passed the guards skip the edge, and a few tries with new ones. */
export class OperatorAccess {
  private readonly known = lruCache<true>(MAX_OPERATORS);
  private readonly tries = lruCache<Tries>(MAX_ADDRESSES);

  constructor(private readonly clock: Clock) {}

  /** @param charge Called if the request has skipped the edge, and then does not pass the guards. */
  skipsEdge({ raw, response }: HttpExchange, address: string, charge: () => void): boolean {
    const credentials = digest([address, raw.headers.authorization, raw.headers.cookie].join('\n'));
    const tries = this.known.get(credentials) ? undefined : this.triesOf(address);
    const skips = !tries || ++tries.count <= FREE_TRIES;
    let isUndecided = true;
    Reflect.set(raw, ON_PASS, () => {
      isUndecided = false;
      this.known.set(credentials, true);
      if (tries) tries.count--;
    });
    followResponse(raw, response, (wasAnswered) => {
      if (!isUndecided) return;
      isUndecided = false;
      if (wasAnswered) this.known.delete(credentials);
      if (skips) charge();
    });
    return skips;
  }

  private triesOf(address: string): Tries {
    const now = this.clock();
    const earlier = this.tries.get(address);
    if (earlier && earlier.until > now) return earlier;
    const tries = { count: 0, until: now + TRIES_WINDOW_MS };
    this.tries.set(address, tries);
    return tries;
  }
}
