import type { AlgorithmCatalog } from '../../algorithms/algorithm-catalog.js';
import { MEAN_MONTH_MS, MEAN_YEAR_MS, UTC_YEARS } from '../../calendar/periods.js';
import { DAY_MS } from '../../calendar/time-zone.js';
import {
  MAX_QUOTA,
  MAX_RULE_WEIGHT,
  SLOT_LIFETIME_MS,
  weightOf,
  withQuota,
  type Limit,
} from '../../model/limit.js';
import { mistake } from '../../util/errors.js';
import { parseObject, required, type ParsedObject } from '../../util/parse-object.js';
import {
  asGiven,
  isRecord,
  listOf,
  matchChoice,
  parseBoolean,
  parseChoice,
  wholeNumber,
} from '../../util/parse-values.js';
import { parsePeriods } from './dates.js';
import { formatDuration, parseDuration } from './duration.js';

const DEFAULT_LOG_ENTRIES = 32;
const MAX_LOG_ENTRIES = 1024;
const MAX_LIMITS = 16;
const MAX_TEXT_LENGTH = 500;
const YEAR_MS = 365 * DAY_MS;
const CALENDAR_WINDOWS = {
  'calendar-day': DAY_MS,
  'calendar-month': MEAN_MONTH_MS,
  'calendar-year': YEAR_MS,
};
const IN_YEARS = /(?:\b|\d)(?:y|yrs?|years?)\b/i;
const RATE = /^([^/]+?)\s*(?:(?:req(?:uest)?s?|calls?|r)\s*)?(?:\/|\bper\b)\s*(.+)$/i;
/** A comma after a unit separates limits. One between digits groups thousands. */
export const BETWEEN_LIMITS = /(?<=[a-z]\s*)[,;]/i;
/** The fields that only one of the built-in algorithms has. */
const ALGORITHM_FIELDS = [
  ['burst', 'token-bucket'],
  ['slots', 'sliding-log'],
] as const;

const CONCURRENCY_FIELDS = { concurrent: required(wholeNumber(0, MAX_QUOTA)), name: parseName };
const RATE_FIELDS = {
  quota: required(wholeNumber(0, MAX_QUOTA)),
  window: required(parseWindow),
  algorithm: asGiven,
  burst: wholeNumber(1, MAX_QUOTA),
  slots: wholeNumber(1, MAX_LOG_ENTRIES),
  name: parseName,
  anchor: asGiven,
  timeZone: asGiven,
  soft: parseBoolean,
};

export interface LimitContext {
  readonly catalog: AlgorithmCatalog;
  /** The policy's `algorithm`. */
  readonly algorithm: string | undefined;
  /** The policy's name, if clients may see it. An inline policy's name would give a class away. */
  readonly publicName: string | undefined;
}

export function parseAlgorithm(
  value: unknown,
  place: string,
  catalog: AlgorithmCatalog,
): string | undefined {
  if (value === undefined) return undefined;
  const names = catalog.all.map(({ name }) => name).filter((name) => name !== 'concurrent');
  return parseChoice(value, place, names);
}

function parseName(value: unknown, place: string): string {
  if (typeof value === 'string' && value.trim() !== '' && value.length <= 64) return value.trim();
  throw mistake(place, value, 'give a name of up to 64 characters.');
}

/** `period` is the mean length of the window if it is given an anchor or a time zone. */
function parseWindow(
  value: unknown,
  place: string,
): { ms: number; period: number; calendar?: string } {
  const calendar = matchChoice(value, ['calendar-day', 'calendar-month', 'calendar-year']);
  const ms = calendar ? CALENDAR_WINDOWS[calendar] : parseDuration(value, place);
  const isYears = ms % YEAR_MS === 0 && (calendar !== undefined || IN_YEARS.test(value as string));
  return { ms, period: isYears ? (ms / YEAR_MS) * MEAN_YEAR_MS : ms, calendar };
}

function parseConcurrency(given: object, place: string, context: LimitContext): Limit {
  const { catalog, publicName } = context;
  const { concurrent, name } = parseObject(given, place, CONCURRENCY_FIELDS);
  const algorithm = catalog.named('concurrent');
  const limit = {
    id: catalog.limitId(algorithm, SLOT_LIFETIME_MS),
    name: name ?? (publicName ? `${publicName}-concurrent` : 'concurrent'),
    algorithm,
    concurrent: true,
    window: SLOT_LIFETIME_MS,
    maxEntries: DEFAULT_LOG_ENTRIES,
    monthly: false,
    periods: undefined,
    soft: false,
    provisional: false,
  };
  return withQuota(limit, concurrent, concurrent);
}

