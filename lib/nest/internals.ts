// Every use of Nest's private API. `checkInternals` tries them at start-up.
import { createRequire } from 'node:module';
import { join } from 'node:path';
import {
  Get,
  RequestMethod,
  type CanActivate,
  type ExecutionContext,
  type NestInterceptor,
  type Type,
  type WebSocketAdapter,
} from '@nestjs/common';
import {
  NestApplicationContext,
  type ApplicationConfig,
  type ExternalContextCreator,
  type ModulesContainer,
} from '@nestjs/core';
import { RoutePathFactory } from '@nestjs/core/router/route-path-factory.js';
import { BehaviorSubject, isObservable, throwError, type Observable } from 'rxjs';
import { causeOf, RateLimitConfigError } from '../util/errors.js';
import { ignore } from '../util/maybe-promise.js';

/** A GraphQL field is one below the root. An event is a microservice message that has no reply. */
export type HandlerKind =
  'http' | 'graphql' | 'subscription' | 'field' | 'ws' | 'rpc' | 'grpc' | 'event';

/** Runs guards as Nest does. */
export type RunGuards = (guards: CanActivate[], context: ExecutionContext) => Promise<boolean>;

/** An exception filter, as Nest binds it. */
export interface Filter {
  readonly exceptionMetatypes: readonly unknown[];
  func(error: never, host: never): unknown;
}

/** How the limiter takes part in the calls of one handler. */
export interface HandlerHooks {
  /** Each gives the list that Nest is to use in place of the one that the app has bound. */
  guards(bound: readonly CanActivate[], run: RunGuards): readonly CanActivate[];
  interceptors(bound: readonly NestInterceptor[], isSse: boolean): readonly NestInterceptor[];
  filters(bound: readonly Filter[]): readonly Filter[];
}

type FindHooks = (instance: object, callback: object) => HandlerHooks | undefined;
type Enhancer = CanActivate & NestInterceptor & Filter;

/** The parts of Nest that bind and run handlers, which all transports share the classes of. */
interface Binder {
  guardsContextCreator: {
    container: object;
    createContext(
      instance: object,
      callback: object,
      key: string,
      ...rest: unknown[]
    ): readonly object[];
  };
  guardsConsumer: {
    tryActivate(
      guards: object[],
      args: unknown[],
      instance: object,
      callback: object,
      type: string,
    ): Promise<boolean>;
  };
}

const finders = new WeakMap<object, FindHooks>();
const patched = new WeakSet<object>();

function containerOf(nest: ExternalContextCreator): object {
  return (nest as unknown as Binder).guardsContextCreator.container;
}

/** Replaces the method with which Nest lists a handler's guards, interceptors or filters. */
function patchBinding({ guardsContextCreator, guardsConsumer }: Binder): void {
  const base: Binder['guardsContextCreator'] = Object.getPrototypeOf(
    Object.getPrototypeOf(guardsContextCreator),
  );
  if (patched.has(base)) return;
  patched.add(base);
  const { createContext } = base;
  base.createContext = function (instance, callback, key, ...rest): readonly object[] {
    const list = createContext.call(this, instance, callback, key, ...rest) as Enhancer[];
    const hooks = finders.get(this.container)?.(instance, callback);
    if (!hooks) return list;
    if (key === '__guards__')
      return hooks.guards(list, (guards, context) =>
        guardsConsumer.tryActivate(
          guards,
          context.getArgs(),
          instance,
          callback,
          context.getType(),
        ),
      );
    if (key === '__interceptors__')
      return hooks.interceptors(list, Reflect.hasMetadata('__sse__', callback));
    return key === '__exceptionFilters__' ? hooks.filters(list) : list;
  };
}

/**
 * Has Nest ask `find` about each handler of this app that it binds. No public API puts a guard after
 * a handler's own, or lets one hear that a later guard threw.
 */
export function hookHandlers(nest: ExternalContextCreator, find: FindHooks): void {
  try {
    finders.set(containerOf(nest), find);
    patchBinding(nest as unknown as Binder);
  } catch (error) {
    throw unknownNest(causeOf(error));
  }
}

const resultKinds = new WeakMap<object, BehaviorSubject<boolean>>();

/**
 * Whether a handler's latest result was an observable. To an interceptor, one that is silent looks just
 * like a promise that is pending. Nest calls a handler through its `apply`, which shows the result.
 */
export function givesObservables(handler: object): Observable<boolean> {
  const known = resultKinds.get(handler);
  if (known) return known;
  const kinds = new BehaviorSubject(false);
  const note = (result: unknown): void => kinds.next(isObservable(result));
  Reflect.set(handler, 'apply', (instance: object, args: unknown[]): unknown => {
    const result: unknown = Reflect.apply(handler as () => unknown, instance, args);
    note(result);
    if (result instanceof Promise) result.then(note, ignore);
    return result;
  });
  resultKinds.set(handler, kinds);
  return kinds;
}

