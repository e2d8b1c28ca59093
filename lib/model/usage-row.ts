import { UTC_MONTHS, type Periods } from '../calendar/periods.js';
import type { Lot } from './credits.js';
import { longestIn, type Rule } from './limit.js';

/** What a caller has used in one day or one billing period, as a store keeps it. */
export interface UsageRow {
  start: number;
  end: number;
  /** Of the calendar limit, at the latest charge. `MAX_COUNT` if there was none. */
  quota: number;
  used: number;
  creditsUsed: number;
  overage: number;
}

/** All of a counter's past usage. */
export interface StoredUsage extends Record<'day' | 'period', readonly UsageRow[]> {
  readonly callerId: string;
  /** The caller's own text, if its id is a digest. */
  readonly label: string | undefined;
  /** Its credits, soonest expiry first. Some may have expired. */
  readonly lots?: readonly Lot[];
}

/** The position of the caller's own longest calendar limit, or -1. */
export function billedIn({ billed, limits }: Rule): number {
  return billed ?? longestIn(limits, true);
}

/** The periods that past usage is kept by: those of that limit, else UTC months. */
export function billingPeriodsOf(rule: Rule): Periods {
  const position = billedIn(rule);
  if (position < 0) return UTC_MONTHS;
  const { periods, monthly } = rule.limits[position];
  return periods ?? (monthly ? UTC_MONTHS : UTC_MONTHS.days);
}

/** Whether uses at two times belong to the same rows of past usage, if the rule keeps any. */
export function inSameRows(rule: Rule, one: number, other: number): boolean {
  if (!rule.keepMs) return true;
  const periods = billingPeriodsOf(rule);
  const [[, start, end], [, dayStart, dayEnd]] = [periods.around(one), periods.days.around(one)];
  return other >= Math.max(start, dayStart) && other < Math.min(end, dayEnd);
}
