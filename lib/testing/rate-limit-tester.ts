import { Inject } from '@nestjs/common';
import type { Engine } from '../limiter/engine.js';
import { ENGINE } from '../nest/tokens.js';
import { parseWait } from '../policy/parse/duration.js';
import type { Duration } from '../policy/policy-options.js';
import { mistake } from '../util/errors.js';

/** Provides a clock that moves only when a test advances it. */
export const CLOCK = Symbol('clock');

type Parts = Pick<
  Engine,
  'config' | 'store' | 'fleet' | 'ledger' | 'callers' | 'telemetry' | 'nearLimit' | 'waitQueues'
>;

/** A test's handle on the limiter. Get it with `app.get(RateLimitTester)`. */
export class RateLimitTester {
  /** @internal */
  constructor(
    @Inject(ENGINE) private readonly parts: Parts,
    @Inject(CLOCK) private readonly clock: { now: number },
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
    const { ledger, fleet, store, callers, telemetry, nearLimit, waitQueues } = this.parts;
    // A held slot would be renewed, and a late settlement charged, after the counters are gone.
    await ledger.slots.releaseAll();
    await ledger.flush();
    await fleet.settings.erase('', '');
    await store.clear();
    callers.forgetLookups();
    telemetry.clear();
    nearLimit.clear();
    waitQueues.wakeAll();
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