// These are the keys that Nest's optional packages write, which we must not import.
const GRAPHQL_ROOTS = new Map<unknown, HandlerKind>([
  ['Query', 'graphql'],
  ['Mutation', 'graphql'],
  ['Subscription', 'subscription'],
]);
const EVENT_HANDLER = 2;
const GRPC_TRANSPORT = 4;

/** Empty for a method that Nest never calls. */
export function kindsOf(handler: object, isController: boolean): HandlerKind[] {
  const read = (key: string): unknown => Reflect.getMetadata(key, handler);
  const kinds: HandlerKind[] = [];
  if (isController && read('path') !== undefined) kinds.push('http');
  if (isController && read('microservices:pattern')) {
    const replying = read('microservices:transport') === GRPC_TRANSPORT ? 'grpc' : 'rpc';
    kinds.push(read('microservices:handler_type') === EVENT_HANDLER ? 'event' : replying);
  }
  if (!isController && read('websockets:message_mapping')) kinds.push('ws');
  const root = GRAPHQL_ROOTS.get(read('graphql:resolver_type'));
  if (read('graphql:resolve_property') || read('graphql:resolve_reference')) kinds.push('field');
  else if (root) kinds.push(root);
  return kinds;
}

export interface AppClass {
  readonly type: Type;
  readonly moduleName: string;
  readonly isController: boolean;
}

/** @param made Those of the values and factories' products, in place of those that Nest builds. */
export function classesIn(modules: ModulesContainer, made: boolean): AppClass[] {
  return [...modules.values()].flatMap(({ name, controllers, providers, injectables }) =>
    [controllers, providers, injectables].flatMap((wrappers) =>
      [...wrappers.values()].flatMap(({ isAlias, isNotMetatype, instance, metatype }) => {
        if (isAlias || isNotMetatype !== made) return [];
        const type = made ? instance && Object.getPrototypeOf(instance)?.constructor : metatype;
        if (!type?.prototype || type === Object) return [];
        return { type, moduleName: name, isController: wrappers === controllers };
      }),
    ),
  );
}

/** What each module that provides `token` has for it. */
export function providedAs<Value>(modules: ModulesContainer, token: string | symbol): Value[] {
  return [...modules.values()].flatMap(({ providers }) =>
    providers.has(token) ? [providers.get(token)?.instance as Value] : [],
  );
}

/** What stands for one of our enhancers. `overrideGuard` replaces it as an injectable, and `overrideProvider` as a provider. */
export function enhancerAs<Enhancer extends object>(
  modules: ModulesContainer,
  type: Type<Enhancer>,
  beside: symbol,
): Enhancer {
  const module = [...modules.values()].find(({ providers }) => providers.has(beside));
  const injectable = module?.injectables.get(type)?.instance as Enhancer | undefined;
  const isOverridden = injectable && injectable.constructor !== type;
  return isOverridden ? injectable : (module?.providers.get(type)?.instance as Enhancer);
}

/** Modules start in falling order of their distance. From Nest 11 on, they are destroyed in rising order. */
export function setDistance(
  modules: ModulesContainer,
  token: Type | symbol,
  distance: number,
): void {
  for (const module of modules.values())
    if (module.providers.has(token)) module.distance = distance;
}

/** Nest registers no filters for the class of a factory's product, and then misses them. */
export function provideFilter(modules: ModulesContainer, filter: object): void {
  const provide = filter.constructor as Type;
  for (const module of modules.values()) {
    if (!module.injectables.has(provide))
      module.addInjectable({ provide, useValue: filter }, 'filter');
  }
}

export const GRAPHQL_OPTIONS = 'GqlModuleOptions';

/** Nest shows a gateway's server only to the adapter, which the app may set at any time. */
export function onSocketAdapter(
  config: ApplicationConfig,
  listener: (adapter: WebSocketAdapter) => void,
): void {
  const setIoAdapter = config.setIoAdapter.bind(config);
  config.setIoAdapter = (adapter: WebSocketAdapter): void => {
    listener(adapter);
    setIoAdapter(adapter);
  };
}

export interface Endpoint {
  readonly type: Type;
  readonly methodName: string;
  /** Such as `'GET'` or `'ALL'`. */
  readonly method: string;
  /** With its prefixes and version, in the platform's syntax. */
  readonly path: string;
  readonly platform: string;
}

