// Turns the values that name a caller into text.
import { RateLimitConfigError } from '../util/errors.js';

/** A string, a number, or an object whose `toString` gives its value, such as an ObjectId. */
export type Id = string | number | bigint | object;

/** Databases and mail servers ignore these characters when they compare names. */
const INVISIBLE = /[\p{Default_Ignorable_Code_Point}\p{Control}]/gu;

/** True for what a function gives when it has found nobody, as in `req.user && req.user.id`. */
export function isNothing(value: unknown): boolean {
  return value === undefined || value === null || value === '' || value === false;
}

function objectText(value: object): string | undefined {
  if (Buffer.isBuffer(value)) return value.toString('hex') || undefined;
  if (Array.isArray(value) || typeof value.toString !== 'function') return undefined;
  const text: unknown = value.toString();
  // '[object Object]' is the same for everyone, and the dump of a record changes with the record.
  return typeof text === 'string' && /^[^[{]/.test(text) ? text : undefined;
}

/** Gives `undefined` for a value that cannot be an id. */
export function idText(value: unknown): string | undefined {
  if (typeof value === 'string') return value === '' ? undefined : value;
  if (typeof value === 'object') return value === null ? undefined : objectText(value);
  return Number.isFinite(value) || typeof value === 'bigint' ? String(value) : undefined;
}

/** Like `idText`, but throws for a wrong value. The error leaves it out, since it may hold a secret. */
export function parseId(value: unknown, place = 'Its answer'): string | undefined {
  const id = idText(value);
  if (id !== undefined || isNothing(value)) return id;
  const fix = 'give a string, a number, or an object whose toString gives its value.';
  throw new RateLimitConfigError(`${place} is ${kindOfValue(value)}: ${fix}`);
}

function kindOfValue(value: unknown): string {
  if (Array.isArray(value)) return 'an array';
  if (typeof value === 'object') return 'an object';
  return typeof value === 'number' ? String(value) : `a ${typeof value}`;
}

/** Normalises a name that people type. Lower-casing can decompose a letter, so NFKC runs twice. */
export function typedName(text: string): string {
  return text.replace(INVISIBLE, '').normalize('NFKC').toLowerCase().normalize('NFKC').trim();
}

/** Removes `Bearer` from an API key that came in an Authorization header. */
export function bareKey(text: string | undefined): string | undefined {
  return idText(text?.trim().replace(/^bearer\s+/i, ''));
}
