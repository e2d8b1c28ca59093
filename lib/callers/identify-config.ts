import { validateHeaderName } from 'node:http';
import { hostname } from 'node:os';
import { mistake } from '../util/errors.js';
import {
  isRecord,
  optional,
  parseFields,
  parseFunction,
  withoutBlanks,
} from '../policy/parse/values.js';
import type { Requirement } from '../policy/policy-entry.js';
import type { CountryLookup, IdentifyOptions } from './caller.js';
import { openCountryDatabase } from './country-database.js';
import { idText } from './ids.js';

/** The `identify` option, checked. */
export interface IdentifyConfig extends Pick<IdentifyOptions, 'user' | 'org' | 'tier'> {
  readonly ipHeader?: string;
  readonly apiKeyHeader: string;
  readonly verify: NonNullable<IdentifyOptions['apiKey']>['verify'];
  readonly countryHeader?: string;
  readonly countryOf?: CountryLookup;
  readonly server: string;
}

function parseHeaderName(value: unknown, place: string): string {
  try {
    const name = (value as string).trim().toLowerCase();
    validateHeaderName(name);
    return name;
  } catch {
    throw mistake(place, value, "give the name of an HTTP header, such as 'x-api-key'.");
  }
}

function parseIpSource(value: NonNullable<IdentifyOptions['ip']>): string {
  if (!isRecord(value)) throw mistake('identify.ip', value, "write { header: 'x-real-ip' }.");
  const { header } = parseFields(value, 'identify.ip', ['header']);
  return parseHeaderName(header, 'identify.ip.header');
}

function parseCountrySource(
  value: NonNullable<IdentifyOptions['country']>,
): Pick<IdentifyConfig, 'countryHeader' | 'countryOf'> {
  const place = 'identify.country';
  if (typeof value === 'function') return { countryOf: value };
  const { header, mmdb } = parseFields(value as { header?: string; mmdb?: string }, place, [
    'header',
    'mmdb',
  ]);
  if (header === undefined && mmdb === undefined)
    throw mistake(place, value, 'give { header }, { mmdb } or a function.');
  return {
    countryHeader: optional(header, (name) => parseHeaderName(name, `${place}.header`)),
    countryOf: optional(mmdb, (path) => openCountryDatabase(String(path).trim(), `${place}.mmdb`)),
  };
}

export function parseIdentify(given: IdentifyOptions): IdentifyConfig {
  const options = withoutBlanks(
    parseFields(given, 'identify', ['user', 'org', 'ip', 'apiKey', 'tier', 'country', 'server']),
  );
  const { header = 'x-api-key', verify } = parseFields(options.apiKey ?? {}, 'identify.apiKey', [
    'header',
    'verify',
  ]);
  const server = idText(options.server ?? hostname());
  if (server === undefined)
    throw mistake('identify.server', options.server, "give this instance's name.");
  return {
    user: parseFunction(options.user, 'identify.user'),
    org: parseFunction(options.org, 'identify.org'),
    ipHeader: optional(options.ip, parseIpSource),
    tier: parseFunction(options.tier, 'identify.tier'),
    apiKeyHeader: parseHeaderName(header, 'identify.apiKey.header'),
    verify: verify === false ? false : parseFunction(verify, 'identify.apiKey.verify'),
    ...optional(options.country, parseCountrySource),
    server,
  };
}

/** Without a check on keys, each made-up one would get a quota of its own. */
export function requireVerifiedKeys({ verify }: IdentifyConfig, place: string): Requirement {
  return ({ by }) => {
    if (verify !== undefined || !by.includes('apiKey')) return;
    throw mistake(
      `${place}.by`,
      'apiKey',
      'each made-up key would get a quota of its own. Add one of these to the module options:\n' +
        '  identify: { apiKey: { verify: (key) => accounts.byKey(key) } }  // look each key up\n' +
        '  identify: { apiKey: { verify: false } }  // unknown keys are rejected before the limiter runs',
    );
  };
}
