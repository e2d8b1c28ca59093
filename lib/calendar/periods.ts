import { memoize } from '../util/caches.js';
import { DAY_MS, TimeZone } from './time-zone.js';

export const MEAN_MONTH_MS = 2_629_746_000;
export const MEAN_YEAR_MS = 12 * MEAN_MONTH_MS;

/** The start of the period before, the start and end of one period, and the end of the next. */
export type Boundaries = readonly [number, number, number, number];

/** A cache of `Date.UTC`, which is slow, for the months from 1969 to 3000. */
const monthStarts = new Float64Array(12 * 1032);

/** Months count from January 1970. */
function startOfMonth(month: number): number {
  return (monthStarts[month + 12] ||= Date.UTC(1970, month));
}

function monthAt(time: number): number {
  const near = Math.round(time / MEAN_MONTH_MS);
  return startOfMonth(near) <= time ? near : near - 1;
}

/** The periods of a limit with an anchor or a time zone. */
export class Periods {
  private latest: Boundaries | undefined = undefined;

  /**
   * @param window Whole days, or a multiple of the mean length of a month.
   * @param anchor The wall time at which one of them starts.
   */
  constructor(
    private readonly window: number,
    readonly anchor: number,
    private readonly zone: TimeZone,
  ) {}

  static fromJSON([window, anchor, zone]: ReturnType<Periods['toJSON']>): Periods {
    return new Periods(window, anchor, TimeZone.named(zone));
  }

  toJSON(): [number, number, string] {
    return [this.window, this.anchor, this.zone.name];
  }

  /** The same periods, from another anchor. */
  from(anchor: number): Periods {
    return new Periods(this.window, anchor, this.zone);
  }

  /** The days of the same time zone. */
  get days(): Periods {
    return daysIn(this.zone);
  }

  around(at: number): Boundaries {
    const { latest } = this;
    if (latest && latest[1] <= at && at < latest[2]) return latest;
    // This estimate is off by at most one.
    let index = Math.floor((this.zone.wallTimeAt(at) - this.anchor) / this.window);
    let start = this.startOf(index);
    while (start > at) start = this.startOf(--index);
    let end = this.startOf(index + 1);
    while (end <= at) {
      start = end;
      end = this.startOf(++index + 1);
    }
    // Where a zone skips a whole day, two periods start together.
    let before = start;
    let after = end;
    for (let back = 1; before === start; back++) before = this.startOf(index - back);
    for (let on = 2; after === end; on++) after = this.startOf(index + on);
    this.latest = [before, start, end, after];
    return this.latest;
  }

  /** Counts from the anchor, so that a short month does not move the later periods. */
  private startOf(index: number): number {
    const { anchor, window, zone } = this;
    const months = window / MEAN_MONTH_MS;
    if (!Number.isInteger(months)) return zone.instantOf(anchor + index * window);
    const month = monthAt(anchor);
    const intoMonth = anchor - startOfMonth(month);
    const later = month + index * months;
    const onLastDay = startOfMonth(later + 1) - DAY_MS + (intoMonth % DAY_MS);
    return zone.instantOf(Math.min(startOfMonth(later) + intoMonth, onLastDay));
  }
}

const daysIn = memoize((zone: TimeZone) => new Periods(DAY_MS, 0, zone));

export const UTC_MONTHS = new Periods(MEAN_MONTH_MS, 0, TimeZone.UTC);
export const UTC_YEARS = new Periods(MEAN_YEAR_MS, 0, TimeZone.UTC);
