import type { IncomingMessage, ServerResponse } from 'node:http';
import { isMadeUp, rawOf, type Exchange, type PlatformResponse } from '../../http/exchange.js';
import { rawRequest, withUser, type Transport } from './transport.js';

const REQUEST = Symbol.for('nestjs-sluice:request');
const ANCHOR = Symbol.for('nestjs-sluice:anchor');
const REPLY = Symbol.for('nestjs-sluice:reply');
const HANDSHAKE = Symbol.for('nestjs-sluice:handshake');

/** Whatever a driver has put in a context, or passed to the function that makes one. */
interface Holder {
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

type ContextFunction = ((...args: Holder[]) => unknown) & { [REQUEST]?: true };

export interface GraphqlOptions {
  context?: unknown;
  subscriptions?: Record<string, { context?: unknown } | boolean | undefined>;
  subscription?: { context?: unknown } | boolean;
  fieldResolverEnhancers?: readonly string[];
}

function ifRequest(holder: Holder | undefined): Holder | undefined {
  return rawRequest(holder) && holder;
}

/** Apollo, Mercurius and graphql-ws each keep the request in another place. */
function requestIn(holder: Holder | undefined): Holder | undefined {
  if (!holder) return undefined;
  return (
    holder[REQUEST] ??
    ifRequest(holder.reply?.request) ??
    ifRequest(holder.request) ??
    ifRequest(holder.extra?.request) ??
    ifRequest(holder.req) ??
    ifRequest(holder.req?.extra?.request) ??
    ifRequest(holder)
  );
}

function isHandshake({ headers }: IncomingMessage): boolean {
  return headers.upgrade?.toLowerCase() === 'websocket';
}

class FieldExchange implements Exchange {
  readonly raw: IncomingMessage | undefined;
  readonly response: ServerResponse | undefined;
  readonly isMadeUp: boolean;
  private readonly real: Holder | undefined;

  constructor(private readonly context: Holder) {
    const real = (this.real = requestIn(context));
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
  // On the info argument, which is made anew for each field.
  anchorOf: (context) => (context.getArgs().at(-1)[ANCHOR] ??= {}),
  inputOf: (context) => context.getArgs().at(-3),
  exchangeOf: (context) => new FieldExchange(context.getArgs().at(-2) ?? {}),
};

/**
 * Apollo on Fastify gives a resolver no reply. Mercurius adds a socket's connection parameters to
 * the headers of its handshake, where they would pass for a proxy's, so those are kept as they came.
 */
export function keepExchange(request: { raw: IncomingMessage }, reply: PlatformResponse): void {
  const { raw } = request;
  if (isHandshake(raw))
    (request as Holder)[HANDSHAKE] = Object.create(raw, { headers: { value: { ...raw.headers } } });
  else (request as Holder)[REPLY] = reply;
}

function copyOf(context: object): Holder {
  return Object.assign(Object.create(Object.getPrototypeOf(context)), context);
}

function keepingRequest(make: ContextFunction): ContextFunction {
  const keeping: ContextFunction = async (...args) => {
    const made = (await make(...args)) ?? {};
    if (typeof made !== 'object') return made;
    const context: Holder = Object.isExtensible(made) ? made : copyOf(made);
    // For a subscription, Mercurius passes the socket first.
    context[REQUEST] = requestIn(args[0]) ?? requestIn(args[1]);
    return context;
  };
  return Object.assign(keeping, { [REQUEST]: true as const });
}

/** The app's own context may hold no request, or a stand-in for one, so the real one is added. */
export function keepRequestInContexts(options: GraphqlOptions): void {
  for (const owner of [options, options.subscriptions?.['graphql-ws'], options.subscription]) {
    if (typeof owner !== 'object' || !owner?.context) continue;
    const { context } = owner;
    const make = (
      typeof context === 'function' ? context : async () => copyOf(await context)
    ) as ContextFunction;
    if (!make[REQUEST]) owner.context = keepingRequest(make);
  }
}
