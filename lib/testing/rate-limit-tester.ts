import type { Engine } from '../limiter/engine.js';
import { parseWait } from '../policy/parse/duration.js';
import type { Duration } from '../policy/policy-options.js';
import { mistake } from '../util/errors.js';

type Parts = Pick<
  Engine,
  'config' | 'store' | 'fleet' | 'ledger' | 'callers' | 'nearLimit' | 'waitQueues'
>;

/** A clock that moves only when a test advances it. */
export interface StoppedClock {
  now: number;
}

/** A test's handle on the limiter. Get it with `app.get(RateLimitTester)`. */
export class RateLimitTester {
  /** @internal */
  constructor(
    private readonly parts: Parts,
    private readonly clock: StoppedClock,
  ) {}

  /** The limiter's time, in milliseconds since the epoch. */
  get now(): number {
    return this.clock.now;
  }

  /** Moves the limiter's clock on by a duration or by milliseconds, and wakes `acquire` calls. */
  advance(by: Duration | number): void {
    const place = 'The time to advance by';
    if (by === Infinity) throw mistake(place, by, 'give a finite time.');
    this.clock.now += parseWait(by, place);
    this.parts.waitQueues.wakeAll();
  }

  /**
   * Forgets all that a test has left: usage, blocks, credits, overrides, live changes, the history,
   * statistics and cached look-ups. The clock and `disable` stay as they are.
   */
  async reset(): Promise<void> {
    await this.parts.ledger.flush();
    await this.parts.fleet.settings.erase('', '');
    await this.parts.store.clear();
    this.parts.callers.forgetLookups();
    this.parts.nearLimit.clear();
    this.parts.waitQueues.wakeAll();
  }

  /** Lets every request through, uncounted, until `enable`. */
  disable(): void {
    this.parts.config.enabled = false;
    this.parts.waitQueues.wakeAll();
  }

  /** Turns limiting on again. */
  enable(): void {
    this.parts.config.enabled = true;
  }
}
