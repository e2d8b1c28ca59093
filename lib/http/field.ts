// Reads `by: { field }`. Whatever the app could take for another name than we do is refused.
import type { IncomingMessage } from 'node:http';
import type { Http2ServerRequest } from 'node:http2';
import { parse, type ParsedUrlQuery } from 'node:querystring';
import { UnclearCaller } from '../callers/caller.js';
import { typedName } from '../callers/ids.js';
import { attempt } from '../util/maybe-promise.js';
import { isRecord } from '../policy/parse/values.js';

const MAX_LENGTH = 1024;
const IS_JSON = /^application\/json\s*(?:;|$)/i;
const HOLDS_FIELDS = /json|form-urlencoded|multipart/i;

function isAbsent(value: unknown): value is undefined | null {
  return value === undefined || value === null;
}

/** Stops at the first step that is no object, as Passport does, and gives that as an array. */
function nested(source: Record<string, unknown>, path: readonly string[]): unknown {
  let value: unknown = source;
  for (const step of path) {
    if (isAbsent(value)) return undefined;
    if (!isRecord(value)) return [value];
    value = value[step];
  }
  return value;
}

/** `@fastify/multipart` wraps each value, and a client's JSON cannot hold itself as this does. */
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
  if (isAbsent(value)) return '';
  if (typeof value !== 'string' && typeof value !== 'bigint' && !Number.isFinite(value))
    throw new UnclearCaller(`The field '${field}' must be one string or number.`);
  const text = String(value).trim();
  if (text.length <= MAX_LENGTH) return typedName(text);
  throw new UnclearCaller(`The field '${field}' is longer than ${MAX_LENGTH} characters.`);
}

/** The one name that these bodies, queries or arguments hold under `field`, if they hold any. */
export function fieldIn(sources: readonly unknown[], field: string): string | undefined {
  const names = new Set(
    sources.flatMap((source) => valuesIn(source, field)).map((value) => nameIn(value, field)),
  );
  names.delete('');
  if (names.size > 1) throw new UnclearCaller(`The field '${field}' has two different values.`);
  return [...names][0];
}

/** A list or a text, in which the app may find a name and we cannot. */
export function hidesFields(body: unknown): boolean {
  return Array.isArray(body) || (typeof body === 'string' && body !== '');
}

export function hasBody(request: IncomingMessage): boolean {
  const { headers } = request;
  return (
    Number(headers['content-length']) > 0 ||
    headers['transfer-encoding'] !== undefined ||
    (request as unknown as Partial<Http2ServerRequest>).stream?.endAfterHeaders === false
  );
}

/** Whether a request has a body with fields that nothing has parsed. */
export function isUnparsed(request: IncomingMessage, body: unknown): boolean {
  if (!hasBody(request) || !HOLDS_FIELDS.test(request.headers['content-type'] ?? '')) return false;
  // Express 4 gives every request an empty object.
  return !isRecord(body) || (Object.keys(body).length === 0 && !request.readableEnded);
}

export function queryOf(url: string): ParsedUrlQuery {
  return parse(/\?([^#]*)/.exec(url)?.[1] ?? '', '&', '=', { maxKeys: 0 });
}

/** Under a Lambda adapter, Express 5 leaves a JSON body as bytes for the app to parse. */
export function readableBody(request: IncomingMessage | undefined, body: unknown): unknown {
  if (!Buffer.isBuffer(body) || !IS_JSON.test(request?.headers['content-type'] ?? '')) return body;
  return attempt(
    () => JSON.parse(body.toString()),
    () => body,
  );
}
