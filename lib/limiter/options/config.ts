import { isAsyncFunction } from 'node:util/types';
import type { CallerConfig } from '../../callers/callers.js';
import { parseIdentify } from '../../callers/identify-config.js';
import { parseTrust, type Trust } from '../../http/client-address.js';
import type { HeaderStyle } from '../../http/quota-headers.js';
import { problemDetails } from '../../http/refusal-body.js';
import { parseOverload, type OverloadConfig } from '../../overload/overload-options.js';
import { parseDuration } from '../../policy/parse/duration.js';
import {
  listOf,
  matchChoice,
  optional,
  parseBoolean,
  parseChoice,
  parseCount,
  parseFields,
  parseFunction,
  parseRecord,
  withoutBlanks,
} from '../../policy/parse/values.js';
import { OUTAGE_MODES } from '../../policy/policy.js';
import type { BackendConfig } from '../../stores/backend.js';
import type { Clock } from '../../util/clock.js';
import { mistake } from '../../util/errors.js';
import type { MakeRefusal, RateLimitOptions } from './options.js';
import { parseRedis } from './redis-option.js';

const FIELDS = [
  'redis',
  'prefix',
  'trustProxy',
  'ipv6Prefix',
  'identify',
  'policies',
  'global',
  'edge',
  'overload',
  'headers',
  'refusal',
  'timeout',
  'outage',
  'algorithms',
  'maxKeys',
  'hashTags',
  'telemetry',
  'enabled',
  'clock',
] as const;
const MAX_TIMEOUT_MS = 60_000;
/** Well under the most entries that a JavaScript Map can hold. */
const MAX_KEYS = 10_000_000;

/** The module's options, checked and with their defaults. */
export interface Config extends BackendConfig, CallerConfig {
  /** `RateLimitTester` changes this at run time. */
  enabled: boolean;
  readonly telemetry: boolean;
  readonly outage: RateLimitOptions['outage'];
  readonly policies: NonNullable<RateLimitOptions['policies']>;
  readonly trust: Trust | undefined;
  readonly global: readonly string[];
  readonly edge: readonly string[];
  readonly overload: OverloadConfig | undefined;
  readonly headers: readonly HeaderStyle[];
  readonly refusal: MakeRefusal | undefined;
  readonly algorithms: NonNullable<RateLimitOptions['algorithms']>;
}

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

function parseTimeout(value: unknown): number {
  const timeoutMs = parseDuration(value, 'timeout');
  if (timeoutMs >= 5 && timeoutMs <= MAX_TIMEOUT_MS) return timeoutMs;
  throw mistake('timeout', value, "use from '5ms' to '1m'.");
}

function wholeMilliseconds(clock: Clock): Clock {
  const time = parseFunction(clock, 'clock')();
  if (Number.isFinite(time) && time >= 0) return () => Math.floor(clock());
  throw mistake("The clock's time", time, 'return milliseconds since the epoch, as Date.now does.');
}

export function parseConfig(given: RateLimitOptions, owner = 'RateLimitModule'): Config {
  const options = withoutBlanks(parseFields(given, `the options of ${owner}`, FIELDS));
  const enabled = parseBoolean(options.enabled ?? true, 'enabled');
  const redis = optional(options.redis, parseRedis);
  return {
    enabled,
    redis: enabled ? redis : undefined,
    prefix: parsePrefix(options.prefix ?? 'rl'),
    trust: optional(options.trustProxy, (value) => parseTrust(value, 'trustProxy')),
    ipv6Prefix: parseCount(options.ipv6Prefix ?? 64, 'ipv6Prefix', 16, 128),
    identify: parseIdentify(options.identify ?? {}),
    policies: parseRecord(options.policies ?? {}, 'policies') as Config['policies'],
    global: listOf(options.global ?? [], /,/),
    edge: listOf(options.edge ?? [], /,/),
    overload: parseOverload(options.overload ?? false),
    headers: parseHeaders(options.headers ?? 'x-ratelimit'),
    refusal: optional(options.refusal, parseRefusal),
    timeoutMs: parseTimeout(options.timeout ?? '250ms'),
    outage: optional(options.outage, (value) => parseChoice(value, 'outage', OUTAGE_MODES)),
    algorithms: [options.algorithms ?? []].flat(),
    maxKeys: parseCount(options.maxKeys ?? 250_000, 'maxKeys', 1, MAX_KEYS),
    hashTags: parseCount(options.hashTags ?? 12, 'hashTags', 1, 256),
    telemetry: parseBoolean(options.telemetry ?? true, 'telemetry'),
    testClock: optional(options.clock, wholeMilliseconds),
  };
}
