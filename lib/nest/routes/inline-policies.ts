import type { Type } from '@nestjs/common';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { PolicyRegistry } from '../../policy/policy-registry.js';
import { declarationsAt, type Declaration, type Origin } from './declarations.js';
import { lineageOf, methodsOf, type AppClass } from './discovery.js';

function declaresInline(owner: Type): boolean {
  return [undefined, ...Object.getOwnPropertyNames(owner.prototype)]
    .flatMap((method) => declarationsAt({ owner, method }))
    .some((declaration) => declaration.kind === 'limit' && typeof declaration.policy !== 'string');
}

/** Returns the first of `name`, `name#2`, `name#3`... that is free. */
export function freeName(name: string, isTaken: (name: string) => boolean): string {
  let candidate = name;
  for (let ordinal = 2; isTaken(candidate); ordinal++) candidate = `${name}#${ordinal}`;
  return candidate;
}

/** Names the inline policies. A name is part of a counter's key, so all instances must agree on it. */
export class InlinePolicies {
  private readonly classNames = new Map<Type, string>();
  private readonly entries = new Map<Declaration, PolicyEntry>();

  constructor(private readonly registry: PolicyRegistry) {}

  /** Classes that share a name get their module's name in front, and base classes a subclass's too. */
  nameClasses(classes: readonly AppClass[]): void {
    const longNames = new Map<Type, string>();
    for (const appClass of classes) {
      const { type, module } = appClass;
      const mixins = methodsOf(appClass).map(({ origin }) => origin.owner);
      for (const owner of new Set([...lineageOf(type), ...mixins])) {
        if (longNames.has(owner) || this.classNames.has(owner) || !declaresInline(owner)) continue;
        longNames.set(owner, [...new Set([module.name, type.name, owner.name])].join('/'));
      }
    }
    const shortNames = [...longNames.keys()].map(({ name }) => name);
    const isTaken = (name: string): boolean => [...this.classNames.values()].includes(name);
    for (const [owner, longName] of longNames) {
      const isUnique = owner.name && shortNames.filter((name) => name === owner.name).length === 1;
      this.classNames.set(owner, freeName(isUnique ? owner.name : longName, isTaken));
    }
  }

  /** A declaration has one entry, however many classes inherit it. */
  entryFor(
    declaration: Declaration & { kind: 'limit' },
    origin: Origin,
    place: string,
  ): PolicyEntry {
    const { registry, entries } = this;
    const { policy } = declaration;
    if (typeof policy === 'string') return registry.get(policy, `The policy of ${place}`);
    let entry = entries.get(declaration);
    if (!entry) {
      const wanted = [this.classNames.get(origin.owner), origin.method].filter(Boolean).join('.');
      const name = freeName(wanted, (candidate) => registry.find(candidate) !== undefined);
      entry = registry.add(name, policy, `${place}: policy`, true);
      entries.set(declaration, entry);
    }
    return entry;
  }
}
