import type { Identity } from '../model/identity.js';
import type { KnownCaller } from '../policy/policy-options.js';

const TRAPS = ['get', 'has', 'ownKeys', 'getOwnPropertyDescriptor'] as const;

/** Wraps an object in a proxy that calls `onRead` whenever the object is read. */
export function watched<Value>(value: Value, onRead: (property: unknown) => void): Value {
  if (typeof value !== 'object' || value === null) return value;
  const handler: ProxyHandler<object> = {};
  for (const trap of TRAPS) {
    handler[trap] = (...args: unknown[]): never => {
      onRead(args[1]);
      return Reflect.apply(Reflect[trap], undefined, args) as never;
    };
  }
  return new Proxy(value, handler) as Value;
}

/** Learns which facts of a caller a function reads. Callers who agree in those share an answer. */
export class FactReads {
  constructor(readonly facts: (keyof KnownCaller)[]) {}

  /** The cache key: the counter's id, and the facts that may differ between its requests. */
  keyOf(caller: KnownCaller, { id, kind }: Identity): string {
    const own = ownFact(kind);
    const varying = this.facts.filter((fact) => fact !== own && caller[fact] !== undefined);
    // With only a hashed id the function cannot see the caller's name, so cache that answer
    // separately.
    const start = own && caller[own] === undefined ? `?${id}` : id;
    return varying.length === 0 ? start : start + JSON.stringify(caller, varying);
  }

  /** The caller to give to the function. It calls `onNewFact` for a fact that its key lacks. */
  watch(caller: KnownCaller, { kind }: Identity, onNewFact: () => void): KnownCaller {
    const inKey = [...this.facts, ownFact(kind)];
    return watched(caller, (property) => {
      const fact = property as keyof KnownCaller;
      if (inKey.includes(fact) || !Object.hasOwn(caller, fact)) return;
      if (!this.facts.includes(fact)) this.facts.push(fact);
      onNewFact();
    });
  }
}

/** The fact that a counter's id stands for. An `ip` has none, since its id may be a whole network. */
function ownFact(kind: Identity['kind']): keyof KnownCaller | undefined {
  return kind === 'ip' || kind === 'server' || kind === 'global' ? undefined : kind;
}
