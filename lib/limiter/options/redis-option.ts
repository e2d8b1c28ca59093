import { isClient, type RedisSource } from '../../stores/redis/connection/client.js';
import { RateLimitConfigError } from '../../util/errors.js';
import { isThenable } from '../../util/maybe-promise.js';
import { isRecord, parseBoolean, parseCount } from '../../util/parse-values.js';
import { readAddress, readUrl, unquoted } from './redis-url.js';

type Fields = Record<string, unknown>;

const CHOICES =
  "a URL such as 'redis://user:password@host:6379', ioredis options, or an ioredis client";
const WHOLE_NUMBERS = { port: [1, 65_535], db: [0, 2 ** 31 - 1], family: [0, 6] } as const;
/** Options of node-redis that ioredis would ignore, and ioredis's names for them. */
const FOREIGN_FIELDS = { socket: 'host, port and tls', database: 'db', rootNodes: 'url' };

/** Unlike `mistake`, this leaves the value out, since it may hold a password. */
function invalid(place: string, fault: string): RateLimitConfigError {
  return new RateLimitConfigError(`${place} ${fault}.`);
}

/** True for what an empty or unset environment variable can turn into. */
function isBlank(value: unknown): boolean {
  if (typeof value === 'string') return unquoted(value) === '';
  return value === undefined || value === null || Number.isNaN(value);
}

function withoutBlanks(fields: Fields): Fields {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => !isBlank(value)));
}

function parseNumber(value: unknown, field: keyof typeof WHOLE_NUMBERS): number {
  const [min, max] = WHOLE_NUMBERS[field];
  const given = typeof value === 'string' ? unquoted(value) : value;
  if (typeof given === 'number' || /^[\w.-]{1,12}$/.test(String(given)))
    return parseCount(given, `redis.${field}`, min, max);
  throw invalid(`redis.${field}`, `is not a number: use a whole number from ${min} to ${max}`);
}

function parseHost(value: unknown): Fields {
  const address = typeof value === 'string' && readAddress(unquoted(value));
  if (address) return address;
  throw invalid('redis.host', 'is not a host name or an address. A URL goes in redis.url');
}

function parseTls(value: unknown): unknown {
  // ioredis has named profiles for Redis Cloud.
  if (isRecord(value) || /^RedisCloud/.test(String(value))) return value;
  const isOn = parseBoolean(typeof value === 'string' ? unquoted(value) : value, 'redis.tls');
  return isOn ? {} : undefined;
}

function parseOptions(given: Fields): RedisSource | undefined {
  const { url, ...beside } = withoutBlanks(given);
  for (const [field, ours] of Object.entries(FOREIGN_FIELDS)) {
    if (field in beside)
      throw invalid(`redis.${field}`, `is an option of node-redis, not of ioredis: use ${ours}`);
  }
  if (url !== undefined && typeof url !== 'string' && !(url instanceof URL))
    throw invalid('redis.url', 'is not text');
  if (typeof beside.password === 'function')
    throw invalid(
      'redis.password',
      'is a function: give it as credentials, and return { password }',
    );
  if ('credentials' in beside && typeof beside.credentials !== 'function')
    throw invalid(
      'redis.credentials',
      'is not a function: give one that returns { username, password }',
    );
  if ('url' in given && !(url ?? beside.host ?? beside.path ?? beside.sentinels)) return undefined;

  const inUrl = url ? withoutBlanks(readUrl(unquoted(String(url)))) : {};
  // An option beside the URL adds to it, but never turns its TLS off.
  const options = { ...inUrl, ...beside };
  if (options.host !== undefined) Object.assign(options, parseHost(options.host));
  if (options.path ?? options.sentinels) delete options.port;
  for (const field of ['port', 'db', 'family'] as const)
    if (field in options) options[field] = parseNumber(options[field], field);
  if ('tls' in options) options.tls = parseTls(options.tls) ?? parseTls(inUrl.tls ?? false);
  return options;
}

/** A blank URL gives `undefined`, which selects the in-process store. */
export function parseRedis(value: unknown): RedisSource | undefined {
  if (isClient(value)) return value;
  if (typeof value === 'string' || value instanceof URL) return parseOptions({ url: value });
  if (typeof value === 'function')
    throw invalid('redis', 'is a function. For a password that rotates, give { url, credentials }');
  if (!isRecord(value)) throw invalid('redis', `is not valid: give ${CHOICES}`);
  if (isThenable(value))
    throw invalid('redis', 'is a promise: await it first, in the useFactory of forRootAsync');
  if (['connect', 'duplicate', 'get'].some((method) => typeof value[method] === 'function')) {
    throw invalid(
      'redis',
      "is a client of a library other than ioredis, such as node-redis. Give its URL instead, as in redis: 'redis://host:6379'. The limiter opens connections of its own",
    );
  }
  return parseOptions(value);
}
