import { Module, type DynamicModule } from '@nestjs/common';
import { mistake } from '../util/errors.js';
import type { RateLimitOptions } from '../limiter/options/options.js';
import { TEST_OPTIONS } from '../nest/tokens.js';
import { CLOCK, RateLimitTester } from './rate-limit-tester.js';

/** Laid over the app's own options. */
export interface RateLimitTestingOptions extends Omit<RateLimitOptions, 'clock'> {
  /** The time at which the clock stands at first. Default: the present. */
  now?: Date | number | string;
}

/**
 * Import it beside the app's root module. The limiter then runs on a clock that stands still, and
 * in the process unless `redis` is given here.
 */
@Module({})
export class RateLimitTestingModule {
  /** `forRoot({ enabled: false })` turns limiting off. */
  static forRoot({ now, ...options }: RateLimitTestingOptions = {}): DynamicModule {
    const stopClock = (): { now: number } => {
      const start = new Date(now ?? Date.now()).getTime();
      if (!Number.isNaN(start)) return { now: start };
      throw mistake('now', now, "give a date, such as '2030-01-31T23:59:00Z'.");
    };
    const optionsWith = (clock: { now: number }): RateLimitOptions => ({
      redis: undefined,
      ...options,
      clock: () => clock.now,
    });
    return {
      module: RateLimitTestingModule,
      global: true,
      providers: [
        { provide: CLOCK, useFactory: stopClock },
        { provide: TEST_OPTIONS, inject: [CLOCK], useFactory: optionsWith },
        RateLimitTester,
      ],
      exports: [TEST_OPTIONS, RateLimitTester],
    };
  }
}
