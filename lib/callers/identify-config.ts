import { validateHeaderName } from 'node:http';
import { mistake } from '../util/errors.js';
import { parseObject, required, withDefault, type ParsedObject } from '../util/parse-object.js';
import { isRecord, parseFunction } from '../util/parse-values.js';
import type { CountryLookup, IdentifyOptions } from './caller.js';
import { openCountryDatabase } from './country-database.js';
import { idText } from './ids.js';

type ApiKeyOptions = NonNullable<IdentifyOptions['apiKey']>;

function parseHeader(value: unknown, place: string): string {
  try {
    const name = (value as string).trim().toLowerCase();
    validateHeaderName(name);
    return name;
  } catch {
    throw mistake(place, value, "give the name of an HTTP header, such as 'x-api-key'.");
  }
}

function parseIp(value: unknown, place: string): { header: string } {
  if (!isRecord(value)) throw mistake(place, value, "write { header: 'x-real-ip' }.");
  return parseObject(value, place, { header: required(parseHeader) });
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

const FIELDS = {
  user: parseFunction,
  org: parseFunction,
  ip: parseIp,
  apiKey: withDefault(parseApiKey, {}),
  tier: parseFunction,
  country: parseCountry,
  server: parseServer,
};

export type IdentifyConfig = ParsedObject<IdentifyOptions, typeof FIELDS>;

export function parseIdentify(given: IdentifyOptions, place: string): IdentifyConfig {
  return parseObject(given, place, FIELDS, { skipBlanks: true });
}
