import { mistake } from '../../util/errors.js';
import { MEAN_MONTH_MS, Periods } from '../../calendar/periods.js';
import { DAY_MS, TimeZone } from '../../calendar/time-zone.js';
import { formatDuration } from './duration.js';

const ISO =
  /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?)?$/;
const LAST_YEAR = Date.UTC(3000, 0);

function offsetMs(offset: string): number {
  const digits = offset.slice(1).replace(':', '').padEnd(4, '0');
  return (offset[0] === '-' ? -60_000 : 60_000) * (+digits.slice(0, 2) * 60 + +digits.slice(2));
}

/** Reads a Date or ISO text as a wall time in `zone`, or gives NaN. Text without an offset is local. */
export function wallTimeOf(value: unknown, zone: TimeZone): number {
  const isDate = typeof (value as Date | null)?.toISOString === 'function';
  const text = isDate ? (value as Date).toJSON() : value;
  const match = typeof text === 'string' ? ISO.exec(text.trim().toUpperCase()) : null;
  if (!match) return NaN;
  const [, day, time = '00:00', offset] = match;
  const written = Date.parse(`${day}T${time}Z`);
  // Date.parse takes 30 February for a day in March.
  if (!(written >= 0 && written < LAST_YEAR) || !new Date(written).toJSON().startsWith(day))
    return NaN;
  return offset === undefined ? written : zone.wallTimeAt(written - offsetMs(offset));
}

function parseTimeZone(value: unknown, place: string): TimeZone {
  try {
    return TimeZone.named((value as string).trim().replaceAll(' ', '_'));
  } catch {
    throw mistake(place, value, "give an IANA name, such as 'Europe/Berlin' or 'UTC'.");
  }
}

/** Gives `undefined` for a limit with neither an anchor nor a time zone. */
export function parsePeriods(
  { anchor, timeZone }: { anchor?: unknown; timeZone?: unknown },
  window: number,
  place: string,
): Periods | undefined {
  if (anchor === undefined && timeZone === undefined) return undefined;
  if (window !== MEAN_MONTH_MS && window % DAY_MS !== 0) {
    const fix =
      "an anchor or a timeZone needs 'calendar-month', 'calendar-day' or whole days, such as '7d'.";
    throw mistake(`${place}.window`, formatDuration(window), fix);
  }
  const zone = timeZone === undefined ? TimeZone.UTC : parseTimeZone(timeZone, `${place}.timeZone`);
  const wallTime = anchor === undefined ? 0 : wallTimeOf(anchor, zone);
  if (!Number.isNaN(wallTime)) return new Periods(window, wallTime, zone);
  const fix = "give a Date, or ISO text such as '2030-01-31' or '2030-01-31T09:00:00Z'.";
  throw mistake(`${place}.anchor`, anchor, fix);
}
