import type { AlgorithmCatalog } from '../../algorithms/algorithm-catalog.js';
import { mistake } from '../../util/errors.js';
import {
  MAX_QUOTA,
  MAX_RULE_WEIGHT,
  SLOT_LIFETIME_MS,
  weightOf,
  withQuota,
  type Limit,
} from '../../model/limit.js';
import { MEAN_MONTH_MS } from '../../calendar/periods.js';
import { DAY_MS } from '../../calendar/time-zone.js';
import type { ConcurrencyOptions, RateOptions } from '../policy-options.js';
import { parsePeriods } from './dates.js';
import { formatDuration, parseDuration } from './duration.js';
import {
  isRecord,
  listOf,
  matchChoice,
  optional,
  parseBoolean,
  parseChoice,
  parseCount,
  parseFields,
} from './values.js';

const DEFAULT_ENTRIES = 32;
const MAX_ENTRIES = 1024;
const MAX_LIMITS = 16;
const MAX_TEXT_LENGTH = 500;
const CALENDAR_WINDOWS = { 'calendar-day': DAY_MS, 'calendar-month': MEAN_MONTH_MS };
const RATE = /^([^/]+?)\s*(?:(?:req(?:uest)?s?|calls?|r)\s*)?(?:\/|\bper\b)\s*(.+)$/i;
/** A comma after a unit separates limits. One between digits groups thousands. */
const BETWEEN_LIMITS = /(?<=[a-z]\s*)[,;]/i;

export interface LimitContext {
  readonly catalog: AlgorithmCatalog;
  /** The policy's `algorithm`. */
  readonly algorithm: string | undefined;
  /** The name of a policy from the module's options. That of an inline one holds a class name. */
  readonly publicName: string | undefined;
}

export function parseAlgorithmName(
  value: unknown,
  place: string,
  catalog: AlgorithmCatalog,
): string {
  const names = catalog.all.map(({ name }) => name).filter((name) => name !== 'concurrent');
  return parseChoice(value, place, names);
}

function parseName(value: unknown, place: string): string {
  if (typeof value === 'string' && value.trim() !== '' && value.length <= 64) return value.trim();
  throw mistake(place, value, 'give a name of up to 64 characters.');
}

function parseConcurrency(
  options: ConcurrencyOptions,
  place: string,
  { catalog, publicName }: LimitContext,
): Limit {
  const { concurrent, name } = parseFields(options, place, ['concurrent', 'name']);
  const quota = parseCount(concurrent, `${place}.concurrent`, 0, MAX_QUOTA);
  const algorithm = catalog.named('concurrent');
  const shape = {
    id: catalog.limitId(algorithm, SLOT_LIFETIME_MS),
    name:
      optional(name, (given) => parseName(given, `${place}.name`)) ??
      (publicName ? `${publicName}-concurrent` : 'concurrent'),
    algorithm,
    concurrent: true,
    window: SLOT_LIFETIME_MS,
    maxEntries: DEFAULT_ENTRIES,
    monthly: false,
    periods: undefined,
    soft: false,
    provisional: false,
  };
  return withQuota(shape, quota, quota);
}

function chooseAlgorithm(
  options: RateOptions,
  place: string,
  onCalendar: boolean,
  context: LimitContext,
): string {
  const own = optional(options.algorithm, (name) =>
    parseAlgorithmName(name, `${place}.algorithm`, context.catalog),
  );
  if (onCalendar && (own ?? 'fixed-window') !== 'fixed-window') {
    throw mistake(
      `${place}.algorithm`,
      own,
      "a calendar window is always 'fixed-window'. Leave the algorithm out.",
    );
  }
  // A field that only one algorithm has chooses it, whatever the policy's other limits use.
  const implied =
    options.burst !== undefined
      ? 'token-bucket'
      : options.slots !== undefined
        ? 'sliding-log'
        : undefined;
  const inherited =
    context.algorithm && implied && context.catalog.isBuiltIn(context.algorithm)
      ? undefined
      : context.algorithm;
  const name = onCalendar ? 'fixed-window' : (own ?? inherited ?? implied ?? 'sliding-log');
  for (const [field, owner] of [
    ['burst', 'token-bucket'],
    ['slots', 'sliding-log'],
  ] as const) {
    if (options[field] !== undefined && name !== owner && context.catalog.isBuiltIn(name)) {
      throw mistake(
        `${place}.${field}`,
        options[field],
        `'${name}' has no ${field}. Remove it, or use '${owner}'.`,
      );
    }
  }
  return name;
}

