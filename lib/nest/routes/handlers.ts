import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { TransportName } from '../module-options.js';

export type HostModule = NonNullable<ReturnType<ModulesContainer['get']>>;

/** A GraphQL field is one below the root. An event is a microservice message that has no reply. */
export type HandlerKind = 'http' | 'graphql' | 'subscription' | 'field' | 'ws' | 'rpc' | 'event';

export const TRANSPORT_OF: Readonly<Record<HandlerKind, TransportName>> = {
  http: 'http',
  graphql: 'graphql',
  subscription: 'graphql',
  field: 'graphql',
  ws: 'ws',
  rpc: 'rpc',
  event: 'rpc',
};

export interface Method {
  readonly name: string;
  readonly handler: object;
  /** The class that defines it, which may be a base class. */
  readonly owner: Type;
  /** Empty for a method that Nest never calls. */
  readonly kinds: readonly HandlerKind[];
}

/** A controller, a provider, or an enhancer, on which a limit can only be a mistake. */
export interface Host {
  readonly type: Type;
  readonly module: HostModule;
  /** The class, then its base classes. */
  readonly lineage: readonly Type[];
  readonly methods: readonly Method[];
}

// These are the keys that Nest's optional packages write, which we must not import.
const GRAPHQL_ROOTS = new Map<unknown, HandlerKind>([
  ['Query', 'graphql'],
  ['Mutation', 'graphql'],
  ['Subscription', 'subscription'],
]);
const EVENT_HANDLER = 2;

function kindsOf(handler: object, isController: boolean): HandlerKind[] {
  const read = (key: string): unknown => Reflect.getMetadata(key, handler);
  const kinds: HandlerKind[] = [];
  if (isController && read('path') !== undefined) kinds.push('http');
  if (isController && read('microservices:pattern'))
    kinds.push(read('microservices:handler_type') === EVENT_HANDLER ? 'event' : 'rpc');
  if (!isController && read('websockets:message_mapping')) kinds.push('ws');
  const root = GRAPHQL_ROOTS.get(read('graphql:resolver_type'));
  if (read('graphql:resolve_property') || read('graphql:resolve_reference')) kinds.push('field');
  else if (root) kinds.push(root);
  return kinds;
}

function lineageOf(type: Type): Type[] {
  const base = Object.getPrototypeOf(type) as Type;
  return base?.prototype && base !== Object ? [type, ...lineageOf(base)] : [type];
}

function methodsOf(lineage: readonly Type[], isController: boolean): Method[] {
  const methods = new Map<string, Method>();
  for (const owner of lineage) {
    for (const name of Object.getOwnPropertyNames(owner.prototype)) {
      const handler: unknown = Object.getOwnPropertyDescriptor(owner.prototype, name)?.value;
      if (name === 'constructor' || typeof handler !== 'function' || methods.has(name)) continue;
      methods.set(name, { name, handler, owner, kinds: kindsOf(handler, isController) });
    }
  }
  return [...methods.values()];
}

/** @param built Whether providers exist yet. Only then is the class of a factory's product known. */
export function findHosts(modules: ModulesContainer, built: boolean): Host[] {
  const hosts: Host[] = [];
  for (const module of modules.values()) {
    for (const wrappers of [module.controllers, module.providers, module.injectables]) {
      for (const wrapper of wrappers.values()) {
        if (wrapper.isAlias || wrapper.isNotMetatype !== built) continue;
        const type = (
          built
            ? wrapper.instance && Object.getPrototypeOf(wrapper.instance)?.constructor
            : wrapper.metatype
        ) as Type | undefined;
        if (!type?.prototype || type === Object) continue;
        const lineage = lineageOf(type);
        hosts.push({
          type,
          module,
          lineage,
          methods: methodsOf(lineage, wrappers === module.controllers),
        });
      }
    }
  }
  return hosts;
}
