import type { StoreAlgorithm } from '../model/algorithm.js';
import { LUA } from '../generated/lua.js';
import { slidingLog } from './sliding-log.js';

/** Nobody knows when a running request will finish, so the wait is only a suggestion. */
const RETRY_MS = 1000;

function suggested(wait: number): number {
  return wait > 0 && wait < Infinity ? RETRY_MS : wait;
}

/**
 * Counts requests in flight, as a sliding log of slots. A release is a refund. A process renews its
 * slots before the window ends, so those of a dead process expire.
 */
export const concurrent: StoreAlgorithm = {
  name: 'concurrent',
  lua: LUA.concurrent,

  decide(state, now, limit, cost, taken) {
    const result = slidingLog.decide(state, now, limit, cost, taken);
    const retryAfterMs = suggested(result.retryAfterMs);
    return { ...result, retryAfterMs, refillMs: suggested(result.refillMs) };
  },
};
