import { DAY_MS } from '../../calendar/time-zone.js';
import { MAX_QUOTA, type Rule } from '../../model/limit.js';
import { mistake } from '../../util/errors.js';
import { orBoolean, withDefault } from '../../util/parse-object.js';
import {
  asGiven,
  isRecord,
  listOf,
  matchChoice,
  oneOf,
  parseBoolean,
  parseChoice,
  parseCount,
  parseFields,
  parseFunction,
  parseRecord,
  wholeNumber,
  type Parser,
} from '../../util/parse-values.js';
import type { CallerKey, FieldKey, RequestFunction } from '../policy-options.js';
import { durationWithin, MAX_DURATION_MS, parseDuration } from './duration.js';
import { parseRanges } from './ranges.js';

export const OUTAGE_MODES = ['local', 'split', 'allow', 'deny'] as const;
const CALLER_KINDS = ['user', 'org', 'apiKey', 'ip', 'country', 'server', 'global'] as const;
const MAX_BLOCKS = 10;
const MAX_ENTRIES = 1000;
const MAX_SYNC_INTERVAL_MS = 60_000;
const MAX_OVERSHOOT = 0.5;
const MAX_THRESHOLDS = 10;
const USUAL_KEEP_MS = 400 * DAY_MS;

export type Cost = number | RequestFunction<unknown>;

export function parseCost(value: unknown, place: string): Cost {
  return typeof value === 'function' ? (value as Cost) : parseCount(value, place, 0, MAX_QUOTA);
}

/** `user[email]`, as forms and Passport write it, is `user.email`. */
function parseCallerKey(value: unknown, place: string): CallerKey {
  if (typeof value === 'function') return value as CallerKey;
  if (!isRecord(value)) return parseChoice(value, place, CALLER_KINDS);
  const { field } = parseFields(value, place, ['field']);
  const path = typeof field === 'string' ? field.trim().replace(/\[([^[\]]+)\]/g, '.$1') : '';
  if (path.length <= 200 && /^[^.[\]]+(?:\.[^.[\]]+)*$/.test(path)) return { field: path };
  throw mistake(`${place}.field`, field, "give a name or a dotted path, such as 'user.email'.");
}

export function isField(key: CallerKey): key is FieldKey {
  return typeof key === 'object';
}

/** All callers share one counter under these keys. */
export function isShared(key: unknown): boolean {
  return key === 'server' || key === 'global';
}

export function parseBy(value: unknown, place: string): CallerKey[] {
  const keys = listOf(value, /[,;]/).map((item) => parseCallerKey(item, place));
  if (keys.length === 0)
    throw mistake(place, value, "name at least one kind of caller, such as 'ip'.");
  const always = keys.findIndex((key) => key === 'ip' || isShared(key));
  const later = always < 0 ? [] : keys.slice(always + 1);
  // A microservice has no address, so a shared key may follow 'ip'.
  if (later.every((key) => keys[always] === 'ip' && isShared(key))) return keys;
  const fix = `a list gives the first that a caller has, and every caller has '${String(keys[always])}'. Put it last.`;
  throw mistake(place, value, fix);
}

/** Normalises a tier's name, which matches in any case and with spaces around it. */
export function tierName(value: unknown): string | undefined {
  return typeof value === 'string' || typeof value === 'number'
    ? String(value).trim().toLowerCase()
    : undefined;
}

/** Parses `tiers` or `countries`. */
export function parseEntries<Value>(
  value: unknown,
  place: string,
  parseKey: Parser<string | undefined, string>,
  parseValue: Parser<Value>,
): Map<string, Value> {
  const entries = Object.entries(parseRecord(value ?? {}, place));
  if (entries.length > MAX_ENTRIES)
    throw mistake(place, value, `give at most ${MAX_ENTRIES} entries.`);
  const parsed = new Map<string, Value>();
  const keyPlace = `A key of ${place}`;
  for (const [key, given] of entries) {
    const name = parseKey(key, keyPlace) as string;
    if (parsed.has(name))
      throw mistake(keyPlace, key, 'another key differs only in case or spaces. Keep one.');
    parsed.set(name, parseValue(given, `${place}.${key}`));
  }
  return parsed;
}

