import { mistake } from '../../util/errors.js';
import { DAY_MS } from '../../calendar/time-zone.js';
import { AMBIGUOUS_POINT } from './values.js';

const MAX_DURATION_MS = 732 * DAY_MS;
const MAX_TEXT_LENGTH = 100;

/** Longest first. The first spelling of each is the one that we write. */
const UNITS: readonly (readonly [number, RegExp, string])[] = [
  [365 * DAY_MS, /^(?:y|yrs?|years?)$/, 'y'],
  [7 * DAY_MS, /^(?:w|wks?|weeks?)$/, 'w'],
  [DAY_MS, /^(?:d|days?)$/, 'd'],
  [3_600_000, /^(?:h|hrs?|hours?)$/, 'h'],
  [60_000, /^(?:m|mins?|minutes?)$/, 'm'],
  [1000, /^(?:s|secs?|seconds?)$/, 's'],
  [1, /^(?:ms|msecs?|millis|milliseconds?)$/, 'ms'],
];
const PARTS = /(\d+(?:\.\d+)?)?\s*([a-z]+)\.?\s*/gi;

function unitMs(unit: string, value: string, place: string): number {
  if (unit === 'M') {
    throw mistake(place, value, "'M' could be minutes or months. Write 'm' or 'calendar-month'.");
  }
  if (/^(?:mo|mon|months?)$/i.test(unit)) {
    throw mistake(
      place,
      value,
      "a month could be the calendar's or 30 days. Write 'calendar-month' or '30d'.",
    );
  }
  return UNITS.find(([, spelling]) => spelling.test(unit.toLowerCase()))?.[0] ?? NaN;
}

/** Milliseconds. A unit alone, as in `'100/m'`, means one of it. */
export function parseDuration(value: unknown, place: string): number {
  if (typeof value === 'number' || (typeof value === 'string' && /^\s*\d+\s*$/.test(value))) {
    const count = Number(value);
    throw mistake(
      place,
      value,
      `that could be seconds or milliseconds. Write '${count}s' or '${count}ms'.`,
    );
  }
  let total = NaN;
  if (typeof value === 'string' && value.length <= MAX_TEXT_LENGTH) {
    if (AMBIGUOUS_POINT.test(value)) {
      throw mistake(
        place,
        value,
        'the point could mark thousands or decimals. Write it without one.',
      );
    }
    total = 0;
    const text = value.trim().replace(/(?<=\d)[,_](?=\d{3}(?!\d))/g, '');
    const rest = text.replace(
      PARTS,
      (_part, amount: string | undefined, unit: string, offset: number) => {
        total += Number(amount ?? (offset === 0 ? 1 : NaN)) * unitMs(unit, value, place);
        return '';
      },
    );
    if (rest !== '' || Math.abs(total - Math.round(total)) > 1e-3) total = NaN;
  }
  if (total >= 1 && total <= MAX_DURATION_MS) return Math.round(total);
  throw mistake(
    place,
    value,
    "write a duration from 1 ms to 2 years, such as '500ms', '15m' or '1h30m'.",
  );
}

/** For the few places where a number is taken as milliseconds, because programs compute it. */
export function parseWait(value: unknown, place: string): number {
  if (typeof value !== 'number') return parseDuration(value, place);
  if (value >= 0) return value;
  throw mistake(place, value, "give milliseconds, 0 or more, or a duration such as '5s'.");
}

export function formatDuration(ms: number): string {
  const [size, , unit] =
    UNITS.find(([candidate]) => ms % candidate === 0) ?? UNITS[UNITS.length - 1];
  return `${ms / size}${unit}`;
}
