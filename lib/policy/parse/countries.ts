import { mistake } from '../../util/errors.js';

/** Cloudflare's code for Tor exits. */
const TOR = 'T1';
const UNKNOWN = new Set(['XX', 'ZZ']);

/** The upper-case code, or `undefined` for anything that names no country. */
export function countryCode(value: unknown): string | undefined {
  if (typeof value !== 'string' || value.length > 10) return undefined;
  const code = value.trim().toUpperCase();
  return (/^[A-Z]{2}$/.test(code) && !UNKNOWN.has(code)) || code === TOR ? code : undefined;
}

export function parseCountry(value: string, place: string): string {
  const code = countryCode(value);
  if (code === TOR) return code;
  const names = new Intl.DisplayNames('en', { type: 'region', fallback: 'none' });
  if (code === undefined || !names.of(code))
    throw mistake(place, value, "use a two-letter ISO 3166 code, such as 'DE'.");
  const current = new Intl.Locale(`und-${code}`).region;
  if (current !== code) throw mistake(place, value, `the ISO 3166 code is '${current}'.`);
  return code;
}
