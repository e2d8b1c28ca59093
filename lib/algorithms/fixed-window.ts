import type { LimitFigures, StoreAlgorithm } from '../model/algorithm.js';
import { DAY_MS } from '../calendar/time-zone.js';
import { LUA } from '../generated/lua.js';
import { alignDown, corrected, MAX_COUNT } from './arithmetic.js';

/** The `data` of a period that a provisional limit began. The caller's real limit may move its end. */
const GUESSED = [1];

function monthBounds(at: number): [number, number] {
  const date = new Date(at);
  const [year, month] = [date.getUTCFullYear(), date.getUTCMonth()];
  return [Date.UTC(year, month), Date.UTC(year, month + 1)];
}

/** The start and the end of the window that contains `at`. */
export function boundsAt(at: number, { periods, window, monthly }: LimitFigures): [number, number] {
  if (periods) {
    const [, start, end] = periods.around(at);
    return [start, end];
  }
  return monthly ? monthBounds(at) : [alignDown(at, window), alignDown(at, window) + window];
}

/** Estimates the start of the period that ends at `endsAt`, without the caller's billing dates. */
function startBefore(endsAt: number, { monthly, window }: LimitFigures): number {
  if (!monthly) return endsAt - window;
  const [first] = monthBounds(endsAt);
  return Math.min(endsAt - first + monthBounds(first - 1)[0], first - DAY_MS);
}

/**
 * Windows aligned to the epoch, to the months of the UTC calendar, or to a limit's own periods.
 * The state is the time of the last change and the count of its window.
 */
export const fixedWindow: StoreAlgorithm = {
  name: 'fixed-window',
  lua: LUA['fixed-window'],

  decide(state, now, limit, cost, taken) {
    const { quota, window } = limit;
    const { time: savedAt, expiresAt } = state;
    let { count: used, data } = state;
    const at = Math.max(now, savedAt);
    let start = alignDown(at, window);
    let end = start + window;
    if (limit.monthly || limit.periods) [start, end] = boundsAt(at, limit);

    const provisional = limit.provisional && window >= DAY_MS;
    // A count-only limit never starts a billing period.
    const isCountOnly = provisional && quota >= MAX_COUNT;
    if (isCountOnly && expiresAt === 0) cost = 0;
    const isGuessed = data.length > 0;
    if (provisional && expiresAt === 0) data = GUESSED;
    else if (isGuessed && !provisional) data = [];

    // After a change of anchor or time zone, the current period keeps its usage and its end.
    const moved = expiresAt > at && expiresAt !== end && window >= DAY_MS && !isGuessed;
    if (moved) {
      start = provisional
        ? Math.min(savedAt, startBefore(expiresAt, limit))
        : Math.min(start, expiresAt - window);
      end = expiresAt;
    } else if (savedAt < start) {
      used = 0;
    }

    // Extend the period over a short gap before the next one, or that gap would get a whole quota.
    if (moved && cost > 0 && !provisional) {
      const [, nextStart] = boundsAt(end - 1, limit);
      if (nextStart - end < window / 2) end = nextStart;
    }

    let retryAfterMs = 0;
    if (taken) {
      if ((cost < 0 ? taken.at : now) >= start) used = corrected(used, cost);
    } else if (used + cost > quota) {
      retryAfterMs = cost > quota ? Infinity : end - now;
    } else {
      used += cost;
    }

    const resetMs = used > 0 ? end - now : 0;
    const refillMs = quota > 0 ? resetMs : 0;
    const time = isCountOnly ? savedAt : at;
    return { retryAfterMs, remaining: quota - used, resetMs, refillMs, time, count: used, data };
  },
};
