// What a handler's policies must be like to take effect on its transport.
import { RateLimitConfigError } from '../../util/errors.js';
import { Level } from '../../policy/binding.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { GraphqlOptions } from '../transports/graphql.js';
import type { Route } from './route.js';

/** A microservice has no address, so a policy that knows callers only by one could never count. */
export function countsWithoutAddress({ current: { by } }: PolicyEntry): boolean {
  return by.some((key) => key !== 'ip' && key !== 'country' && key !== 'apiKey');
}

export function requireFieldEnhancers(route: Route, options: readonly GraphqlOptions[]): void {
  const missing = ['guards', ...(route.needsEnd ? ['interceptors'] : [])];
  const runs = ({ fieldResolverEnhancers: enabled = [] }: GraphqlOptions): boolean =>
    enabled.includes('interceptors') || (!route.needsEnd && enabled.includes('guards'));
  if (
    route.kind !== 'field' ||
    !route.bindings.some(({ level }) => level === Level.method) ||
    options.every(runs)
  )
    return;
  throw new RateLimitConfigError(
    `@RateLimit() on the field resolver ${route.place} would never run. Add fieldResolverEnhancers: ${JSON.stringify(missing).replaceAll('"', "'")} to the options of GraphQLModule.`,
  );
}
