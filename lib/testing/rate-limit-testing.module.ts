import { Module, type DynamicModule } from '@nestjs/common';
import { mistake } from '../util/errors.js';
import type { Engine } from '../limiter/engine.js';
import type { RateLimitOptions } from '../limiter/options/options.js';
import { ENGINE, TEST_OPTIONS } from '../nest/tokens.js';
import { RateLimitTester, type StoppedClock } from './rate-limit-tester.js';

const CLOCK = Symbol('clock');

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
    const stopClock = (): StoppedClock => {
      const start = new Date(now ?? Date.now()).getTime();
      if (Number.isNaN(start))
        throw mistake('now', now, "give a date, such as '2030-01-31T23:59:00Z'.");
      return { now: start };
    };
    return {
      module: RateLimitTestingModule,
      global: true,
      providers: [
        { provide: CLOCK, useFactory: stopClock },
        {
          provide: TEST_OPTIONS,
          inject: [CLOCK],
          useFactory: (clock: StoppedClock): RateLimitOptions => ({
            redis: undefined,
            ...options,
            clock: () => clock.now,
          }),
        },
        {
          provide: RateLimitTester,
          inject: [ENGINE, CLOCK],
          useFactory: (engine: Engine, clock: StoppedClock): RateLimitTester =>
            new RateLimitTester(engine, clock),
        },
      ],
      exports: [TEST_OPTIONS, RateLimitTester],
    };
  }
}
