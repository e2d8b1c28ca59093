import { readFileSync } from 'node:fs';
import { Reader, type CountryResponse } from 'mmdb-lib';
import { causeOf, mistake } from '../util/errors.js';
import type { CountryLookup } from './caller.js';

/** MaxMind and DB-IP have `country.iso_code`. ip-location-db and IPinfo have `country_code`. */
type CountryRecord = CountryResponse & { country_code?: string };

/** Reads a MaxMind-format file into memory. */
export function openCountryDatabase(path: unknown, place: string): CountryLookup {
  let reader: Reader<CountryRecord>;
  try {
    reader = new Reader(readFileSync(String(path).trim()));
  } catch (error) {
    const fix = `it cannot be read as a MaxMind database (${causeOf(error)}). Give the path of an unpacked .mmdb file.`;
    throw mistake(place, path, fix);
  }
  return (ip) => {
    // An IPv4 database would answer for the first 32 bits of an IPv6 address.
    const record = reader.metadata.ipVersion === 4 && ip.includes(':') ? null : reader.get(ip);
    return record?.country?.iso_code ?? record?.country_code ?? '';
  };
}
