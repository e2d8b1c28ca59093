import {
  BadRequestException,
  ForbiddenException,
  PayloadTooLargeException,
  UnsupportedMediaTypeException,
} from '@nestjs/common';
import type { IncomingHttpHeaders } from 'node:http';
import { Readable } from 'node:stream';
import type { Caller } from '../../callers/caller.js';
import { CALLER_FIELDS } from '../../callers/given-caller.js';
import { IS_JSON } from '../../http/field.js';
import { RateLimitConfigError } from '../../util/errors.js';
import { isRecord, parseFields, parseRecord } from '../../util/parse-values.js';

const MAX_BODY_LENGTH = 65_536;
/** The deepest valid body is like `{ changes: { tiers: { pro: [{ quota }] } } }`. */
const MAX_DEPTH = 6;
const MAX_CALLER_LENGTH = 4096;

export type Fields = Record<string, unknown>;

/** What Express's and Fastify's requests have in common. */
export interface PlatformRequest {
  readonly method: string;
  readonly headers: IncomingHttpHeaders;
  readonly params?: Fields;
  readonly query?: Fields;
  readonly body?: unknown;
}

/**
 * Stops cross-site requests by the headers that only a browser can write. A CSRF token or a custom
 * header would not do: where CORS allows every site, another site could read or send those.
 */
export function requireSameOrigin({ headers }: PlatformRequest): void {
  const { origin, 'sec-fetch-site': site, host = headers[':authority'] } = headers;
  // Over plain HTTP a browser sends only Origin. Other clients send neither.
  const same = site
    ? site === 'same-origin' || site === 'none'
    : origin === undefined || origin === `http://${host}` || origin === `https://${host}`;
  if (same) return;
  throw new ForbiddenException(
    `This request comes from another site: its Origin is ${origin} and its Host is ${host}. ` +
      'If it does not, have your proxy pass Host on with its port ($http_host in nginx).',
  );
}

function requireShort(length: number): void {
  if (length > MAX_BODY_LENGTH)
    throw new PayloadTooLargeException(`The body is over ${MAX_BODY_LENGTH} characters.`);
}

function requireShallow(value: unknown, depth: number): void {
  if (typeof value !== 'object' || value === null) return;
  if (depth === 0) throw new BadRequestException(`The body nests over ${MAX_DEPTH} levels deep.`);
  for (const inner of Object.values(value)) requireShallow(inner, depth - 1);
}

/** Reads the body in an Express app that has turned its body parser off. */
async function parseStream(stream: Readable): Promise<unknown> {
  let text = '';
  try {
    for await (const chunk of stream.setEncoding('utf8'))
      if (text.length <= MAX_BODY_LENGTH) text += chunk;
    return JSON.parse(text);
  } catch {
    requireShort(text.length);
    throw new BadRequestException('The body is not JSON.');
  }
}

export async function readBody(request: PlatformRequest): Promise<Fields> {
  if (!IS_JSON.test(request.headers['content-type'] ?? ''))
    throw new UnsupportedMediaTypeException('Send the body as application/json.');
  const unread = request.body === undefined && request instanceof Readable && request.readable;
  const body = unread ? await parseStream(request) : request.body;
  requireShallow(body, MAX_DEPTH);
  const fields = parseRecord(body, 'The body');
  requireShort(JSON.stringify(fields).length);
  return fields;
}

/** The errors leave the value out, because it may be an API key. */
export function parseCaller(caller: unknown): Caller {
  const values = isRecord(caller)
    ? Object.values(parseFields(caller, 'the caller', [...CALLER_FIELDS, 'kind', 'label']))
    : [caller];
  if (
    values.some((value) => typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER)
  )
    throw new RateLimitConfigError(
      'The caller has a number too large for JSON to keep whole. Send it as a string.',
    );
  const fits = (value: unknown): boolean =>
    typeof value === 'number' || (typeof value === 'string' && value.length <= MAX_CALLER_LENGTH);
  if (values.every(fits)) return caller as Caller;
  throw new RateLimitConfigError(
    `The caller is missing or malformed: give an object such as { "user": "42" }, or a key of the app's own, with at most ${MAX_CALLER_LENGTH} characters in a value.`,
  );
}
