import type { Cost } from './parse/policy-fields.js';
import type { PolicyEntry } from './policy-entry.js';
import type { RuleChoice } from './policy.js';

/** Where a policy is bound. A higher level is nearer to the handler. */
export const Level = { edge: 0, global: 1, class: 2, method: 3 } as const;

/** A policy as it applies in one place: the edge, a handler, or a call from code. */
export interface Binding {
  readonly entry: PolicyEntry;
  /** The key of a counter is this and the caller's id. */
  readonly prefix: string;
  /** Replaces the policy's cost. */
  readonly cost: Cost | undefined;
  /** Replaces the caller's plan or tier, and the policy's limit. */
  readonly ruleChoice?: RuleChoice;
  /** Set for charges and settlements, which count even for a banned caller. */
  readonly ignoresBans?: boolean;
  /** Set for work that is already done, which a lower override must not keep credits from paying. */
  readonly isOwed?: boolean;
  readonly level: (typeof Level)[keyof typeof Level];
}

export function bind(
  entry: PolicyEntry,
  level: Binding['level'],
  cost?: Cost,
  ruleChoice?: RuleChoice,
): Binding {
  return { entry, prefix: entry.prefix, cost, level, ruleChoice };
}

/** The point in a request at which policies are decided. */
export type Stage = 'edge' | 'beforeGuards' | 'rejected' | 'afterGuards' | 'handler';

/** In these stages the app has not accepted the caller, so its functions are expected to fail. */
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
 * Chooses the policies for a settlement that names none: those with a cost function, else those with
 * a fixed cost, else the nearest. So tokens are not charged to a policy that counts requests.
 */
export function meteredAmong(bindings: readonly Binding[]): PolicyEntry[] {
  // A policy in shadow mode must not take the settlement away from an enforced one.
  const enforced = bindings.filter(({ entry }) => entry.current.mode === 'enforce');
  const metered = [...costed(bindings), ...costed(enforced)];
  const isNearest = (binding: Binding): boolean =>
    bindings.every(({ level }) => level <= binding.level);
  return (metered.length > 0 ? metered : bindings.filter(isNearest)).map(({ entry }) => entry);
}

/** What a caller owes is judged by its own limit, whatever bans it or lowers that for now. */
export function asOwed(binding: Binding): Binding {
  return { ...binding, ignoresBans: true, isOwed: true };
}
