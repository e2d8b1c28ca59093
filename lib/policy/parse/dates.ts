import { MEAN_MONTH_MS, Periods } from '../../calendar/periods.js';
import { DAY_MS, offsetIn, TimeZone } from '../../calendar/time-zone.js';
import { mistake } from '../../util/errors.js';
import { formatDuration, MAX_DURATION_MS, parseDuration } from './duration.js';

const ISO =
  /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(Z|[+-]\d\d(?::?\d\d)?)?)?$/;
const LAST_YEAR = Date.UTC(3000, 0);
const SECONDS = /^\s*\d+(?:\.\d+)?\s*$/;
/** All three forms of an HTTP date start with the day of the week, and are in GMT. */
const HTTP_DATE = /^\s*(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? .* \d\d:\d\d:\d\d /i;

/** Reads a Date or ISO text as a wall time in `zone`, or gives NaN. Text without an offset is local. */
function wallTimeOf(value: unknown, zone: TimeZone): number {
  const isDate = typeof (value as Date | null)?.toISOString === 'function';
  const text = isDate ? (value as Date).toJSON() : value;
  const match = typeof text === 'string' ? ISO.exec(text.trim().toUpperCase()) : null;
  if (!match) return NaN;
  const [, day, time = '00:00', offset] = match;
  const written = Date.parse(`${day}T${time}Z`);
  // Date.parse takes 30 February for a day in March.
  if (!(written >= 0 && written < LAST_YEAR) || !new Date(written).toJSON().startsWith(day))
    return NaN;
  return offset === undefined ? written : zone.wallTimeAt(written - offsetIn(offset));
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
  if (window % MEAN_MONTH_MS !== 0 && window % DAY_MS !== 0) {
    const fix =
      "an anchor or a timeZone needs a calendar window, such as 'calendar-month', or whole days, such as '7d'.";
    throw mistake(`${place}.window`, formatDuration(window), fix);
  }
  const zone = timeZone === undefined ? TimeZone.UTC : parseTimeZone(timeZone, `${place}.timeZone`);
  const wallTime = anchor === undefined ? 0 : wallTimeOf(anchor, zone);
  if (!Number.isNaN(wallTime)) return new Periods(window, wallTime, zone);
  const fix = "give a Date, or ISO text such as '2030-01-31' or '2030-01-31T09:00:00Z'.";
  throw mistake(`${place}.anchor`, anchor, fix);
}

/** Reads a Date or ISO text, which is in UTC unless it says otherwise. */
export function parseTime(value: unknown, place: string): number {
  const time = wallTimeOf(value, TimeZone.UTC);
  if (!Number.isNaN(time)) return time;
  throw mistake(place, value, "give a Date, or ISO text such as '2030-01-31'.");
}

/** Reads a Date, ISO text or a duration from now, and gives milliseconds since the epoch. */
export function parseEnd(value: unknown, place: string, now: number): number {
  const end = wallTimeOf(value, TimeZone.UTC);
  if (!Number.isNaN(end)) return end;
  const isDuration = typeof value === 'string' ? !value.includes('-') : typeof value === 'number';
  if (isDuration) return Math.floor(now) + parseDuration(value, place);
  throw mistake(place, value, "give a duration such as '30s', a Date, or ISO text.");
}

function endOfPause(value: unknown, now: number): number {
  if (typeof value === 'string' && value.length < 100) {
    if (SECONDS.test(value)) return Math.floor(now) + Math.ceil(Number(value) * 1000);
    if (HTTP_DATE.test(value)) return Date.parse(value.replace(/(?: GMT)?\s*$/i, ' GMT'));
  }
  return parseEnd(value, 'The pause', now);
}

/** Takes what `parseEnd` does, or the value of a Retry-After header. */
export function parsePause(value: unknown, now: number): number {
  const end = endOfPause(value, now);
  if (end <= now + MAX_DURATION_MS) return end;
  throw mistake('The pause', value, 'give a time that is at most 2 years away.');
}
