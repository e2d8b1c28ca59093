import { readFileSync } from 'node:fs';
import { validateHeaderName } from 'node:http';
import { Reader, type CountryResponse } from 'mmdb-lib';
import { causeOf, mistake } from '../util/errors.js';
import { parseObject, required, withDefault, type ParsedObject } from '../util/parse-object.js';
import { isRecord, parseFunction } from '../util/parse-values.js';
import type { CountryLookup, IdentifyOptions } from './caller.js';
import { idText } from './ids.js';

type ApiKeyOptions = NonNullable<IdentifyOptions['apiKey']>;
/** MaxMind and DB-IP have `country.iso_code`. ip-location-db and IPinfo have `country_code`. */
type CountryRecord = CountryResponse & { country_code?: string };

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

/** Reads a MaxMind-format file into memory. */
function parseMmdb(path: unknown, place: string): CountryLookup {
  try {
    const reader = new Reader<CountryRecord>(readFileSync(String(path).trim()));
    return (ip) => {
      // An IPv4 database would answer for the first 32 bits of an IPv6 address.
      const record = reader.metadata.ipVersion === 4 && ip.includes(':') ? null : reader.get(ip);
      return record?.country?.iso_code ?? record?.country_code ?? '';
    };
  } catch (error) {
    const fix = `it cannot be read as a MaxMind database (${causeOf(error)}). Give the path of an unpacked .mmdb file.`;
    throw mistake(place, path, fix);
  }
}

function parseCountry(value: unknown, place: string): { header?: string; lookUp?: CountryLookup } {
  if (typeof value === 'function') return { lookUp: value as CountryLookup };
  const { header, mmdb } = parseObject(value, place, { header: parseHeader, mmdb: parseMmdb });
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
