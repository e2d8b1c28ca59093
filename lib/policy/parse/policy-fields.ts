import { mistake } from '../../util/errors.js';
import { MAX_QUOTA, type Lease, type Limit } from '../../model/limit.js';
import type { CallerKey, FieldKey } from '../policy-options.js';
import { parseCountry } from './countries.js';
import { parseDuration } from './duration.js';
import { parseLimits, type LimitContext } from './limits.js';
import {
  isRecord,
  listOf,
  matchChoice,
  optional,
  parseBoolean,
  parseChoice,
  parseCount,
  parseFields,
  parseRecord,
} from './values.js';

const CALLER_KINDS = ['user', 'org', 'apiKey', 'ip', 'country', 'server', 'global'] as const;
const MAX_ENTRIES = 1000;
const MAX_DEFAULT_LEASE_SIZE = 100_000;
const MAX_DEFAULT_LEASE_MS = 1000;

/** `user[email]`, as forms and Passport write it, is `user.email`. */
function parseFieldKey(value: Record<string, unknown>, place: string): FieldKey {
  const { field } = parseFields(value, place, ['field']);
  const path = typeof field === 'string' ? field.trim().replace(/\[([^[\]]+)\]/g, '.$1') : '';
  if (path.length <= 200 && /^[^.[\]]+(?:\.[^.[\]]+)*$/.test(path)) return { field: path };
  throw mistake(`${place}.field`, field, "give a name or a dotted path, such as 'user.email'.");
}

function parseCallerKey(value: unknown, place: string): CallerKey {
  if (typeof value === 'function') return value as CallerKey;
  return isRecord(value) ? parseFieldKey(value, place) : parseChoice(value, place, CALLER_KINDS);
}

export function isField(key: CallerKey): key is FieldKey {
  return typeof key === 'object';
}

export function parseBy(value: unknown, place: string): CallerKey[] {
  const keys = listOf(value, /[,;]/).map((item) => parseCallerKey(item, place));
  if (keys.length === 0)
    throw mistake(place, value, "name at least one kind of caller, such as 'ip'.");
  const always = keys.findIndex((key) => key === 'server' || key === 'global' || key === 'ip');
  // A microservice has no address, so something shared may follow 'ip'.
  const unreachable =
    always >= 0 &&
    keys
      .slice(always + 1)
      .some((key) => keys[always] !== 'ip' || (key !== 'server' && key !== 'global'));
  if (unreachable) {
    throw mistake(
      place,
      value,
      `a list gives the first that a caller has, and every caller has '${String(keys[always])}'. Put it last.`,
    );
  }
  return keys;
}

/** Tier names match whatever their case and the spaces around them. */
export function tierName(value: unknown): string | undefined {
  return typeof value === 'string' || typeof value === 'number'
    ? String(value).trim().toLowerCase()
    : undefined;
}

function parseEntries<Value>(
  value: unknown,
  place: string,
  parseKey: (key: string) => string,
  parseValue: (value: unknown, place: string) => Value,
): Map<string, Value> {
  const entries = Object.entries(parseRecord(value, place));
  if (entries.length > MAX_ENTRIES)
    throw mistake(place, value, `give at most ${MAX_ENTRIES} entries.`);
  const parsed = new Map<string, Value>();
  for (const [key, given] of entries) {
    const name = parseKey(key);
    if (parsed.has(name))
      throw mistake(
        `A key of ${place}`,
        key,
        'another key differs only in case or spaces. Keep one.',
      );
    parsed.set(name, parseValue(given, `${place}.${key}`));
  }
  return parsed;
}

export function parseTiers<Value>(
  value: unknown,
  place: string,
  parseLimit: (limit: unknown, place: string) => Value,
): Map<string, Value> {
  return parseEntries(value, place, (key) => tierName(key) as string, parseLimit);
}

export function parseCountries(
  value: unknown,
  place: string,
  context: LimitContext,
): Map<string, Limit[] | 'deny'> {
  return parseEntries(
    value,
    place,
    (key) => parseCountry(key, `A key of ${place}`),
    (limit, at) => matchChoice(limit, ['deny'] as const) ?? parseLimits(limit, at, context),
  );
}

/** Reads 0.8 and '80%' alike. */
export function shareOf(value: unknown): number {
  const text = typeof value === 'object' ? '' : String(value).trim();
  return text.endsWith('%') ? Number(text.slice(0, -1)) / 100 : Number(text);
}

export function parseNearLimit(value: unknown, place: string): number {
  if (value === false || matchChoice(value, ['false', 'off'])) return Infinity;
  const share = shareOf(value);
  if (share > 0 && share <= 1) return share;
  throw mistake(place, value, "give a share of the quota, such as 0.8 or '80%', or false.");
}

/** By default a block is at most 1% of the quota, and lasts at most a tenth of the window. */
export function parseLease(
  value: unknown,
  place: string,
): ((limits: readonly Limit[]) => Lease) | undefined {
  if (!isRecord(value) && !parseBoolean(value, place)) return undefined;
  const options = isRecord(value) ? parseFields(value, place, ['size', 'ttl']) : {};
  const size = optional(options.size, (given) => parseCount(given, `${place}.size`, 2, MAX_QUOTA));
  const ttlMs = optional(options.ttl, (given) => parseDuration(given, `${place}.ttl`));
  return (limits) => ({
    size:
      size ??
      Math.min(
        MAX_DEFAULT_LEASE_SIZE,
        ...limits.map(({ burst }) => Math.max(2, Math.floor(burst / 100))),
      ),
    ttlMs:
      ttlMs ??
      Math.min(MAX_DEFAULT_LEASE_MS, ...limits.map(({ window }) => Math.ceil(window / 10))),
  });
}
