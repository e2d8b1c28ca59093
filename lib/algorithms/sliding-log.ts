import type { Algorithm, AlgorithmStep, LimitParameters, Taken } from '../core/algorithm.js';
import { LUA } from '../generated/lua.js';
import { alignDown, MAX_COUNT } from './arithmetic.js';

const OLDER = 3;

/** Takes up to `amount` from the entry that holds a hit made at `takenAt`. */
function refund(state: number[], takenAt: number, amount: number): number {
  for (let from = OLDER; from < state.length; from += 2) {
    if (state[from] >= takenAt) {
      const given = Math.min(amount, state[from + 1]);
      if ((state[from + 1] -= given) === 0) state.splice(from, 2);
      return given;
    }
  }
  return 0;
}

/** The time of the entry whose expiry frees `needed`. */
function freeingTime(state: number[], newestAt: number, needed: number): number {
  for (let from = OLDER; from < state.length; from += 2) {
    needed -= state[from + 1];
    if (needed <= 0) return state[from];
  }
  return newestAt;
}

/**
 * Never more than the quota in any span of the window. The state is the time and count of the
 * newest entry, the sum of the older ones, then their times and counts, oldest first.
 */
export class SlidingLog implements Algorithm {
  readonly name = 'sliding-log';
  readonly lua = LUA['sliding-log'];

  decide(
    state: number[],
    now: number,
    limit: LimitParameters,
    cost: number,
    taken?: Taken,
  ): AlgorithmStep {
    const { quota, window } = limit;
    if (state.length === 0) state = [0, 0, 0];
    let newestAt = state[0];
    let newest = state[1];
    let sum = state[2];
    let live = OLDER;
    for (; live < state.length && state[live] + window <= now; live += 2) sum -= state[live + 1];
    if (live > OLDER) state.splice(OLDER, live - OLDER);
    if (newestAt + window <= now) newest = 0;

    let used = sum + newest;
    let wait = 0;
    if (taken && cost < 0) {
      if (used > 0 && taken.at + window > now) {
        state.push(newestAt, newest);
        used -= refund(state, taken.at, -cost);
        newest = 0;
        if (used > 0) [newestAt, newest] = state.splice(-2);
      }
    } else if (!taken && used + cost > quota) {
      wait =
        cost > quota ? Infinity : freeingTime(state, newestAt, used + cost - quota) + window - now;
    } else if (cost > 0 && used + cost <= MAX_COUNT) {
      // A clock that steps back must not reorder the entries.
      const at = newest === 0 || now > newestAt ? now : newestAt;
      if (newest > 0 && alignDown(at, limit.slice) > newestAt) {
        state.push(newestAt, newest);
        newest = 0;
        if (state.length - OLDER > limit.slots * 2) {
          // Only a debt or a changed quota overfills the log. The oldest hits join the next ones.
          const [, count] = state.splice(OLDER, 2);
          state[OLDER + 1] += count;
        }
      }
      newestAt = at;
      newest += cost;
      used += cost;
    }

    state[0] = newestAt;
    state[1] = newest;
    state[2] = used - newest;
    const resetMs = used > 0 ? newestAt + window - now : 0;
    return { retryAfterMs: wait, remaining: Math.max(0, quota - used), resetMs, state };
  }
}
