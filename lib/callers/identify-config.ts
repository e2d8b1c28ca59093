import { validateHeaderName } from 'node:http';
import { hostname } from 'node:os';
import { parseObject, required, withDefault } from '../policy/parse/object.js';
import { isRecord, parseFunction } from '../policy/parse/values.js';
import { mistake } from '../util/errors.js';
import type { CountryLookup, IdentifyOptions } from './caller.js';
import { openCountryDatabase } from './country-database.js';
import { idText } from './ids.js';

type ApiKeyOptions = NonNullable<IdentifyOptions['apiKey']>;

/** The `identify` option, parsed. */
export interface IdentifyConfig extends Pick<IdentifyOptions, 'user' | 'org' | 'tier'> {
  readonly ipHeader?: string;
  readonly apiKeyHeader: string;
  readonly verify: ApiKeyOptions['verify'];
  readonly countryHeader?: string;
  readonly countryOf?: CountryLookup;
  readonly server: string;
}

function parseHeader(value: unknown, place: string): string {
  try {
    const name = (value as string).trim().toLowerCase();
    validateHeaderName(name);
    return name;
  } catch {
    throw mistake(place, value, "give the name of an HTTP header, such as 'x-api-key'.");
  }
}

function parseIp(value: unknown, place: string): string {
  if (!isRecord(value)) throw mistake(place, value, "write { header: 'x-real-ip' }.");
  return parseObject(value, place, { header: required(parseHeader) }).header;
}

function parseApiKey(value: ApiKeyOptions, place: string): ApiKeyOptions & { header: string } {
  return parseObject(value, place, {
    header: withDefault(parseHeader, 'x-api-key'),
    verify: (verify: unknown, at) => verify !== false && parseFunction(verify, at),
  });
}

function parseCountry(value: unknown, place: string): { header?: string; lookUp?: CountryLookup } {
  if (typeof value === 'function') return { lookUp: value as CountryLookup };
  const { header, mmdb } = parseObject(value, place, {
    header: parseHeader,
    mmdb: openCountryDatabase,
  });
  if (header || mmdb) return { header, lookUp: mmdb };
  throw mistake(place, value, 'give { header }, { mmdb } or a function.');
}

function parseServer(value: unknown, place: string): string {
  const server = idText(value);
  if (server !== undefined) return server;
  throw mistake(place, value, "give this instance's name.");
}

export function parseIdentify(given: IdentifyOptions): IdentifyConfig {
  const fields = {
    user: parseFunction,
    org: parseFunction,
    ip: parseIp,
    apiKey: withDefault(parseApiKey, {}),
    tier: parseFunction,
    country: parseCountry,
    server: withDefault(parseServer, hostname()),
  };
  const options = parseObject(given, 'identify', fields, { skipBlanks: true });
  return {
    user: options.user,
    org: options.org,
    tier: options.tier,
    ipHeader: options.ip,
    apiKeyHeader: options.apiKey.header,
    verify: options.apiKey.verify,
    countryHeader: options.country?.header,
    countryOf: options.country?.lookUp,
    server: options.server,
  };
}
