// Reads a limit's usage histogram, for those who have a number to choose.
import { DAY_MS } from '../../calendar/time-zone.js';
import { isCalendar, type Limit } from '../../model/limit.js';
import { formatDuration } from '../../policy/parse/duration.js';
import type { UsageHistogram } from '../../telemetry/usage-histogram.js';

const ROUND_NUMBERS = [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
const MIN_CALLERS = 100;
const RARE = 1 / 1000;

/** What a lower quota would have done over the last day. */
export interface WhatIf {
  /** The decisions that the estimate rests on. */
  readonly requests: number;
  /** With those that the present quota has refused, but not those that only a block would. */
  readonly refused: number;
  /** How often a caller would have reached the quota. A caller counts once in each window. */
  readonly callers: number;
  /** The time of the first of those decisions, in milliseconds since the epoch. */
  readonly since: number;
}

/** What a caller has used in one window over the last day, and a limit to suit. */
export interface Suggestion {
  /** Such as `'1h'` or `'calendar-day'`. */
  readonly window: string;
  readonly median: number;
  readonly p99: number;
  readonly max: number;
  /** Such as `'300/h'`. About one caller in a thousand would reach it. */
  readonly limit: string | undefined;
  /** Why there is no `limit`. */
  readonly reason?: string;
}

export function windowText(limit: Limit): string {
  if (limit.monthly) return 'calendar-month';
  return isCalendar(limit) && limit.window === DAY_MS
    ? 'calendar-day'
    : formatDuration(limit.window);
}

export function rateText(limit: Limit, quota = limit.quota): string {
  return `${quota}/${windowText(limit).replace(/^1(?=\D)/, '')}`;
}

export function estimate(usage: UsageHistogram, quota: number): WhatIf {
  return {
    requests: usage.requestsAbove(-1),
    refused: usage.requestsAbove(quota),
    callers: usage.callersAt(quota),
    since: usage.since,
  };
}

function roundNumberAbove(level: number): number {
  const decade = 10 ** (String(level).length - 1);
  const candidates = [...ROUND_NUMBERS, 10].map((factor) => factor * decade);
  return candidates.find((number) => number > level && Number.isInteger(number)) as number;
}

function whyNoSuggestion(usage: UsageHistogram, limit: Limit): string | undefined {
  const callers = usage.callersAt(1);
  if (limit.window > DAY_MS)
    return 'It has seen too little: it keeps one day, which is shorter than this window.';
  if (callers < MIN_CALLERS)
    return `It has seen too little: ${callers} callers, of the ${MIN_CALLERS} that it needs.`;
  if (limit.soft || usage.callersAt(limit.quota) <= RARE * callers) return undefined;
  return `Over one caller in a thousand reaches ${rateText(limit)}, which hides how much more they want. Try a higher limit in shadow mode.`;
}

export function suggestion(usage: UsageHistogram, limit: Limit): Suggestion {
  const callers = usage.callersAt(1);
  const reason = whyNoSuggestion(usage, limit);
  const quota = roundNumberAbove(usage.levelReachedBy(Math.floor(RARE * callers) + 1));
  return {
    window: windowText(limit),
    median: usage.levelReachedBy(callers / 2),
    p99: usage.levelReachedBy(callers / 100),
    max: usage.levelReachedBy(1),
    ...(reason ? { limit: undefined, reason } : { limit: rateText(limit, quota) }),
  };
}