/** Reads 0.8 and '80%' alike. */
function shareOf(value: unknown): number {
  const text = typeof value === 'object' ? '' : String(value).trim();
  return text.endsWith('%') ? Number(text.slice(0, -1)) / 100 : Number(text);
}

/** Gives the thresholds, lowest first. */
function parseNearLimit(value: unknown, place: string): number[] {
  if (value === false || matchChoice(value, ['false', 'off'])) return [];
  const shares = listOf(value, /[,;]|(?<=[\d%])\s+(?=[\d.])/).map(shareOf);
  if (shares.length <= MAX_THRESHOLDS && shares.every((share) => share > 0 && share <= 1))
    return [...new Set(shares)].sort((one, other) => one - other);
  const fix = `give a share of the quota, such as 0.8 or '80%', a list of up to ${MAX_THRESHOLDS}, or false.`;
  throw mistake(place, value, fix);
}

function parseKeepUsage(value: unknown, place: string): number {
  const choice = typeof value === 'boolean' ? `${value}` : matchChoice(value, ['true', 'false']);
  if (choice) return choice === 'true' ? USUAL_KEEP_MS : 0;
  return durationWithin(DAY_MS, MAX_DURATION_MS)(value, place);
}

function parseOvershoot(value: unknown, place: string): number {
  const share = shareOf(value);
  if (share > 0 && share <= MAX_OVERSHOOT) return share;
  throw mistake(place, value, "give a share of the quota up to a half, such as 0.05 or '5%'.");
}

export type Block = Pick<Rule, 'blockMs' | 'blocks'>;

/** Reads one length or several. A comma after a digit belongs to a number, as in `'1,500ms'`. */
export function parseBlock(value: unknown, place: string): Block {
  const items = listOf(value, /;|(?<!\d),/);
  if (items.length === 0 || items.length > MAX_BLOCKS)
    throw mistake(
      place,
      value,
      `give from 1 to ${MAX_BLOCKS} lengths, such as ['1m', '10m', '1h'].`,
    );
  const lengths = items.map((item, index) => {
    const at = Array.isArray(value) ? `${place}[${index}]` : place;
    const length = parseDuration(item, at);
    // '1h 30m' is one length, but '1m 10m' is a list that lacks its commas.
    const [first, second] = (item as string).match(/\d[\d.,_]*\s*[a-z]+/gi) ?? [];
    if (second && parseDuration(first, at) <= parseDuration(second, at))
      throw mistake(at, item, "put commas between the lengths, as in '1m, 10m, 1h'.");
    return length;
  });
  if (lengths.some((length, index) => length < lengths[index - 1]))
    throw mistake(place, value, 'a block can only grow, so put the shortest length first.');
  return { blockMs: lengths[0], blocks: lengths.length > 1 ? lengths : undefined };
}

export const parseMode = oneOf(['enforce', 'shadow', 'off']);

/** The options of a policy. `Policy` itself parses those that depend on others. */
export const POLICY_FIELDS = {
  limit: asGiven,
  algorithm: asGiven,
  tiers: asGiven,
  countries: asGiven,
  by: asGiven,
  cost: parseCost,
  exempt: parseRanges,
  block: parseBlock,
  mode: withDefault(parseMode, 'enforce'),
  outage: oneOf(OUTAGE_MODES),
  lease: orBoolean({ size: wholeNumber(2, MAX_QUOTA), ttl: parseDuration }),
  sync: orBoolean({
    every: withDefault(durationWithin(1, MAX_SYNC_INTERVAL_MS), '1s'),
    overshoot: withDefault(parseOvershoot, 0.05),
  }),
  nearLimit: withDefault(parseNearLimit, 0.8),
  keepUsage: withDefault(parseKeepUsage, false),
  plan: parseFunction,
  skip: parseFunction,
  count: withDefault(oneOf(['all', 'failures', 'successes']), 'all'),
  failed: parseFunction,
  resetOnSuccess: withDefault(parseBoolean, false),
  perRoute: withDefault(parseBoolean, false),
  events: withDefault(oneOf(['wait', 'drop']), 'wait'),
};