function chooseAlgorithm(
  rate: ParsedObject<unknown, typeof RATE_FIELDS>,
  place: string,
  onCalendar: boolean,
  { catalog, algorithm: ofPolicy }: LimitContext,
): string {
  const own = parseAlgorithm(rate.algorithm, `${place}.algorithm`, catalog);
  if (onCalendar && own && own !== 'fixed-window') {
    const fix = "a calendar window is always 'fixed-window'. Leave the algorithm out.";
    throw mistake(`${place}.algorithm`, own, fix);
  }
  const given = ALGORITHM_FIELDS.filter(([field]) => rate[field] !== undefined);
  // Such a field chooses its algorithm over the policy's, unless that is one of the app's own.
  const implied = ofPolicy && !catalog.isBuiltIn(ofPolicy) ? undefined : given[0]?.[1];
  const name = onCalendar ? 'fixed-window' : (own ?? implied ?? ofPolicy ?? 'sliding-log');
  for (const [field, owner] of given) {
    if (name === owner || !catalog.isBuiltIn(name)) continue;
    const fix = `'${name}' has no ${field}. Remove it, or use '${owner}'.`;
    throw mistake(`${place}.${field}`, rate[field], fix);
  }
  return name;
}

/** @param text The short form, such as `'100/m'`, if the rate was written that way. */
function parseRate(given: object, place: string, context: LimitContext, text?: string): Limit {
  const { catalog, publicName } = context;
  const placeOf = (field: string): string =>
    text === undefined ? `${place}.${field}` : `In ${place} ('${text}'), the ${field}`;
  const rate = parseObject(given, place, RATE_FIELDS, { placeOf });
  const { quota, burst = quota } = rate;
  const { ms: window, period, calendar } = rate.window;
  const usualPeriods = calendar === 'calendar-year' ? UTC_YEARS : undefined;
  const periods = parsePeriods(rate, period, place) ?? usualPeriods;
  const onCalendar = calendar !== undefined || periods !== undefined;
  const algorithm = catalog.named(chooseAlgorithm(rate, place, onCalendar, context));
  const limit = {
    id: catalog.limitId(algorithm, window),
    name: rate.name ?? `${publicName ?? `${quota}-per`}-${calendar ?? formatDuration(window)}`,
    algorithm,
    concurrent: false,
    window,
    maxEntries: rate.slots ?? DEFAULT_LOG_ENTRIES,
    monthly: calendar === 'calendar-month',
    periods,
    soft: rate.soft ?? false,
    provisional: false,
  };
  return withQuota(limit, quota, quota === 0 ? 0 : burst);
}

function parseLimit(value: unknown, place: string, context: LimitContext): Limit {
  if (isRecord(value) && 'concurrent' in value) return parseConcurrency(value, place, context);
  if (isRecord(value)) return parseRate(value, place, context);
  const rate = typeof value === 'string' ? RATE.exec(value) : null;
  if (rate) return parseRate({ quota: rate[1], window: rate[2] }, place, context, rate[0]);
  const fix = "write a limit such as '100/m', { quota: 100, window: '1m' } or { concurrent: 5 }.";
  throw mistake(place, value, fix);
}

/** The result keeps the periods of `first`. */
function stricterOf(first: Limit, second: Limit): Limit {
  const hard = first.soft ? second : first;
  if (first.soft !== second.soft) return { ...hard, periods: first.periods };
  const stricter = first.quota < second.quota ? first : second;
  const burst = Math.min(first.burst, second.burst);
  return withQuota({ ...stricter, periods: first.periods }, stricter.quota, burst);
}

/** Limits with the same algorithm and window share their usage, so only the stricter is kept. */
export function combineLimits(limits: readonly Limit[]): Limit[] {
  const byId = new Map<number, Limit>();
  for (const limit of limits) {
    const earlier = byId.get(limit.id);
    byId.set(limit.id, earlier ? stricterOf(earlier, limit) : limit);
  }
  return [...byId.values()];
}

export function parseLimits(value: unknown, place: string, context: LimitContext): Limit[] {
  const given = [value].flat();
  if (given.some((item) => typeof item === 'string' && item.length > MAX_TEXT_LENGTH))
    throw mistake(place, value, `a limit has at most ${MAX_TEXT_LENGTH} characters.`);
  const items = given.length > MAX_LIMITS ? given : listOf(given, BETWEEN_LIMITS);
  if (items.length === 0 || items.length > MAX_LIMITS)
    throw mistake(place, value, `give from 1 to ${MAX_LIMITS} limits, such as '100/m'.`);

  const placeOf = (index: number): string => (Array.isArray(value) ? `${place}[${index}]` : place);
  const parsed = items.map((item, index) => parseLimit(item, placeOf(index), context));
  const softIds = parsed.filter(({ soft }) => soft).map(({ id }) => id);
  if (parsed.some(({ id, soft }) => !soft && softIds.includes(id))) {
    const fix =
      'a soft and a hard limit cannot share a window. Put the hard one in a policy of its own.';
    throw mistake(place, value, fix);
  }
  const limits = combineLimits(parsed);
  if (weightOf(limits) <= MAX_RULE_WEIGHT) return limits;
  const fix = `keep it to ${MAX_RULE_WEIGHT}, or one check would hold Redis up. Each limit counts as at least 32.`;
  throw mistake(`The sum of the slots in ${place}`, weightOf(limits), fix);
}
