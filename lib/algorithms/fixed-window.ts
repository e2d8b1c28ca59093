import type { LimitFigures, AlgorithmResult, StoreAlgorithm, Taken } from '../model/algorithm.js';
import { DAY_MS } from '../calendar/time-zone.js';
import { LUA } from '../generated/lua.js';
import { alignDown, corrected, MAX_COUNT } from './arithmetic.js';

const TEXT = 2;
const GUESSED = [1];

function monthBounds(at: number): [number, number] {
  const date = new Date(at);
  const [year, month] = [date.getUTCFullYear(), date.getUTCMonth()];
  return [Date.UTC(year, month), Date.UTC(year, month + 1)];
}

export function boundsAt(at: number, { periods, window, monthly }: LimitFigures): [number, number] {
  if (periods) {
    const [, start, finish] = periods.around(at);
    return [start, finish];
  }
  return monthly ? monthBounds(at) : [alignDown(at, window), alignDown(at, window) + window];
}

/** When the period that ends at `endsAt` began, for a limit that does not know the caller's dates. */
function startBefore(endsAt: number, { monthly, window }: LimitFigures): number {
  if (!monthly) return endsAt - window;
  const [first] = monthBounds(endsAt);
  return Math.min(endsAt - first + monthBounds(first - 1)[0], first - DAY_MS);
}

/**
 * Windows aligned to the epoch, to the months of the UTC calendar, or to a limit's own periods.
 * The state is the time of the last change, and the count of its window. lua/fixed-window.lua says
 * when it has a text.
 */
export class FixedWindow implements StoreAlgorithm {
  readonly name = 'fixed-window';
  readonly lua = LUA['fixed-window'];

  decide(
    counter: readonly number[],
    from: number,
    end: number,
    now: number,
    limit: LimitFigures,
    cost: number,
    taken?: Taken,
    endsAt = 0,
  ): AlgorithmResult {
    const { quota } = limit;
    const savedAt = counter[from];
    let used = counter[from + 1];
    const at = Math.max(now, savedAt);
    let start = alignDown(at, limit.window);
    let finish = start + limit.window;
    if (limit.monthly || limit.periods) [start, finish] = boundsAt(at, limit);
    const provisional = limit.provisional && limit.window >= DAY_MS;
    const onlyJoins = provisional && quota >= MAX_COUNT;
    const isGuessed = end > from + TEXT;
    let text: number[] | undefined;
    if (provisional && endsAt === 0) [text, cost] = [GUESSED, onlyJoins ? 0 : cost];
    else if (isGuessed && !provisional) text = [];
    // The anchor or the zone has changed.
    const moved = endsAt > at && endsAt !== finish && limit.window >= DAY_MS && !isGuessed;
    if (moved && provisional)
      [start, finish] = [Math.min(savedAt, startBefore(endsAt, limit)), endsAt];
    else if (moved) [start, finish] = [Math.min(start, endsAt - limit.window), endsAt];
    else if (savedAt < start) used = 0;

    let wait = 0;
    if (taken) {
      if ((cost < 0 ? taken.at : now) >= start) used = corrected(used, cost);
    } else if (used + cost > quota) {
      wait = cost > quota ? Infinity : finish - now;
    } else {
      used += cost;
    }

    if (moved && cost > 0 && wait === 0 && !provisional) {
      const [, edge] = boundsAt(finish - 1, limit);
      if (edge - finish < limit.window / 2) finish = edge;
    }

    const resetMs = used > 0 ? finish - now : 0;
    return {
      retryAfterMs: wait,
      remaining: quota - used,
      resetMs,
      refillMs: quota > 0 ? resetMs : 0,
      time: onlyJoins ? savedAt : at,
      count: used,
      text,
    };
  }
}
