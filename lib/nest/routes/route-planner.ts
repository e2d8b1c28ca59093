import type { Type } from '@nestjs/common';
import { mistake, RateLimitConfigError } from '../../util/errors.js';
import type { Engine } from '../../limiter/engine.js';
import { bindToRequests } from '../../limiter/options/requirements.js';
import { requireLightEnough } from '../../model/limit.js';
import { MAX_CHECKS_PER_REQUEST } from '../../model/limit.js';
import { Level, type Binding } from '../../policy/binding.js';
import { optional, parseFields } from '../../policy/parse/values.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import { parseCost } from '../../policy/policy.js';
import type { HandlerKind } from '../internals.js';
import { declarationsOn } from './declarations.js';
import type { Host, Method } from './handlers.js';
import { freeName, InlinePolicies } from './inline-policies.js';
import { countsWithoutAddress } from './requirements.js';
import { Route } from './route.js';

/** The decorators on one class or method. */
interface Layer {
  readonly bindings: readonly Binding[];
  skips(entry: PolicyEntry): boolean;
}

function reaches(kind: HandlerKind, { entry, level }: Binding): boolean {
  if (kind === 'field') return level === Level.method;
  if (kind === 'event' && level === Level.global) return false;
  return (kind !== 'rpc' && kind !== 'event') || countsWithoutAddress(entry);
}

/** Works out which policies apply to each handler. */
export class RoutePlanner {
  private readonly inline: InlinePolicies;
  private readonly routeIds = new Set<string>();

  constructor(private readonly engine: Engine) {
    this.inline = new InlinePolicies(engine.registry);
  }

  prepare(hosts: readonly Host[]): void {
    this.inline.nameClasses(hosts);
  }

  routesOf(host: Host): Route[] {
    const classLayers = host.lineage.map((type) => this.layerOf(type, undefined)).reverse();
    const routes = host.methods.flatMap((method) => {
      const own = this.layerOf(method.origin.owner, method.origin.name);
      const planned = method.kinds.map((kind) =>
        this.routeOf(host, method, kind, [...classLayers, own]),
      );
      this.requireEffect(own.bindings, planned, `${host.type.name}.${method.name}`, method.kinds);
      this.requireDecisions(method, planned);
      return planned;
    });
    // A class's policy that every handler skips is a choice, not a mistake.
    const kinds = host.methods.flatMap((method) => method.kinds);
    const idle = classLayers
      .flatMap(({ bindings }) => bindings)
      .filter((binding) => !kinds.some((kind) => reaches(kind, binding)));
    this.requireEffect(idle, [], host.type.name, kinds);
    return routes.filter(({ bindings, needsEnd }) => bindings.length > 0 || needsEnd);
  }

  private routeOf(host: Host, method: Method, kind: HandlerKind, layers: readonly Layer[]): Route {
    const bindings = new Map(this.engine.global.map((binding) => [binding.entry, binding]));
    for (const layer of layers) {
      for (const entry of bindings.keys()) if (layer.skips(entry)) bindings.delete(entry);
      for (const { entry, prefix, cost = bindings.get(entry)?.cost, level } of layer.bindings)
        bindings.set(entry, { entry, prefix, cost, level });
    }

    const place = `${host.type.name}.${method.name}`;
    const id = freeName(`${host.moduleName}/${place}`, (candidate) => this.routeIds.has(candidate));
    this.routeIds.add(id);
    const reaching = [...bindings.values()]
      .filter((binding) => reaches(kind, binding))
      .map(({ entry, cost, level }) => ({ entry, prefix: entry.prefixFor(id), cost, level }));
    if (reaching.length > MAX_CHECKS_PER_REQUEST) {
      const fix = `use at most ${MAX_CHECKS_PER_REQUEST}.`;
      throw mistake(`The number of policies on ${place}`, reaching.length, fix);
    }
    requireLightEnough(
      reaching.map(({ entry }) => entry.current),
      `The policies on ${place}`,
    );
    return new Route(host.type, method.name, kind, reaching, this.engine);
  }

  private layerOf(type: Type, method: string | undefined): Layer {
    const where = [type.name, method].filter(Boolean).join('.');
    const bindings: Binding[] = [];
    const skipped = new Set<PolicyEntry>();
    let skipsAll = false;
    for (const declaration of declarationsOn(type, method)) {
      if (declaration.kind === 'limit') {
        const place = `@RateLimit() on ${where}`;
        const { cost } = parseFields(declaration.options ?? {}, `the second argument of ${place}`, [
          'cost',
        ]);
        const entry = this.inline.entryFor(declaration, type, method, place);
        bindToRequests(entry, this.engine.config.identify);
        bindings.push({
          entry,
          prefix: entry.prefix,
          cost: optional(cost, (value) => parseCost(value, `${place}: cost`)),
          level: method ? Level.method : Level.class,
        });
      } else if (declaration.kind === 'skip') {
        if (declaration.policies === 'all') skipsAll = true;
        else
          for (const name of declaration.policies)
            skipped.add(this.skippable(name, `The policy of @SkipRateLimit() on ${where}`));
      }
    }
    return { bindings, skips: (entry) => skipsAll || skipped.has(entry) };
  }

  private skippable(name: string, place: string): PolicyEntry {
    const entry = this.engine.registry.get(name, place);
    if (this.engine.edge.some((binding) => binding.entry === entry)) {
      throw mistake(
        place,
        name,
        "an edge policy is decided before routing. Leave requests out with the policy's skip or exempt.",
      );
    }
    return entry;
  }

  private requireEffect(
    bindings: readonly Binding[],
    routes: readonly Route[],
    where: string,
    kinds: readonly HandlerKind[],
  ): void {
    if (
      bindings.every(({ entry }) =>
        routes.some((route) => route.bindings.some((bound) => bound.entry === entry)),
      )
    )
      return;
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

  private requireDecisions({ origin: { owner, name } }: Method, routes: readonly Route[]): void {
    for (const declaration of declarationsOn(owner, name)) {
      if (declaration.kind !== 'decision') continue;
      const place = `The policy of @RateLimitDecision() on ${owner.name}.${name}`;
      const entry = this.engine.registry.get(declaration.policy, place);
      const bindings = [...this.engine.edge, ...routes.flatMap((route) => route.bindings)];
      if (!bindings.some((binding) => binding.entry === entry)) {
        throw mistake(
          place,
          declaration.policy,
          `it does not apply to that handler. Add @RateLimit('${declaration.policy}').`,
        );
      }
    }
  }
}
