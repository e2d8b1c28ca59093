import {
  isRecord,
  parseBoolean,
  parseRecord,
  requireKnownFields,
  type Parser,
} from './parse-values.js';

/** A field that is parsed even when it is left out. */
export interface AlwaysParsed<Parsed> {
  readonly parse: Parser<Parsed, never>;
  readonly fallback?: unknown;
}

type Field = Parser<unknown, never> | AlwaysParsed<unknown>;

/** A parser that only checks, such as `parseFunction`, leaves a field with its declared type. */
type Result<Parsed, Shape, Name> = unknown extends Parsed
  ? Name extends keyof Shape
    ? Exclude<Shape[Name], null | undefined>
    : unknown
  : Parsed;

export type ParsedObject<Shape, Fields> = {
  [Name in keyof Fields]: Fields[Name] extends AlwaysParsed<infer Parsed>
    ? Result<Parsed, Shape, Name>
    : Fields[Name] extends Parser<infer Parsed, never>
      ? Result<Parsed, Shape, Name> | undefined
      : never;
};

interface ObjectOptions {
  /** Names a field in messages. Default: `${place}.${field}`. */
  readonly placeOf?: (field: string) => string;
  /** Counts blank text as left out, as for an environment variable that is set to nothing. */
  readonly skipBlanks?: boolean;
}

/** A missing value goes to `parse` too, whose error says what to give. */
export function required<Parsed>(parse: Parser<Parsed, never>): AlwaysParsed<Parsed> {
  return { parse };
}

/** `fallback` is written as a user would write it, and is parsed like any other value. */
export function withDefault<Parsed>(
  parse: Parser<Parsed, never>,
  fallback: unknown,
): AlwaysParsed<Parsed> {
  return { parse, fallback };
}

/**
 * Parses each field of an object with its parser, in the order of `fields`, and rejects any other
 * field. A field that is left out or `null` gives `undefined`, unless it is required or has a default.
 */
export function parseObject<Shape, Fields extends Record<string, Field>>(
  value: Shape,
  place: string,
  fields: Fields,
  { placeOf = (field) => `${place}.${field}`, skipBlanks = false }: ObjectOptions = {},
): ParsedObject<Shape, Fields> {
  const record = parseRecord(value, place);
  requireKnownFields(record, place, Object.keys(fields));
  const parsed: Record<string, unknown> = {};
  for (const [name, field] of Object.entries(fields)) {
    const own = Object.hasOwn(record, name) ? record[name] : undefined;
    const isBlank = skipBlanks && typeof own === 'string' && own.trim() === '';
    const given = isBlank || own === null ? undefined : own;
    if (typeof field !== 'function')
      parsed[name] = field.parse((given ?? field.fallback) as never, placeOf(name));
    else if (given !== undefined) parsed[name] = field(given as never, placeOf(name));
  }
  return parsed as ParsedObject<Shape, Fields>;
}

/** For an option that is an object, `true` for the object's defaults, or `false`. */
export function orBoolean<Fields extends Record<string, Field>>(
  fields: Fields,
): Parser<ParsedObject<unknown, Fields> | undefined> {
  return (value, place) => {
    if (isRecord(value)) return parseObject<unknown, Fields>(value, place, fields);
    return parseBoolean(value, place) ? parseObject<unknown, Fields>({}, place, fields) : undefined;
  };
}