/** Every path of every controller's method. */
export function endpointsIn(
  modules: ModulesContainer,
  config: ApplicationConfig,
  platform: string,
  methodsOf: (type: Type) => readonly { name: string; handler: object }[],
): Endpoint[] {
  const factory = new RoutePathFactory(config);
  const versioningOptions = config.getVersioning();
  const pathsOn = (target: object): string[] => [Reflect.getMetadata('path', target) ?? []].flat();
  return [...modules.values()].flatMap(({ metatype: module, controllers }) =>
    [...controllers.values()].flatMap(({ metatype }) => {
      const type = metatype as Type;
      const shared = {
        globalPrefix: config.getGlobalPrefix(),
        modulePath:
          Reflect.getMetadata(`__module_path__${modules.applicationId}`, module) ??
          Reflect.getMetadata('__module_path__', module),
        controllerVersion:
          Reflect.getMetadata('__version__', type) ?? versioningOptions?.defaultVersion,
        versioningOptions,
      };
      return methodsOf(type).flatMap(({ name: methodName, handler }) => {
        const method: RequestMethod = Reflect.getMetadata('method', handler);
        const methodVersion = Reflect.getMetadata('__version__', handler);
        const pathsUnder = (ctrlPath: string): string[] =>
          pathsOn(handler).flatMap((methodPath) =>
            factory.create({ ...shared, ctrlPath, methodPath, methodVersion }, method),
          );
        return pathsOn(type)
          .flatMap(pathsUnder)
          .map((path) => ({ type, methodName, method: RequestMethod[method], path, platform }));
      });
    }),
  );
}

/** A microservice's server, which has the last two fields on RabbitMQ. */
export interface MessageServer {
  addHandler(pattern: unknown, listener: Listener, ...rest: unknown[]): void;
  handleMessage(message: unknown, channel: object): unknown;
  close(): unknown;
  queue: string;
  noAck: boolean;
}

/** Nest links the handlers of one pattern by `next`. */
export type Listener = ((...args: unknown[]) => Promise<unknown>) & { next?: Listener };

/** A microservice of Nest 10, or of Nest 11.0. The last call of its constructor is `selectContextModule`. */
interface OlderMicroservice {
  container: object;
  server?: MessageServer;
  serverInstance?: MessageServer;
  selectContextModule(): void;
}

const serverListeners = new WeakMap<object, (server: MessageServer) => void>();

/** Hears of each microservice's server before it gets its handlers. */
export function onMessageServer(
  nest: ExternalContextCreator,
  modules: ModulesContainer,
  listener: (server: MessageServer) => void,
): void {
  if (typeof modules.getRpcTargetRegistry === 'function')
    return void modules.getRpcTargetRegistry<MessageServer>().subscribe(listener);

  // Older versions show the server to nobody.
  serverListeners.set(containerOf(nest), listener);
  const base = NestApplicationContext.prototype as unknown as OlderMicroservice;
  if (patched.has(base)) return;
  const { selectContextModule } = base;
  if (!selectContextModule) throw unknownNest('its microservices are out of reach');
  patched.add(base);
  base.selectContextModule = function (): void {
    selectContextModule.call(this);
    const server = this.serverInstance ?? this.server;
    if (server) serverListeners.get(this.container)?.(server);
  };
}

function unknownNest(cause: string): Error {
  let version = 'This version of Nest';
  try {
    version = `Nest ${createRequire(join(process.cwd(), 'app'))('@nestjs/core/package.json').version}`;
  } catch {
    // A bundled app has no package to ask.
  }
  return new RateLimitConfigError(
    `${version} does not work as nestjs-sluice expects (${cause}), so limits would not hold. Upgrade nestjs-sluice.`,
  );
}

/** Binds and calls a handler of our own, and throws unless each of the above has done its part. */
export async function checkInternals(
  nest: ExternalContextCreator,
  modules: ModulesContainer,
): Promise<void> {
  class Probe {
    @Get() run(): void {}
  }
  const probe = new Probe();
  const missing = new Set(['guards', 'interceptors', 'filters', 'routes', 'providers']);
  const container = containerOf(nest);
  const find = finders.get(container) as FindHooks;
  finders.set(container, () => ({
    guards: () => [{ canActivate: () => missing.delete('guards') }],
    interceptors: () => [
      { intercept: () => (missing.delete('interceptors'), throwError(() => probe)) },
    ],
    filters: () => [{ exceptionMetatypes: [Probe], func: () => missing.delete('filters') }],
  }));
  try {
    const call = nest.create(probe, probe.run, 'run');
    finders.set(container, find);
    await call();
    if (kindsOf(probe.run, true).includes('http')) missing.delete('routes');
    if (classesIn(modules, false).length > 0) missing.delete('providers');
  } catch (error) {
    throw unknownNest(causeOf(error));
  }
  if (missing.size > 0) throw unknownNest(`its ${[...missing].join(' and ')} are out of reach`);
}
