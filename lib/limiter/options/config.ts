import { isAsyncFunction } from 'node:util/types';
import { parseIdentify } from '../../callers/identify-config.js';
import { parseTrust } from '../../http/client-address.js';
import type { HeaderStyle } from '../../http/quota-headers.js';
import { problemDetails } from '../../http/refusal.js';
import { parseOverload } from '../../overload/overload-options.js';
import { durationWithin } from '../../policy/parse/duration.js';
import { OUTAGE_MODES } from '../../policy/parse/policy-fields.js';
import { mistake } from '../../util/errors.js';
import { orBoolean, parseObject, withDefault, type ParsedObject } from '../../util/parse-object.js';
import {
  listOf,
  matchChoice,
  oneOf,
  parseBoolean,
  parseChoice,
  parseFunction,
  parseRecord,
  wholeNumber,
} from '../../util/parse-values.js';
import type { Clock } from '../../util/time.js';
import type { MakeRefusal, RateLimitOptions } from './options.js';
import { parseRedis } from './redis-option.js';

const MAX_TIMEOUT_MS = 60_000;
/** Well under the most entries that a JavaScript Map can hold. */
const MAX_KEYS = 10_000_000;

function parsePrefix(value: unknown): string {
  const prefix = typeof value === 'string' ? value.trim().replace(/:+$/, '') : '';
  if (/^[^\s{}]{1,100}$/.test(prefix)) return prefix;
  throw mistake('prefix', value, "use 1 to 100 characters with no spaces or braces, such as 'rl'.");
}

function parseHeaders(value: unknown): HeaderStyle[] {
  if (value === false || matchChoice(value, ['false', 'off'])) return [];
  const choices = ['x-ratelimit', 'x-ratelimit-epoch', 'draft-10'] as const;
  const styles = listOf(value).map((style) =>
    typeof style === 'function' ? (style as HeaderStyle) : parseChoice(style, 'headers', choices),
  );
  if (styles.includes('x-ratelimit') && styles.includes('x-ratelimit-epoch')) {
    throw mistake(
      'headers',
      value,
      "'x-ratelimit' and 'x-ratelimit-epoch' both write X-RateLimit-Reset. Keep one.",
    );
  }
  return styles;
}

function parseRefusal(value: unknown): MakeRefusal {
  if (isAsyncFunction(value))
    throw mistake('refusal', value, 'it cannot be async. Do slow work in an exception filter.');
  if (typeof value === 'function') return value as MakeRefusal;
  if (matchChoice(value, ['problem-details'])) return problemDetails;
  throw mistake('refusal', value, "give a function, or 'problem-details'.");
}

function parseClock(clock: Clock): Clock {
  const time = parseFunction(clock, 'clock')();
  if (Number.isFinite(time) && time >= 0) return () => Math.floor(clock());
  throw mistake("The clock's time", time, 'return milliseconds since the epoch, as Date.now does.');
}

function parseNames(value: unknown): string[] {
  return listOf(value as string, /,/);
}

const FIELDS = {
  redis: parseRedis,
  prefix: withDefault(parsePrefix, 'rl'),
  trustProxy: parseTrust,
  ipv6Prefix: withDefault(wholeNumber(16, 128), 64),
  identify: withDefault(parseIdentify, {}),
  policies: withDefault(parseRecord, {}),
  global: withDefault(parseNames, []),
  edge: withDefault(parseNames, []),
  requireLimit: orBoolean({ except: parseNames }),
  overload: parseOverload,
  headers: withDefault(parseHeaders, 'x-ratelimit'),
  refusal: parseRefusal,
  timeout: withDefault(durationWithin(5, MAX_TIMEOUT_MS), '250ms'),
  outage: oneOf(OUTAGE_MODES),
  algorithms: withDefault((list: NonNullable<RateLimitOptions['algorithms']>) => [list].flat(), []),
  maxKeys: withDefault(wholeNumber(1, MAX_KEYS), 250_000),
  hashTags: withDefault(wholeNumber(1, 256), 12),
  telemetry: withDefault(parseBoolean, true),
  enabled: withDefault(parseBoolean, true),
  clock: parseClock,
};

/** The module's options, checked and with their defaults. `RateLimitTester` changes `enabled`. */
export interface Config extends Omit<
  ParsedObject<RateLimitOptions, typeof FIELDS>,
  'timeout' | 'clock'
> {
  readonly timeoutMs: number;
  readonly testClock: Clock | undefined;
}

export function parseConfig(given: RateLimitOptions, owner = 'RateLimitModule'): Config {
  const { redis, timeout, clock, ...options } = parseObject(
    given,
    `the options of ${owner}`,
    FIELDS,
    { placeOf: (field) => field, skipBlanks: true },
  );
  if (options.requireLimit && owner !== 'RateLimitModule') {
    const fix = `it needs Nest, since ${owner} cannot see your routes. Remove it, and put limiter.middleware() ahead of them all.`;
    throw mistake('requireLimit', given.requireLimit, fix);
  }
  return {
    ...options,
    redis: options.enabled ? redis : undefined,
    timeoutMs: timeout,
    testClock: clock,
  };
}
