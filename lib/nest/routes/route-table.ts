import { Inject } from '@nestjs/common';
import { MetadataScanner, ModulesContainer } from '@nestjs/core';
import { RateLimitConfigError } from '../../util/errors.js';
import { ENGINE } from '../tokens.js';
import { classesIn, methodsOf, type AppClass } from './discovery.js';
import { InlinePolicies } from './inline-policies.js';
import { RoutePlanner } from './route-planner.js';
import type { Route, RouteParts } from './route.js';

const METHOD_NAME = Symbol.for('nestjs-sluice:method-name');

/**
 * Finds which method Nest is binding. The callback may be a wrapper: a tracer's copies the method's
 * metadata, and one that a constructor makes is a property of the instance.
 */
function nameOf(callback: object, instance: object, names: string[]): string | undefined {
  const holds = (name: string): boolean =>
    Reflect.get(instance, name) === callback || Object.getPrototypeOf(instance)[name] === callback;
  const marked: string = Reflect.getMetadata(METHOD_NAME, callback);
  if (names.includes(marked) && holds(marked)) return marked;
  const ownName = (callback as { name?: string }).name?.replace(/^(bound )+/, '') ?? '';
  return names.find(holds) ?? [marked, ownName].find((name) => names.includes(name));
}

/** The routes of an app's handlers. */
export class RouteTable {
  private readonly byPrototype = new Map<object, readonly Route[]>();
  private readonly inline = new InlinePolicies(this.parts.registry);
  private readonly planner = new RoutePlanner(this.parts, this.inline);
  /** It caches, which matters because Nest binds a request-scoped handler on each request. */
  private readonly scanner = new MetadataScanner();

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
    return [...this.byPrototype.values()].flat();
  }

  /** Finds no routes for a handler without limits, or of an unknown kind such as a bot's. */
  find(instance: object, callback: object): readonly Route[] {
    if (this.byPrototype.size === 0) this.scan();
    let prototype = Object.getPrototypeOf(instance);
    while (prototype && !this.byPrototype.has(prototype))
      prototype = Object.getPrototypeOf(prototype);
    const limited = this.byPrototype.get(prototype)?.filter((route) => route.needsGuard) ?? [];
    if (limited.length === 0) return limited;
    const name = nameOf(callback, instance, this.scanner.getAllMethodNames(prototype));
    if (name) return limited.filter(({ method }) => method === name);
    throw new RateLimitConfigError(
      `The limits of ${limited.map(({ place }) => place).join(', ')} cannot reach their handlers: something has replaced a method of ${prototype.constructor.name} with a function that has neither its name nor its metadata. Have that wrapper copy the metadata.`,
    );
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
        if (isNew(appClass))
          this.byPrototype.set(appClass.type.prototype, this.planner.plan(appClass));
      }
    }
  }
}
