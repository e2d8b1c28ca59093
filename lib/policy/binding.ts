import type { PolicyEntry } from './policy-entry.js';
import type { Cost, RuleChoice } from './policy.js';

/** Where a policy is bound. The higher, the nearer to the handler. */
export const Level = { edge: 0, global: 1, class: 2, method: 3 } as const;

/** A policy as it applies in one place: the edge, a handler, or a call from code. */
export interface Binding {
  readonly entry: PolicyEntry;
  /** What stands before a caller's id in the key of its counter. */
  readonly prefix: string;
  /** In place of the policy's own. */
  readonly cost: Cost | undefined;
  /** In place of the plan, the tier and the policy's own. */
  readonly ruleChoice?: RuleChoice;
  /** For keeping a caller's books, which go on under a ban. */
  readonly ignoresBans?: boolean;
  readonly level: (typeof Level)[keyof typeof Level];
}

/**
 * The moment at which a request's policies are decided. In the two tentative ones the app has not
 * accepted the caller, so its functions may well fail.
 */
export type Stage = 'edge' | 'beforeGuards' | 'rejected' | 'afterGuards' | 'handler';

export function isTentative(stage: Stage): boolean {
  return stage === 'beforeGuards' || stage === 'rejected';
}

export function costIn({ cost, entry }: Binding): Cost | undefined {
  return cost ?? entry.current.cost;
}

function costed(bindings: readonly Binding[]): readonly Binding[] {
  const reserving = bindings.filter((binding) => typeof costIn(binding) === 'function');
  return reserving.length > 0
    ? reserving
    : bindings.filter((binding) => costIn(binding) !== undefined);
}

/**
 * Where a settlement that names no policy goes. One in tokens must not be charged to a policy that
 * counts requests, so it is those whose cost is a function, or else a number, or else the nearest.
 */
export function meteredAmong(bindings: readonly Binding[]): PolicyEntry[] {
  // Trying a policy out in shadow mode takes no settlement from one that is enforced.
  const enforced = bindings.filter(({ entry }) => entry.current.mode === 'enforce');
  const metered = [...costed(bindings), ...costed(enforced)];
  const isNearest = (binding: Binding): boolean =>
    bindings.every(({ level }) => level <= binding.level);
  return (metered.length > 0 ? metered : bindings.filter(isNearest)).map(({ entry }) => entry);
}
