// Reads `by: { field }`. A request gets 400 if the app might read another value from it than we do.
import { parse, type ParsedUrlQuery } from 'node:querystring';
import { UnclearCaller } from '../callers/caller.js';
import { typedName } from '../callers/ids.js';
import type { Stage } from '../policy/binding.js';
import type { Warn } from '../util/log.js';
import { attempt } from '../util/maybe-promise.js';
import { isRecord } from '../util/parse-values.js';
import { hasBody, type Exchange } from './exchange.js';

const MAX_LENGTH = 1024;
export const IS_JSON = /^application\/json\s*(?:;|$)/i;
const HOLDS_FIELDS = /json|form-urlencoded|multipart/i;

/** Follows a path. Passport stops at a value that is no object, so that is returned as an invalid list. */
function nested(source: Record<string, unknown>, path: readonly string[]): unknown {
  let value: unknown = source;
  for (const step of path) {
    if (value === undefined || value === null) return undefined;
    if (!isRecord(value)) return [value];
    value = value[step];
  }
  return value;
}

/** `@fastify/multipart` wraps each value. A client's JSON cannot fake the wrapper, which is circular. */
function unwrapped(value: unknown, source: object): unknown {
  return isRecord(value) && value.type === 'field' && value.fields === source ? value.value : value;
}

/** A parser may have built the nested objects of a form, or have left its keys flat. */
function valuesIn(source: unknown, field: string): unknown[] {
  if (!isRecord(source)) return [];
  const path = field.split('.');
  const flat = path.length === 1 ? [] : [field, field.replace(/\.([^.]+)/g, '[$1]')];
  return [nested(source, path), ...flat.map((key) => source[key])].map((value) =>
    unwrapped(value, source),
  );
}

function nameIn(value: unknown, field: string): string {
  if (value === undefined || value === null) return '';
  if (typeof value !== 'string' && typeof value !== 'bigint' && !Number.isFinite(value))
    throw new UnclearCaller(`The field '${field}' must be one string or number.`);
  const text = String(value).trim();
  if (text.length <= MAX_LENGTH) return typedName(text);
  throw new UnclearCaller(`The field '${field}' is longer than ${MAX_LENGTH} characters.`);
}

/** Returns the one value that these bodies, queries or arguments hold under `field`, if any. */
function fieldIn(sources: readonly unknown[], field: string): string | undefined {
  const names = new Set(
    sources.flatMap((source) => valuesIn(source, field)).map((value) => nameIn(value, field)),
  );
  names.delete('');
  if (names.size > 1) throw new UnclearCaller(`The field '${field}' has two different values.`);
  return [...names][0];
}

export function queryOf(url: string): ParsedUrlQuery {
  return parse(/\?([^#]*)/.exec(url)?.[1] ?? '', '&', '=', { maxKeys: 0 });
}

/** Under a Lambda adapter, Express 5 leaves a JSON body as bytes for the app to parse. */
function bodyOf({ request, raw }: Exchange): unknown {
  const { body } = (request ?? {}) as { body?: unknown };
  if (!Buffer.isBuffer(body) || !IS_JSON.test(raw?.headers['content-type'] ?? '')) return body;
  return attempt(
    () => JSON.parse(body.toString()),
    () => body,
  );
}

/** Whether a request has a body with fields that nothing has parsed. */
export function hasUnparsedBody(exchange: Exchange): boolean {
  const { raw } = exchange;
  if (!raw || !hasBody(raw) || !HOLDS_FIELDS.test(raw.headers['content-type'] ?? '')) return false;
  const body = bodyOf(exchange);
  // Express 4 gives every request an empty object.
  return !isRecord(body) || (Object.keys(body).length === 0 && !raw.readableEnded);
}

/** Reads a field from a call's `input`, or else its body, and from its query. */
export function readField(
  { exchange, input, stage }: { exchange: Exchange; input: unknown; stage: Stage },
  field: string,
  countsFailures: boolean,
  warn: Warn,
): string | undefined {
  const sent = input ?? bodyOf(exchange);
  let { query } = (exchange.request ?? {}) as { query?: unknown };
  // Node and Connect do not parse the query.
  if (query === undefined && exchange.endsWithResponse) query = queryOf(exchange.raw?.url ?? '');
  const name = fieldIn([sent, query], field);
  // Where failures are counted, a name in the query may be a decoy for one in the body.
  if (name !== undefined && !countsFailures) return name;

  const isUnparsed = stage === 'handler' && hasUnparsedBody(exchange);
  if (isUnparsed) {
    const topic = `A body was not parsed before its handler, so '${field}' could not be read`;
    const fix = 'If the route takes such bodies, parse them in middleware or an interceptor.';
    warn(`${topic} and it got 400. ${fix}`, topic);
  }
  // In a list or a text, the app may find a name that we cannot.
  if (isUnparsed || Array.isArray(sent) || (typeof sent === 'string' && sent !== ''))
    throw new UnclearCaller(`The field '${field}' cannot be read from a body of this kind.`);
  if (name === undefined && countsFailures && isRecord(sent) && Object.keys(sent).length > 0) {
    const warning = `A request has fields, but not '${field}', so its failures are not counted by name. Check by.field against what your clients send.`;
    warn(warning, warning);
  }
  return name;
}
