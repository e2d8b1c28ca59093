// A counter's past usage in the process. Twin of lua/usage.lua, which explains the rows.
import { MAX_COUNT } from '../../algorithms/arithmetic.js';
import type { Periods } from '../../calendar/periods.js';
import { DAY_MS } from '../../calendar/time-zone.js';
import type { LimitOutcome } from '../../model/decision.js';
import type { Rule } from '../../model/limit.js';
import { billedIn, billingPeriodsOf, type UsageRow } from '../../model/usage-row.js';

interface Row extends UsageRow {
  isGuessed: boolean;
  counted: number;
}

/** `credits` and `uncounted` are the parts of the cost that the limits have not taken at `madeAt`. */
export type Use = Record<'at' | 'madeAt' | 'cost' | 'credits' | 'uncounted', number>;

function lastStartingBy(rows: readonly Row[], at: number): number {
  let index = rows.length - 1;
  while (index >= 0 && rows[index].start > at) index--;
  return index;
}

function isFinal(rows: readonly Row[], periods: Periods, at: number, now: number): boolean {
  const end = rows[lastStartingBy(rows, at)]?.end ?? 0;
  return (at < end ? end : periods.around(at)[2]) + DAY_MS <= now;
}

/** Returns the row that contains `at`, and whether it is new. Rows never overlap. */
function rowAt(rows: Row[], periods: Periods, at: number, isGuess: boolean): [Row, boolean] {
  let index = lastStartingBy(rows, at);
  const found = index >= 0 && at < rows[index].end ? rows[index] : undefined;
  if (found && (isGuess || !found.isGuessed)) return [found, false];
  const [, start, end] = periods.around(at);
  let sums = { quota: MAX_COUNT, used: 0, creditsUsed: 0, overage: 0, counted: 0 };
  if (found && found.start < start) found.end = start;
  else if (found) [sums] = rows.splice(index--, 1);
  const row = {
    ...sums,
    start: isGuess ? at : Math.max(start, rows[index]?.end ?? 0),
    end: Math.min(end, rows[index + 1]?.start ?? Infinity),
    isGuessed: isGuess,
  };
  rows.splice(index + 1, 0, row);
  return [row, true];
}

function addTo(row: Row, cost: number, credits: number, overage: number): void {
  if (row.used + cost > MAX_COUNT) return;
  row.used += cost;
  row.creditsUsed += credits;
  row.overage += overage;
}

export class UsageRows {
  readonly day: Row[] = [];
  readonly period: Row[] = [];
  expiresAt = 0;

  /** @param outcomes The limits' figures after the use, at the counter's time `now`. */
  add(rule: Rule, outcomes: readonly LimitOutcome[], now: number, use: Use): void {
    const { limits, unsure, keepMs } = rule;
    const { cost, credits } = use;
    const periods = billingPeriodsOf(rule);
    const { days } = periods;
    const isFirst = this.period.length === 0;
    const isLate =
      use.at < now &&
      (isFinal(this.day, days, use.at, now) || isFinal(this.period, periods, use.at, now));
    const at = isLate ? now : Math.min(use.at, now);
    const [day, isNewDay] = rowAt(this.day, days, at, unsure);
    const [period, isNewPeriod] = rowAt(this.period, periods, at, unsure);
    const calendar = billedIn(rule);
    const counting =
      calendar >= 0 && outcomes[calendar].resetMs > 0 ? outcomes[calendar] : undefined;
    // The period ends when the limit's does, which a change of anchor or plan can move.
    const follows = (cost > 0 && !unsure) || isNewPeriod;
    if (counting && follows && period.end > now && period === this.period.at(-1))
      period.end = now + counting.resetMs;
    if (!unsure && follows) period.quota = calendar >= 0 ? limits[calendar].quota : MAX_COUNT;
    if (cost > 0 || isNewDay) day.quota = period.quota;

    const change = cost > 0 && use.madeAt >= period.end ? 0 : cost - credits - use.uncounted;
    const catchesUp = isFirst || (change > 0 && !isNewPeriod && !unsure);
    if (counting && catchesUp && period.end === now + counting.resetMs)
      period.counted = Math.max(0, counting.used - change);
    const overBefore = isNewPeriod && !isFirst ? 0 : Math.max(0, period.counted - period.quota);
    period.counted = Math.min(MAX_COUNT, Math.max(0, period.counted + change));
    const unpaid = period.used + cost - period.creditsUsed - credits;
    const more = Math.max(0, period.counted - period.quota) - overBefore;
    const overage = Math.max(0, Math.min(period.overage + more, unpaid)) - period.overage;
    addTo(day, cost, credits, overage);
    addTo(period, cost, credits, overage);
    this.expiresAt = Math.max(this.expiresAt, day.end + keepMs, period.end + keepMs);
    if (!isNewDay) return;
    for (const rows of [this.day, this.period])
      while (rows[0].end + keepMs <= now && rows.length > 1) rows.shift();
  }

  /** A reset gives the caller a fresh quota, so what follows is no overage. */
  restartPeriod(): void {
    (this.period.at(-1) as Row).counted = 0;
  }
}
