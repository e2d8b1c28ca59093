import type { AbstractHttpAdapter, ModulesContainer } from '@nestjs/core';
import { RateLimitConfigError } from '../../util/errors.js';
import { beforeParsing } from '../edge/http-requests.js';
import type { Route } from '../routes/route.js';
import { keepExchange, REQUEST, requestIn, type Holder } from '../transports/graphql.js';
import { providedAs } from './container.js';

type ContextFunction = ((...args: Holder[]) => unknown) & { [REQUEST]?: true };

interface GraphqlOptions {
  context?: unknown;
  subscriptions?: Record<string, { context?: unknown } | boolean | undefined>;
  subscription?: { context?: unknown } | boolean;
  fieldResolverEnhancers?: readonly string[];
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

/** The app's own context may hold no request, or a fake one, so the real one is added to it. */
function keepRequestInContexts(options: GraphqlOptions): void {
  for (const owner of [options, options.subscriptions?.['graphql-ws'], options.subscription]) {
    if (typeof owner !== 'object' || !owner?.context) continue;
    const { context } = owner;
    const make = (
      typeof context === 'function' ? context : async () => copyOf(await context)
    ) as ContextFunction;
    if (!make[REQUEST]) owner.context = keepingRequest(make);
  }
}

function requireFieldEnhancers({ requiresEnd, place }: Route, options: GraphqlOptions): void {
  const enabled = options.fieldResolverEnhancers ?? [];
  if (enabled.includes('interceptors') || (!requiresEnd && enabled.includes('guards'))) return;
  const needed = requiresEnd ? "['guards','interceptors']" : "['guards']";
  throw new RateLimitConfigError(
    `@RateLimit() on the field resolver ${place} would never run. Add fieldResolverEnhancers: ${needed} to the options of GraphQLModule.`,
  );
}

/** Checks the options of each `GraphQLModule`, and makes sure that a resolver can find its request. */
export function connectGraphql(
  modules: ModulesContainer,
  routes: readonly Route[],
  adapter: AbstractHttpAdapter | undefined,
): void {
  const allOptions = providedAs<GraphqlOptions>(modules, 'GqlModuleOptions');
  for (const options of allOptions) {
    for (const route of routes)
      if (route.kind === 'field' && route.needsGuard) requireFieldEnhancers(route, options);
    keepRequestInContexts(options);
  }
  if (allOptions.length > 0 && adapter?.getType() === 'fastify')
    beforeParsing(adapter, (request, reply, _body, done) => done(keepExchange(request, reply)));
}
