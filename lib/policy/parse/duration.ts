import { DAY_MS } from '../../calendar/time-zone.js';
import { mistake } from '../../util/errors.js';
import { AMBIGUOUS_POINT, type Parser } from '../../util/parse-values.js';

export const MAX_DURATION_MS = 732 * DAY_MS;
const MAX_TEXT_LENGTH = 100;

/** Each unit's length, its spellings, and the spelling that we write. The longest comes first. */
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

function unitMs(unit: string, text: string, place: string): number {
  if (unit === 'M')
    throw mistake(place, text, "'M' could be minutes or months. Write 'm' or 'calendar-month'.");
  if (/^(?:mo|mon|months?)$/i.test(unit)) {
    const fix = "a month could be the calendar's or 30 days. Write 'calendar-month' or '30d'.";
    throw mistake(place, text, fix);
  }
  return UNITS.find(([, spelling]) => spelling.test(unit.toLowerCase()))?.[0] ?? NaN;
}

/** Adds up parts such as `1h 30m`. Gives NaN for other text. */
function sumOfParts(text: string, place: string): number {
  if (AMBIGUOUS_POINT.test(text))
    throw mistake(place, text, 'the point could mark thousands or decimals. Write it without one.');
  const ungrouped = text.trim().replace(/(?<=\d)[,_](?=\d{3}(?!\d))/g, '');
  let total = 0;
  for (const { 1: amount, 2: unit, index } of ungrouped.matchAll(PARTS))
    total += Number(amount ?? (index === 0 ? 1 : NaN)) * unitMs(unit, text, place);
  return ungrouped.replace(PARTS, '') === '' ? total : NaN;
}

/** Gives milliseconds. A unit alone, as in `'100/m'`, means one of it. */
export function parseDuration(value: unknown, place: string): number {
  const lacksUnit =
    typeof value === 'number' || (typeof value === 'string' && /^\s*\d+\s*$/.test(value));
  if (lacksUnit && Number(value) > 0 && Number(value) <= MAX_DURATION_MS) {
    const fix = `that could be seconds or milliseconds. Write '${Number(value)}s' or '${Number(value)}ms'.`;
    throw mistake(place, value, fix);
  }
  const isText = typeof value === 'string' && value.length <= MAX_TEXT_LENGTH;
  const ms = isText ? sumOfParts(value, place) : NaN;
  const isWhole = Math.abs(ms - Math.round(ms)) <= 1e-3;
  if (isWhole && ms >= 1 && ms <= MAX_DURATION_MS) return Math.round(ms);
  const fix = "write a duration from 1 ms to 2 years, such as '500ms', '15m' or '1h30m'.";
  throw mistake(place, value, fix);
}

export function durationWithin(minMs: number, maxMs: number): Parser<number> {
  return (value, place) => {
    const ms = parseDuration(value, place);
    if (ms >= minMs && ms <= maxMs) return ms;
    const fix = `use from '${formatDuration(minMs)}' to '${formatDuration(maxMs)}'.`;
    throw mistake(place, value, fix);
  };
}

/** Like `parseDuration`, but takes a number as milliseconds, since programs compute waits. */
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
