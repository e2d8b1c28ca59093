// Finds the app's classes and handlers, from Nest's private modules and metadata keys.
import type { Type } from '@nestjs/common';
import { MetadataScanner, type ModulesContainer } from '@nestjs/core';
import type { RouteInfo } from '../../limiter/api/route-info.js';
import { originOf, type Origin } from './declarations.js';

/** A field is a GraphQL field below the root. An event is a microservice message without a reply. */
export type HandlerKind =
  'http' | 'graphql' | 'subscription' | 'field' | 'ws' | 'rpc' | 'grpc' | 'event';

/** How a client names a handler. */
export type Address = Pick<RouteInfo, 'method' | 'path' | 'versions'>;

/** A controller, a provider or an enhancer. */
export interface AppClass {
  readonly type: Type;
  readonly module: Type;
  readonly isController: boolean;
}

export interface Method {
  readonly name: string;
  readonly handler: object;
  readonly origin: Origin;
  /** Empty for a method that Nest never calls. */
  readonly kinds: readonly HandlerKind[];
}

// These values and the keys below come from Nest's optional packages, which we must not import.
const GRAPHQL_ROOTS = new Map<unknown, HandlerKind>([
  ['Query', 'graphql'],
  ['Mutation', 'graphql'],
  ['Subscription', 'subscription'],
]);
const EVENT_HANDLER = 2;
const GRPC_TRANSPORT = 4;

export function patternsOf(handler: object): unknown[] {
  return Reflect.getMetadata('microservices:pattern', handler) ?? [];
}

export function kindsOf(handler: object, isController: boolean): HandlerKind[] {
  const read = (key: string): unknown => Reflect.getMetadata(key, handler);
  const kinds: HandlerKind[] = [];
  if (isController && read('path') !== undefined) kinds.push('http');
  if (isController && patternsOf(handler).length > 0) {
    const replying = read('microservices:transport') === GRPC_TRANSPORT ? 'grpc' : 'rpc';
    kinds.push(read('microservices:handler_type') === EVENT_HANDLER ? 'event' : replying);
  }
  if (!isController && read('websockets:message_mapping')) kinds.push('ws');
  const root = GRAPHQL_ROOTS.get(read('graphql:resolver_type'));
  if (read('graphql:resolve_property') || read('graphql:resolve_reference')) kinds.push('field');
  else if (root) kinds.push(root);
  return kinds;
}

function patternText(pattern: unknown, kind: HandlerKind): string {
  const { service, rpc } = Object(pattern);
  if (kind === 'grpc' && rpc) return `${service}/${rpc}`;
  return typeof pattern === 'object' ? JSON.stringify(pattern) : String(pattern);
}

/** For a handler of any transport but HTTP. */
export function addressesOf(type: Type, name: string, kind: HandlerKind): Address[] {
  const handler: object = type.prototype[name];
  const read = (key: string): string | undefined => Reflect.getMetadata(key, handler);
  if (kind === 'ws') return [{ method: 'message', path: patternText(read('message'), kind) }];
  if (kind === 'rpc' || kind === 'grpc' || kind === 'event') {
    const method = kind === 'rpc' ? 'message' : kind;
    return patternsOf(handler).map((one) => ({ method, path: patternText(one, kind) }));
  }
  const parent =
    read('graphql:resolver_type') ?? Reflect.getMetadata('graphql:resolver_type', type);
  const path = `${parent ?? type.name}.${read('graphql:resolver_name') ?? name}`;
  return [{ method: kind === 'field' ? kind : parent.toLowerCase(), path }];
}

/** @param ofValues Lists the classes of `useValue` and `useFactory` providers, and not the others. */
export function classesIn(modules: ModulesContainer, ofValues = false): AppClass[] {
  return [...modules.values()].flatMap(
    ({ metatype: module, controllers, providers, injectables }) =>
      [controllers, providers, injectables].flatMap((wrappers) =>
        [...wrappers.values()].flatMap(({ isAlias, isNotMetatype, instance, metatype }) => {
          if (isAlias || isNotMetatype !== ofValues) return [];
          const type = ofValues
            ? instance && Object.getPrototypeOf(instance)?.constructor
            : metatype;
          if (!type?.prototype || type === Object) return [];
          return { type, module, isController: wrappers === controllers };
        }),
      ),
  );
}

/** Returns the class, and then its base classes. */
export function lineageOf(type: Type): Type[] {
  const base = Object.getPrototypeOf(type) as Type;
  return base?.prototype && base !== Object ? [type, ...lineageOf(base)] : [type];
}

/** Includes inherited methods. */
export function methodsOf({ type, isController }: AppClass): Method[] {
  const lineage = lineageOf(type);
  return new MetadataScanner().getAllMethodNames(type.prototype).map((name) => {
    const handler: object = type.prototype[name];
    const origin = originOf(lineage, name, handler);
    return { name, handler, origin, kinds: kindsOf(handler, isController) };
  });
}
