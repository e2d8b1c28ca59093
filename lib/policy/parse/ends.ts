// Parses the end of a pause or of credits, into milliseconds since the epoch.
import { mistake } from '../../util/errors.js';
import { TimeZone } from '../../calendar/time-zone.js';
import { wallTimeOf } from './dates.js';
import { MAX_DURATION_MS, parseDuration } from './duration.js';

const SECONDS = /^\s*\d+(?:\.\d+)?\s*$/;
/** All three forms of an HTTP date start with the day of the week, and are in GMT. */
const HTTP_DATE = /^\s*(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? .* \d\d:\d\d:\d\d /i;

/** Takes a Date, ISO text, or a duration from now. */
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
