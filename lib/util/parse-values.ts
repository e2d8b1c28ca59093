import { closest, distance } from 'fastest-levenshtein';
import { mistake, RateLimitConfigError } from './errors.js';
import { isThenable } from './maybe-promise.js';

const GROUPED_DIGITS = /^[1-9]\d{0,2}(?:[,_'\s]\d{3})+$/;
const SCALED_NUMBER = /^(\d+(?:\.\d+)?)\s?([kKM]|[eE]\+?\d{1,2})$/;
const SCALES: Record<string, string> = { k: 'e3', K: 'e3', M: 'e6' };

/** Checks and converts a value, or throws an error that names its `place`. */
export type Parser<Parsed, Given = unknown> = (value: Given, place: string) => Parsed;

/** `1.000` is one to some readers and a thousand to others. */
export const AMBIGUOUS_POINT = /(?<![\d.])[1-9]\d{0,2}(?:\.\d{3})+(?!\d)/;

/** Removes differences of case, spacing and separators. */
function folded(name: string): string {
  return name.toLowerCase().replace(/[\s_-]/g, '');
}

export function quoted(names: readonly string[]): string {
  return names.map((name) => `'${name}'`).join(', ');
}

/** Suggests what was meant by a name that is not among `known`. */
export function suggestion(name: string, known: readonly string[]): string {
  if (known.length === 0) return 'There are none to choose from.';
  const typed = folded(name.slice(0, 100));
  const nearest = known.find((candidate) => folded(candidate) === typed) ?? closest(typed, known);
  if (distance(typed, folded(nearest)) <= Math.max(1, nearest.length / 3))
    return `Did you mean '${nearest}'?`;
  return `Use one of ${quoted(known.slice(0, 20))}.`;
}

export function matchChoice<const Choice extends string>(
  value: unknown,
  choices: readonly Choice[],
): Choice | undefined {
  return typeof value === 'string'
    ? choices.find((choice) => folded(choice) === folded(value))
    : undefined;
}

export function parseChoice<Choice extends string>(
  value: unknown,
  place: string,
  choices: readonly Choice[],
): Choice {
  const choice = matchChoice(value, choices);
  if (choice !== undefined) return choice;
  const meant = suggestion(typeof value === 'string' ? value : '', choices);
  throw mistake(place, value, `that is not a known value. ${meant}`);
}

export function parseBoolean(value: unknown, place: string): boolean {
  const text = typeof value === 'object' ? '' : String(value).trim().toLowerCase();
  if (['true', '1', 'yes', 'on'].includes(text)) return true;
  if (['false', '0', 'no', 'off'].includes(text)) return false;
  throw mistake(place, value, 'use true or false.');
}

function numberIn(text: string, place: string): number {
  if (/^\d+$/.test(text)) return Number(text);
  if (GROUPED_DIGITS.test(text)) return Number(text.replace(/\D/g, ''));
  if (AMBIGUOUS_POINT.test(text)) {
    const fix = `the point could mark thousands or decimals. Write ${text.replaceAll('.', '')} or a whole number.`;
    throw mistake(place, text, fix);
  }
  const scaled = SCALED_NUMBER.exec(text);
  return scaled ? Number(scaled[1] + (SCALES[scaled[2]] ?? scaled[2])) : NaN;
}

export function parseCount(value: unknown, place: string, min: number, max: number): number {
  const count =
    typeof value === 'string' && value.length < 100 ? numberIn(value.trim(), place) : value;
  if (typeof count === 'number' && Number.isInteger(count) && count >= min && count <= max)
    return count + 0;
  throw mistake(place, value, `use a whole number from ${min} to ${max.toLocaleString('en')}.`);
}

export function parseFunction<Callback>(value: Callback, place: string): Callback {
  if (value === undefined || typeof value === 'function') return value;
  throw mistake(place, value, 'give a function.');
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return (
    typeof value === 'object' &&
    value !== null &&
    !Array.isArray(value) &&
    !(Symbol.iterator in value)
  );
}

export function parseRecord(value: unknown, place: string): Record<string, unknown> {
  // A promise has no fields, so it would pass for options that limit nothing.
  if (isThenable(value))
    throw new RateLimitConfigError(
      `${place} is a promise: await it first, in the useFactory of forRootAsync.`,
    );
  if (isRecord(value)) return value;
  throw mistake(place, value, 'give a plain object.');
}

export function requireKnownFields(value: object, place: string, known: readonly string[]): void {
  for (const field in value) {
    if (known.includes(field) || !Object.hasOwn(value, field)) continue;
    // The value is left out, since a misspelt option may hold a password.
    const fix = `there is no such option. ${suggestion(field, known)}`;
    throw mistake(`A field of ${place}`, field, fix);
  }
}

/** Rejects any field that is not `known`, and drops those that are `null`. */
export function parseFields<Shape extends object>(
  value: Shape,
  place: string,
  known: readonly (keyof Shape & string)[],
): Shape {
  const record = parseRecord(value, place);
  requireKnownFields(record, place, known);
  return Object.fromEntries(Object.entries(record).filter(([, given]) => given !== null)) as Shape;
}

/** Reads a list, a single item, or text with commas between the items. */
export function listOf<Item>(value: Item | readonly Item[], separator = /[\s,;]+/): Item[] {
  return ([value].flat() as Item[]).flatMap((item) =>
    typeof item === 'string'
      ? (item
          .split(separator)
          .map((part) => part.trim())
          .filter(Boolean) as Item[])
      : [item],
  );
}

/** Parses a value that may be left out. */
export function optional<Value, Parsed>(
  value: Value | undefined,
  parse: (value: Value) => Parsed,
): Parsed | undefined {
  return value === undefined ? undefined : parse(value);
}

export function oneOf<const Choice extends string>(choices: readonly Choice[]): Parser<Choice> {
  return (value, place) => parseChoice(value, place, choices);
}

export function wholeNumber(min: number, max: number): Parser<number> {
  return (value, place) => parseCount(value, place, min, max);
}

/** For a field that is checked elsewhere. */
export function asGiven(value: unknown): unknown {
  return value;
}