function parseRate(given: RateOptions, place: string, context: LimitContext, text?: string): Limit {
  const options = parseFields(given, place, [
    'quota',
    'window',
    'algorithm',
    'burst',
    'slots',
    'name',
    'anchor',
    'timeZone',
    'soft',
  ]);
  const placeOf = (field: string): string =>
    text === undefined ? `${place}.${field}` : `In ${place} ('${text}'), the ${field}`;
  const quota = parseCount(options.quota, placeOf('quota'), 0, MAX_QUOTA);
  const calendar = matchChoice(options.window, ['calendar-day', 'calendar-month'] as const);
  const window = calendar
    ? CALENDAR_WINDOWS[calendar]
    : parseDuration(options.window, placeOf('window'));
  const periods = parsePeriods(options, window, place);
  const algorithm = context.catalog.named(
    chooseAlgorithm(options, place, (calendar ?? periods) !== undefined, context),
  );
  const burst =
    optional(options.burst, (value) => parseCount(value, `${place}.burst`, 1, MAX_QUOTA)) ?? quota;
  const shape = {
    id: context.catalog.limitId(algorithm, window),
    name:
      optional(options.name, (name) => parseName(name, `${place}.name`)) ??
      `${context.publicName ?? `${quota}-per`}-${calendar ?? formatDuration(window)}`,
    algorithm,
    concurrent: false,
    window,
    maxEntries:
      optional(options.slots, (value) => parseCount(value, `${place}.slots`, 1, MAX_ENTRIES)) ??
      DEFAULT_ENTRIES,
    monthly: calendar === 'calendar-month',
    periods,
    soft: optional(options.soft, (value) => parseBoolean(value, `${place}.soft`)) ?? false,
    provisional: false,
  };
  return withQuota(shape, quota, quota === 0 ? 0 : burst);
}

function parseLimit(value: unknown, place: string, context: LimitContext): Limit {
  if (isRecord(value)) {
    return 'concurrent' in value
      ? parseConcurrency(value as unknown as ConcurrencyOptions, place, context)
      : parseRate(value as unknown as RateOptions, place, context);
  }
  const rate = typeof value === 'string' ? RATE.exec(value) : null;
  if (rate) return parseRate({ quota: rate[1], window: rate[2] }, place, context, rate[0]);
  throw mistake(
    place,
    value,
    "write a limit such as '100/m', { quota: 100, window: '1m' } or { concurrent: 5 }.",
  );
}

function stricterOf(limit: Limit, other: Limit): Limit {
  if (other.soft !== limit.soft) return other.soft ? limit : other;
  const stricter = other.quota < limit.quota ? other : limit;
  return withQuota(stricter, stricter.quota, Math.min(limit.burst, other.burst));
}

/** Limits with one algorithm and window share their usage, so the stricter stands for both, in the first one's periods. */
export function combineLimits(limits: readonly Limit[]): Limit[] {
  const byId = new Map<number, Limit>();
  for (const limit of limits) {
    const other = byId.get(limit.id) ?? limit;
    const stricter = stricterOf(limit, other);
    const { periods } = other;
    byId.set(limit.id, stricter.periods === periods ? stricter : { ...stricter, periods });
  }
  return [...byId.values()];
}

export function isCalendar({ algorithm, window, monthly, periods }: Limit): boolean {
  return (
    monthly || periods !== undefined || (algorithm.name === 'fixed-window' && window === DAY_MS)
  );
}

export function parseLimits(value: unknown, place: string, context: LimitContext): Limit[] {
  const given = [value].flat();
  if (given.some((item) => typeof item === 'string' && item.length > MAX_TEXT_LENGTH)) {
    throw mistake(place, value, `a limit has at most ${MAX_TEXT_LENGTH} characters.`);
  }
  const items = given.length > MAX_LIMITS ? given : listOf(given, BETWEEN_LIMITS);
  if (items.length === 0 || items.length > MAX_LIMITS) {
    throw mistake(place, value, `give from 1 to ${MAX_LIMITS} limits, such as '100/m'.`);
  }
  const placeOf = (index: number): string => (Array.isArray(value) ? `${place}[${index}]` : place);
  const parsed = items.map((item, index) => parseLimit(item, placeOf(index), context));
  if (parsed.some(({ id, soft }) => soft && parsed.some((other) => other.id === id && !other.soft)))
    throw mistake(
      place,
      value,
      'a soft and a hard limit cannot share a window. Put the hard one in a policy of its own.',
    );
  const limits = combineLimits(parsed);
  if (weightOf(limits) <= MAX_RULE_WEIGHT) return limits;
  throw mistake(
    `The sum of the slots in ${place}`,
    weightOf(limits),
    `keep it to ${MAX_RULE_WEIGHT}, or one check would hold Redis up. Each limit counts as at least 32.`,
  );
}
