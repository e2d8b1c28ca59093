import type { Type } from '@nestjs/common';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { Cost, Policy } from '../../policy/policy.js';
import type { TransportName } from '../module-options.js';
import type { HandlerKind } from './handlers.js';

/** Where a policy is bound. The higher, the nearer to the handler. */
export const Level = { edge: 0, global: 1, class: 2, method: 3 } as const;

/** A policy as it applies to one handler. */
export interface Use {
  readonly entry: PolicyEntry;
  readonly prefix: string;
  readonly cost: Cost | undefined;
  readonly level: (typeof Level)[keyof typeof Level];
}

/** All that start-up can work out for one handler. */
export interface Route {
  /** For messages. */
  readonly place: string;
  readonly type: Type;
  readonly handler: object;
  readonly kind: HandlerKind;
  readonly transport: TransportName;
  readonly uses: readonly Use[];
  /** Whether a policy needs to know when and how the handler ends. */
  readonly watchesEnd: boolean;
  /** Known at the first request, once the app has bound its global guards. */
  hasOtherGuards?: boolean;
}

export function needsEnd({ holdsSlots, count }: Policy): boolean {
  return holdsSlots || count !== 'all';
}

function statesCost({ cost, entry }: Use): boolean {
  return (cost ?? entry.current.cost ?? 1) !== 1;
}

/**
 * Where a handler's settlement goes. One in tokens must not be charged to a policy that counts
 * requests, so it is the nearest that state a cost, or if none does, the nearest of all.
 */
export function meteredPolicies(uses: readonly Use[]): PolicyEntry[] {
  const nearest = (among: readonly Use[]): Use[] =>
    among.filter((use) => among.every(({ level }) => level <= use.level));
  const costed = uses.filter(statesCost);
  // Trying a policy out in shadow mode takes no settlement from one that is enforced.
  const enforced = costed.filter(({ entry }) => entry.current.mode === 'enforce');
  return [...nearest(costed.length > 0 ? costed : uses), ...nearest(enforced)].map(
    ({ entry }) => entry,
  );
}
