import type { ModulesContainer } from '@nestjs/core';
import { RateLimitConfigError } from '../../util/errors.js';
import { classesIn } from '../internals.js';
import { hostOf, methodsOf, type Host } from './handlers.js';
import type { RoutePlanner } from './route-planner.js';
import type { Route } from './route.js';

const METHOD_NAME = Symbol.for('nestjs-sluice:method-name');

/** Each method of a class that has a limit, by name. Empty for a class that has none. */
type Methods = ReadonlyMap<string, readonly Route[]>;
type Instance = Record<string, unknown>;

/**
 * What Nest binds may be a wrapper: of a tracer, which copies the method's metadata, or of the
 * instance, which holds it under the method's name.
 */
function nameOf(callback: object, instance: Instance, methods: Methods): string | undefined {
  const prototype: Instance = Object.getPrototypeOf(instance);
  const holds = (name: string): boolean =>
    instance[name] === callback || prototype[name] === callback;
  const marked: string = Reflect.getMetadata(METHOD_NAME, callback);
  if (methods.has(marked) && holds(marked)) return marked;
  const ownName = (callback as { name?: string }).name?.replace(/^(bound )+/, '') ?? '';
  return [...methods.keys()].find(holds) ?? [marked, ownName].find((name) => methods.has(name));
}

/** The limited handlers of an app. */
export class RouteTable {
  private readonly byPrototype = new Map<object, Methods>();

  constructor(
    private readonly modules: ModulesContainer,
    private readonly planner: RoutePlanner,
  ) {
    // This early, so that whatever copies a method's metadata copies its name too.
    for (const { type } of classesIn(modules, false))
      for (const { name, handler } of methodsOf(type))
        Reflect.defineMetadata(METHOD_NAME, name, handler);
  }

  get all(): Route[] {
    return [...this.byPrototype.values()].flatMap((methods) => [...methods.values()].flat());
  }

  /** Nothing for a handler without limits, or of a kind that we do not know, such as a bot's. */
  find(instance: object, callback: object): readonly Route[] {
    if (this.byPrototype.size === 0) this.scan();
    let prototype = Object.getPrototypeOf(instance);
    while (prototype && !this.byPrototype.has(prototype))
      prototype = Object.getPrototypeOf(prototype);
    const methods = this.byPrototype.get(prototype);
    if (!methods?.size) return [];
    const routes = methods.get(nameOf(callback, instance as Instance, methods) as string);
    if (routes) return routes;
    const limited = [...methods.values()].flat().map(({ place }) => place);
    throw new RateLimitConfigError(
      `The limits of ${limited.join(', ')} cannot reach their handlers: something has replaced a method of ${prototype.constructor.name} with a function that has neither its name nor its metadata. Have that wrapper copy the metadata.`,
    );
  }

  /** Plans the classes that are new since the last call. */
  scan(): void {
    for (const made of [false, true]) {
      const hosts = classesIn(this.modules, made)
        .filter(({ type }) => !this.byPrototype.has(type.prototype))
        .map(hostOf);
      this.planner.prepare(hosts);
      for (const host of hosts) if (!this.byPrototype.has(host.type.prototype)) this.add(host);
    }
  }

  private add(host: Host): void {
    const routes = this.planner.routesOf(host);
    const methods = new Map<string, Route[]>();
    for (const { name } of routes.length > 0 ? host.methods : []) methods.set(name, []);
    for (const route of routes) methods.get(route.method)?.push(route);
    this.byPrototype.set(host.type.prototype, methods);
  }
}
