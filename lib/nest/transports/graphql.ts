import type { IncomingMessage, ServerResponse } from 'node:http';
import { isMadeUp, rawOf, type Exchange, type PlatformResponse } from '../../http/exchange.js';
import { CALL_STATE, rawRequest, withUser, type Transport } from './transport.js';

export const REQUEST = Symbol.for('nestjs-sluice:request');
const REPLY = Symbol.for('nestjs-sluice:reply');
const HANDSHAKE = Symbol.for('nestjs-sluice:handshake');

/** A GraphQL context, an argument of the context function, or an object inside one of them. */
export interface Holder {
  [REQUEST]?: Holder;
  [REPLY]?: PlatformResponse;
  [HANDSHAKE]?: IncomingMessage;
  req?: Holder;
  request?: Holder;
  extra?: Holder;
  res?: PlatformResponse;
  reply?: PlatformResponse & Holder;
  headers?: unknown;
}

/** Apollo, Mercurius and graphql-ws each keep the request in another place. */
export function requestIn(holder: Holder | undefined): Holder | undefined {
  if (!holder || holder[REQUEST]) return holder?.[REQUEST];
  const { reply, request, extra, req } = holder;
  const candidates = [reply?.request, request, extra?.request, req, req?.extra?.request, holder];
  return candidates.find(rawRequest);
}

function isHandshake({ headers }: IncomingMessage): boolean {
  return headers.upgrade?.toLowerCase() === 'websocket';
}

class FieldExchange implements Exchange {
  readonly raw: IncomingMessage | undefined;
  readonly response: ServerResponse | undefined;
  readonly isMadeUp: boolean;
  private readonly real = requestIn(this.context);

  constructor(private readonly context: Holder) {
    const { real } = this;
    this.raw = real?.[HANDSHAKE] ?? rawRequest(real);
    const response = this.raw && !isHandshake(this.raw) && (real?.res ?? real?.[REPLY]);
    this.response = response ? rawOf(response) : undefined;
    this.isMadeUp = this.raw !== undefined && isMadeUp(this.raw);
  }

  get request(): unknown {
    const { context, real } = this;
    const { req } = context;
    return withUser(req?.headers ? req : real, [req, real, req?.extra, context.extra, context]);
  }
}

export const graphql: Transport = {
  // The last argument is the resolver's info, which is a new object for each field.
  stateOf: (context) => (context.getArgs().at(-1)[CALL_STATE] ??= {}),
  inputOf: (context) => context.getArgs().at(-3),
  exchangeOf: (context) => new FieldExchange(context.getArgs().at(-2) ?? {}),
};

/**
 * Keeps Fastify's reply, which Apollo does not give to a resolver. For a handshake it keeps a copy of
 * the headers: Mercurius adds the client's connection parameters to them, which could forge a proxy's.
 */
export function keepExchange(request: { raw: IncomingMessage }, reply: PlatformResponse): void {
  const { raw } = request;
  if (isHandshake(raw))
    (request as Holder)[HANDSHAKE] = Object.create(raw, { headers: { value: { ...raw.headers } } });
  else (request as Holder)[REPLY] = reply;
}
