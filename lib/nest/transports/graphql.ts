import type { IncomingMessage } from 'node:http';
import { rawRequest, withUser, type PlatformResponse, type Transport } from './transport.js';

const REQUEST = Symbol.for('nestjs-sluice:request');
const REPLY = Symbol.for('nestjs-sluice:reply');

/** Whatever a driver has put in a context, or passed to the function that makes one. */
interface Holder {
  [REQUEST]?: Holder;
  [REPLY]?: PlatformResponse;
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
  fieldResolverEnhancers?: readonly string[];
}

/** Apollo, Mercurius and graphql-ws each keep the request in another place. */
function requestIn(holder: Holder | undefined): Holder | undefined {
  if (!holder) return undefined;
  return (
    holder[REQUEST] ??
    [
      holder.reply?.request,
      holder.request,
      holder.extra?.request,
      holder.req,
      holder.req?.extra?.request,
      holder,
    ].find(rawRequest)
  );
}

export const graphql: Transport = {
  // The info argument, which is made anew for each field.
  anchorOf: (context) => context.getArgs().at(-1),

  exchangeOf(context) {
    const holder: Holder = context.getArgs().at(-2) ?? {};
    const request = requestIn(holder);
    const raw: IncomingMessage | undefined = rawRequest(request);
    return {
      get request() {
        return withUser(holder.req?.headers ? holder.req : request, [
          holder.req,
          request,
          holder.req?.extra,
          holder.extra,
          holder,
        ]);
      },
      raw,
      response:
        raw?.headers.upgrade?.toLowerCase() === 'websocket'
          ? undefined
          : (request?.res ?? request?.[REPLY]),
    };
  },
};

/** Apollo on Fastify gives a resolver no reply. */
export function keepReply(request: object, reply: PlatformResponse): void {
  (request as Holder)[REPLY] = reply;
}

function keepingRequest(make: ContextFunction): ContextFunction {
  const keeping: ContextFunction = async (...args) => {
    const context = (await make(...args)) ?? {};
    if (Object.isExtensible(context)) (context as Holder)[REQUEST] = requestIn(args[0]);
    return context;
  };
  return Object.assign(keeping, { [REQUEST]: true as const });
}

/** The app's own context may hold no request, or a stand-in for one, so the real one is added. */
export function keepRequestInContexts(options: GraphqlOptions): void {
  for (const owner of [options, options.subscriptions?.['graphql-ws']]) {
    if (typeof owner !== 'object' || typeof owner.context !== 'function') continue;
    const make = owner.context as ContextFunction;
    if (!make[REQUEST]) owner.context = keepingRequest(make);
  }
}
