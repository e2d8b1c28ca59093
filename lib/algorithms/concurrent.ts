import type { LimitParameters, Step, StoreAlgorithm, Taken } from '../core/algorithm.js';
import { LUA } from '../generated/lua.js';
import { SlidingLog } from './sliding-log.js';

/** Nobody knows when a holder will finish, so the wait is advice. */
const RETRY_MS = 1000;

/**
 * Requests in flight, as a sliding log of slots: a release is a refund, a holder renews its slot
 * before the window ends, and the slots of a dead process age out.
 */
export class Concurrent implements StoreAlgorithm {
  readonly name = 'concurrent';
  readonly lua = LUA.concurrent;
  private readonly slidingLog = new SlidingLog();

  decide(
    counter: readonly number[],
    from: number,
    end: number,
    now: number,
    limit: LimitParameters,
    cost: number,
    taken?: Taken,
  ): Step {
    const step = this.slidingLog.decide(counter, from, end, now, limit, cost, taken);
    const waits = step.retryAfterMs > 0 && step.retryAfterMs < Infinity;
    return waits ? { ...step, retryAfterMs: RETRY_MS } : step;
  }
}
