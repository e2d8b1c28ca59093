import type { Type } from '@nestjs/common';
import { bindToRequests, requireFit } from '../../limiter/options/requirements.js';
import { bind, Level, type Binding } from '../../policy/binding.js';
import { parseCost } from '../../policy/parse/policy-fields.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import { mistake, RateLimitConfigError } from '../../util/errors.js';
import { optional, parseFields } from '../../util/parse-values.js';
import { declarationsAt, type Origin } from './declarations.js';
import { lineageOf, methodsOf, type AppClass, type HandlerKind, type Method } from './discovery.js';
import { freeName, type InlinePolicies } from './inline-policies.js';
import { requireHttpPriorities } from './priorities.js';
import { Route, type RouteParts } from './route.js';

function nameOf({ owner, method }: Origin): string {
  return [owner.name, method].filter(Boolean).join('.');
}

/** Whether a policy applies to a kind of handler. A message has no address and no headers. */
function reaches(kind: HandlerKind, { entry, level }: Binding): boolean {
  if (kind === 'field') return level === Level.method;
  if (kind !== 'rpc' && kind !== 'event') return true;
  if (kind === 'event' && level === Level.global) return false;
  return entry.current.by.some((key) => key !== 'ip' && key !== 'country' && key !== 'apiKey');
}

/** Throws unless each policy reaches one of these kinds of handler. */
function requireEffect(bindings: Binding[], kinds: readonly HandlerKind[], where: string): void {
  if (bindings.every((binding) => kinds.some((kind) => reaches(kind, binding)))) return;
  let fix =
    'only routes, resolvers, gateway messages and microservice handlers pass through guards. Elsewhere, call RateLimiter.consume or acquire.';
  if (kinds.includes('field'))
    fix =
      'on a class it covers queries, mutations and subscriptions. Put it on each field resolver.';
  else if (kinds.length > 0)
    fix =
      "a microservice has no address or headers to count by. Set by to 'user', 'server', 'global' or a function.";
  throw new RateLimitConfigError(`@RateLimit() on ${where} would never take effect: ${fix}`);
}

/** Works out which policies apply to each handler, and rejects decorators that have no effect. */
export class RoutePlanner {
  private readonly routeIds = new Set<string>();

  constructor(
    private readonly parts: RouteParts,
    private readonly inline: InlinePolicies,
  ) {}

  /** Returns a route for each handler and transport, with or without limits. */
  plan(appClass: AppClass): Route[] {
    const { type } = appClass;
    const methods = methodsOf(appClass);
    if (this.parts.shedder) requireHttpPriorities(type, methods);
    let inherited = this.parts.global;
    for (const owner of lineageOf(type).reverse()) inherited = this.apply({ owner }, inherited);

    const planned = methods.flatMap((method) => {
      const { name, origin, kinds } = method;
      const bindings = this.apply(origin, inherited);
      const routes = kinds.map((kind) => this.routeOf(appClass, method, kind, bindings));
      const onMethod = bindings.filter(({ level }) => level === Level.method);
      requireEffect(onMethod, kinds, `${type.name}.${name}`);
      this.requireDecisions(origin, routes);
      return routes;
    });
    const onClass = inherited.filter(({ level }) => level === Level.class);
    const allKinds = planned.map(({ kind }) => kind);
    requireEffect(onClass, allKinds, type.name);
    return planned;
  }

  /** Applies the decorators of a class or a method to the policies that it inherits. */
  private apply(origin: Origin, inherited: readonly Binding[]): Binding[] {
    const declarations = declarationsAt(origin);
    const bindings = new Map(inherited.map((binding) => [binding.entry, binding]));
    for (const { policies } of declarations.filter((one) => one.kind === 'skip')) {
      if (policies === 'all') bindings.clear();
      else for (const name of policies) bindings.delete(this.skippable(name, origin));
    }
    for (const declaration of declarations.filter((one) => one.kind === 'limit')) {
      const place = `@RateLimit() on ${nameOf(origin)}`;
      const options = declaration.options ?? {};
      const given = parseFields(options, `the second argument of ${place}`, ['cost']);
      const entry = this.inline.entryFor(declaration, origin, place);
      bindToRequests(entry, this.parts.config.identify);
      const ownCost = optional(given.cost, (value) => parseCost(value, `${place}: cost`));
      const cost = ownCost ?? bindings.get(entry)?.cost;
      bindings.set(entry, bind(entry, origin.method ? Level.method : Level.class, cost));
    }
    return [...bindings.values()];
  }

  private routeOf(appClass: AppClass, method: Method, kind: HandlerKind, all: Binding[]): Route {
    const { type, module } = appClass;
    const place = `${type.name}.${method.name}`;
    const id = freeName(`${module.name}/${place}`, (candidate) => this.routeIds.has(candidate));
    this.routeIds.add(id);
    const bindings = all
      .filter((binding) => reaches(kind, binding))
      .map(({ entry, cost, level }) => ({ entry, prefix: entry.prefixFor(id), cost, level }));
    const entries = bindings.map(({ entry }) => entry);
    requireFit(entries, ` on ${place}`);
    const isSkipped = bindings.length === 0 && this.isLeftOut(type, method);
    return new Route(type, method.name, kind, bindings, isSkipped, this.parts);
  }

  private isLeftOut(type: Type, { name, origin }: Method): boolean {
    const except = this.parts.config.requireLimit?.except ?? [];
    if (except.includes(type.name) || except.includes(`${type.name}.${name}`)) return true;
    const origins = [origin, ...lineageOf(type).map((owner) => ({ owner }))];
    return origins.flatMap(declarationsAt).some(({ kind }) => kind === 'skip');
  }

  private skippable(name: string, origin: Origin): PolicyEntry {
    const place = `The policy of @SkipRateLimit() on ${nameOf(origin)}`;
    const entry = this.parts.registry.get(name, place);
    if (this.parts.edge.every((binding) => binding.entry !== entry)) return entry;
    const fix =
      "an edge policy is decided before routing. Leave requests out with the policy's skip or exempt.";
    throw mistake(place, name, fix);
  }

  /** Throws if `@RateLimitDecision()` names a policy that does not apply to the handler. */
  private requireDecisions(origin: Origin, routes: readonly Route[]): void {
    const bindings = [...this.parts.edge, ...routes.flatMap((route) => route.bindings)];
    for (const { policy } of declarationsAt(origin).filter((one) => one.kind === 'decision')) {
      const place = `The policy of @RateLimitDecision() on ${nameOf(origin)}`;
      const entry = this.parts.registry.get(policy, place);
      const fix = `it does not apply to that handler. Add @RateLimit('${policy}').`;
      if (bindings.every((binding) => binding.entry !== entry)) throw mistake(place, policy, fix);
    }
  }
}
