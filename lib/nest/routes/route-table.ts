import { Inject } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { RateLimitConfigError } from '../../util/errors.js';
import { ENGINE } from '../tokens.js';
import { classesIn, methodsOf, patternsOf, type AppClass } from './discovery.js';
import { InlinePolicies } from './inline-policies.js';
import { RoutePlanner } from './route-planner.js';
import type { Route, RouteParts } from './route.js';

const METHOD_NAME = Symbol.for('nestjs-sluice:method-name');

type RoutesByMethod = ReadonlyMap<string, readonly Route[]>;

/**
 * Finds which method Nest is binding. The callback may be a wrapper: a tracer's copies the method's
 * metadata, and one that a constructor makes is a property of the instance.
 */
function nameOf(callback: object, instance: object, methods: RoutesByMethod): string | undefined {
  const holds = (name: string): boolean =>
    Reflect.get(instance, name) === callback || Object.getPrototypeOf(instance)[name] === callback;
  const marked: string = Reflect.getMetadata(METHOD_NAME, callback);
  if (methods.has(marked) && holds(marked)) return marked;
  const ownName = (callback as { name?: string }).name?.replace(/^(bound )+/, '') ?? '';
  return [...methods.keys()].find(holds) ?? [marked, ownName].find((name) => methods.has(name));
}

/** The routes of an app's handlers. */
export class RouteTable {
  private readonly routes: Route[] = [];
  /** A class without limits has an entry too, which is `undefined`. */
  private readonly byPrototype = new Map<object, RoutesByMethod | undefined>();
  private readonly inline = new InlinePolicies(this.parts.registry);
  private readonly planner = new RoutePlanner(this.parts, this.inline);

  constructor(
    @Inject(ENGINE) private readonly parts: RouteParts,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
  ) {
    // Mark each method before a tracer wraps it, so that the wrapper copies the mark.
    for (const { name, handler } of classesIn(modules).flatMap(methodsOf))
      Reflect.defineMetadata(METHOD_NAME, name, handler);
  }

  /** Scans on first use, because an app may ask before it has started. */
  get all(): readonly Route[] {
    if (this.byPrototype.size === 0) this.scan();
    return this.routes;
  }

  /** Finds no routes for a handler without limits, or of an unknown kind such as a bot's. */
  find(instance: object, callback: object): readonly Route[] {
    if (this.all.length === 0) return [];
    let prototype = Object.getPrototypeOf(instance);
    while (prototype && !this.byPrototype.has(prototype))
      prototype = Object.getPrototypeOf(prototype);
    const methods = this.byPrototype.get(prototype);
    if (!methods) return [];
    const routes = methods.get(nameOf(callback, instance, methods) as string);
    if (routes) return routes;
    const limited = [...methods.values()].flat().map(({ place }) => place);
    throw new RateLimitConfigError(
      `The limits of ${limited.join(', ')} cannot reach their handlers: something has replaced a method of ${prototype.constructor.name} with a function that has neither its name nor its metadata. Have that wrapper copy the metadata.`,
    );
  }

  /** The patterns of the microservice handlers that have limits. */
  limitedPatterns(): unknown[] {
    const limited = this.all.filter((route) => route.needsGuard);
    return limited.flatMap(({ type, method }) => patternsOf(type.prototype[method]) ?? []);
  }

  /** Plans the classes that are new since the last scan. */
  scan(): void {
    const isNew = ({ type }: AppClass): boolean => !this.byPrototype.has(type.prototype);
    // A factory's value may not exist yet, so values come last and never change the others' names.
    for (const ofValues of [false, true]) {
      const classes = classesIn(this.modules, ofValues).filter(isNew);
      this.inline.nameClasses(classes);
      const controllers = classes.filter((one) => one.isController).map(({ type }) => type);
      for (const appClass of classes) {
        // A controller may be a provider too, and as that it has no routes.
        if (!appClass.isController && controllers.includes(appClass.type)) continue;
        if (isNew(appClass)) this.add(appClass);
      }
    }
  }

  private add(appClass: AppClass): void {
    const routes = this.planner.plan(appClass);
    this.routes.push(...routes);
    const limited = routes.filter((route) => route.needsGuard);
    const methods = methodsOf(appClass).map(
      ({ name }) => [name, limited.filter(({ method }) => method === name)] as const,
    );
    this.byPrototype.set(
      appClass.type.prototype,
      limited.length > 0 ? new Map(methods) : undefined,
    );
  }
}
