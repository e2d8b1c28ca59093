import type { AlgorithmResult, StoreAlgorithm } from '../model/algorithm.js';
import { LUA } from '../generated/lua.js';
import { SlidingLog } from './sliding-log.js';

/** Nobody knows when a holder will finish, so the wait is advice. */
const RETRY_MS = 1000;

function advised(wait: number): number {
  return wait > 0 && wait < Infinity ? RETRY_MS : wait;
}

/**
 * Requests in flight, as a sliding log of slots: a release is a refund, a holder renews its slot
 * before the window ends, and the slots of a dead process age out.
 */
export class Concurrent implements StoreAlgorithm {
  readonly name = 'concurrent';
  readonly lua = LUA.concurrent;
  private readonly slidingLog: StoreAlgorithm = new SlidingLog();

  decide(...given: Parameters<StoreAlgorithm['decide']>): AlgorithmResult {
    const step = this.slidingLog.decide(...given);
    return { ...step, retryAfterMs: advised(step.retryAfterMs), refillMs: advised(step.refillMs) };
  }
}
