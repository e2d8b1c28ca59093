import type { LimitFigures, AlgorithmResult, StoreAlgorithm, Taken } from '../model/algorithm.js';
import type { LimitOutcome } from '../model/decision.js';
import { LUA } from '../generated/lua.js';
import { alignDown, corrected, mulDiv } from './arithmetic.js';

/** How long after the current window's end the estimate has fallen to `used`. Below 0 is before it. */
function fallsTo(used: number, current: number, previous: number, window: number): number {
  return current <= used
    ? -mulDiv(used - current, window, previous)[0]
    : window - mulDiv(used, window, current)[0];
}

/**
 * The two-counter estimate: the previous window, weighted by its overlap, plus the current one.
 * The state is the time of the last change, and the count of its window. The text is that of the one before.
 */
export class SlidingWindow implements StoreAlgorithm {
  readonly name = 'sliding-window';
  readonly lua = LUA['sliding-window'];

  decide(
    counter: readonly number[],
    from: number,
    end: number,
    now: number,
    limit: LimitFigures,
    cost: number,
    taken?: Taken,
  ): AlgorithmResult {
    const { quota, window } = limit;
    const savedAt = counter[from];
    const savedPrevious = end > from + 2 ? counter[from + 2] : 0;
    let current = counter[from + 1];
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

    let wait = 0;
    if (!taken) {
      if (carried + current + cost <= quota) current += cost;
      else if (cost > quota) wait = Infinity;
      else wait = endsIn + fallsTo(quota - cost, current, previous, window);
    }

    const shown = Math.min(carried + current, quota);
    return {
      retryAfterMs: wait,
      remaining: quota - carried - current,
      resetMs: current > 0 ? endsIn + window : previous > 0 ? endsIn : 0,
      refillMs: shown > 0 ? endsIn + fallsTo(shown - 1, current, previous, window) : 0,
      time: at,
      count: current,
      text: previous === savedPrevious ? undefined : [previous],
    };
  }

  /** While something is carried from the previous window, that comes back first. */
  refillMsAt(used: number, { quota, refillMs, resetMs, windowMs }: LimitOutcome): number {
    const endsIn = resetMs - windowMs;
    return refillMs <= endsIn || resetMs <= windowMs
      ? refillMs
      : endsIn + fallsTo(Math.min(used, quota) - 1, used, 0, windowMs);
  }
}
