import type { Type } from '@nestjs/common';
import { RateLimitConfigError } from '../../util/errors.js';
import { kindsOf, type AppClass, type HandlerKind } from '../internals.js';
import { declarationsOn, originOf, type Origin } from './declarations.js';

export interface Method {
  readonly name: string;
  readonly origin: Origin;
  readonly kinds: readonly HandlerKind[];
}

/** A controller, a provider, or an enhancer, on which a limit can only be a mistake. */
export interface Host extends AppClass {
  /** The class, then its base classes. */
  readonly lineage: readonly Type[];
  readonly methods: readonly Method[];
}

function lineageOf(type: Type): Type[] {
  const base = Object.getPrototypeOf(type) as Type;
  return base?.prototype && base !== Object ? [type, ...lineageOf(base)] : [type];
}

/** A class's methods, inherited ones too, each with the class that defines it. */
export function methodsOf(type: Type): (Origin & { readonly handler: object })[] {
  const methods = new Map<string, Origin & { handler: object }>();
  for (const owner of lineageOf(type)) {
    for (const name of Object.getOwnPropertyNames(owner.prototype)) {
      const handler: unknown = Object.getOwnPropertyDescriptor(owner.prototype, name)?.value;
      if (name === 'constructor' || typeof handler !== 'function' || methods.has(name)) continue;
      methods.set(name, { name, handler, owner });
    }
  }
  return [...methods.values()];
}

/** A class decorator may put limits on a method that its class only inherits. */
function declarerOf(lineage: readonly Type[], owner: Type, name: string): Type {
  const [declarer = owner, other] = lineage
    .slice(0, lineage.indexOf(owner) + 1)
    .filter((type) => declarationsOn(type, name).length > 0);
  if (!other) return declarer;
  throw new RateLimitConfigError(
    `The limits on ${other.name}.${name} would never take effect, since ${declarer.name} puts others on the same method. Override the method there, or decorate the class.`,
  );
}

export function hostOf(found: AppClass): Host {
  const lineage = lineageOf(found.type);
  const methods = methodsOf(found.type).map(({ name, handler, owner }) => ({
    name,
    origin: originOf(handler, { owner: declarerOf(lineage, owner, name), name }),
    kinds: kindsOf(handler, found.isController),
  }));
  return { ...found, lineage, methods };
}
