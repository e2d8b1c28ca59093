import type { StoreAlgorithm } from '../model/algorithm.js';
import { LUA } from '../generated/lua.js';
import { alignDown, corrected, mulDiv } from './arithmetic.js';

/** When the estimate falls to `used`, relative to the end of the current window. It can be negative. */
function fallsTo(used: number, current: number, previous: number, window: number): number {
  return current <= used
    ? -mulDiv(used - current, window, previous)[0]
    : window - mulDiv(used, window, current)[0];
}

/**
 * The two-counter estimate: the previous window, weighted by its overlap, plus the current one.
 * The state is the time of the last change and the count of its window. `data` is the previous count.
 */
export const slidingWindow: StoreAlgorithm = {
  name: 'sliding-window',
  lua: LUA['sliding-window'],

  decide(state, now, limit, cost, taken) {
    const { quota, window } = limit;
    const savedAt = state.time;
    const savedPrevious = state.data.length > 0 ? state.data[0] : 0;
    let current = state.count;
    let previous = savedPrevious;
    const at = Math.max(now, savedAt);
    const start = alignDown(at, window);
    if (savedAt < start) {
      previous = savedAt >= start - window ? current : 0;
      current = 0;
    }
    const endsIn = start + window - now;

    if (taken) {
      const belongsAt = cost < 0 ? taken.at : now;
      if (belongsAt >= start) current = corrected(current, cost);
      else if (belongsAt >= start - window) previous = corrected(previous, cost);
    }
    const [whole, part] = mulDiv(previous, start + window - at, window);
    const carried = part > 0 ? whole + 1 : whole;

    let retryAfterMs = 0;
    if (!taken) {
      if (carried + current + cost <= quota) current += cost;
      else if (cost > quota) retryAfterMs = Infinity;
      else retryAfterMs = endsIn + fallsTo(quota - cost, current, previous, window);
    }

    const remaining = quota - carried - current;
    let resetMs = previous > 0 ? endsIn : 0;
    if (current > 0) resetMs = endsIn + window;
    const shown = Math.min(carried + current, quota);
    const refillMs = shown > 0 ? endsIn + fallsTo(shown - 1, current, previous, window) : 0;
    const data = previous === savedPrevious ? state.data : [previous];
    return { retryAfterMs, remaining, resetMs, refillMs, time: at, count: current, data };
  },

  /** Usage that is carried from the previous window refills first, whatever the current count is. */
  refillMsAt(used, { quota, refillMs, resetMs, windowMs }) {
    const endsIn = resetMs - windowMs;
    return refillMs <= endsIn || resetMs <= windowMs
      ? refillMs
      : endsIn + fallsTo(Math.min(used, quota) - 1, used, 0, windowMs);
  },
};
