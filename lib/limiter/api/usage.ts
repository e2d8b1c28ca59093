// Where a caller stands, with nothing charged.
import { boundsAt } from '../../algorithms/fixed-window.js';
import type { GivenCaller } from '../../callers/given-caller.js';
import { tightestOutcome } from '../../model/decision.js';
import { longestIn, ruleLike, type Limit } from '../../model/limit.js';
import type { Binding } from '../../policy/binding.js';
import { isCalendar } from '../../policy/parse/limits.js';
import { bindingsOf } from './arguments.js';
import { checkFor, type PolicyCheck } from '../request/policy-check.js';
import type { Engine } from '../engine.js';
import { TrackedDecision } from '../request/tracked-decision.js';

/** Where a caller stands against one limit. */
export interface Usage {
  readonly policy: string;
  /** The limit's name. */
  readonly name: string;
  readonly quota: number;
  readonly used: number;
  /** Of the quota. */
  readonly remaining: number;
  /** What can be spent after that. Only a policy's longest limit has any. */
  readonly credits: number;
  /** When the limit is whole again or its calendar period ends, in milliseconds since the epoch. */
  readonly resetAt: number;
  /** Read without Redis, or while the caller's plan or tier could not be looked up. */
  readonly degraded: boolean;
}

/** One check for each counter of a policy: under `perRoute`, each route has its own. */
export async function checksOf(
  binding: Binding,
  caller: GivenCaller,
  engine: Engine,
): Promise<PolicyCheck[]> {
  const prefixes = [binding.prefix, ...binding.entry.routePrefixes];
  const checks = prefixes.map(async (prefix) => checkFor({ ...binding, prefix }, caller, engine));
  return (await Promise.all(checks)).flatMap((check) => check ?? []);
}

function fullest(checks: readonly PolicyCheck[]): TrackedDecision {
  const decisions = checks.map(
    (check) => new TrackedDecision([check], undefined, { peeked: true }),
  );
  const binding = tightestOutcome(decisions.flatMap(({ limits }) => limits));
  return (
    decisions.find(({ limits }) => binding && limits.includes(binding)) ??
    decisions[0] ??
    new TrackedDecision([], undefined, { peeked: true })
  );
}

/** A decision for each policy. The look-ups end first, so that the store is asked once. */
export async function peekAt(
  bindings: readonly Binding[],
  caller: GivenCaller,
  engine: Engine,
): Promise<TrackedDecision[]> {
  const checks = await Promise.all(bindings.map((binding) => checksOf(binding, caller, engine)));
  await Promise.all(checks.flat().map((check) => engine.ledger.peek(check)));
  return checks.map(fullest);
}

/** A customer who has used nothing yet still has a billing date. */
function endOfUnused(limit: Limit, now: number): number {
  return isCalendar(limit) ? boundsAt(now, limit)[1] : now;
}

function usagesIn({ source, outcomes, credits, unsure, rule }: PolicyCheck): Usage[] {
  if (!source) return [];
  const shown = rule.limits.slice(0, rule.limits.length - rule.unshown);
  return shown.map((limit, position) => {
    const { policy, name, quota, used, remaining, resetAt } = outcomes[position];
    return {
      policy,
      name,
      quota,
      used,
      remaining,
      credits: (position === longestIn(shown) && credits?.left) || 0,
      resetAt: used > 0 ? resetAt : endOfUnused(limit, resetAt),
      degraded: unsure || source !== 'store',
    };
  });
}

/** The outage modes that count nothing have no figures. The fallback has those that Redis last gave. */
async function withLastSeen(check: PolicyCheck, { store }: Engine): Promise<void> {
  if (check.source !== 'none') return;
  check.answerAs(await store.peek(check.askedAgain(ruleLike(check.rule, { outage: 'local' }))));
}

export async function usageOf(caller: GivenCaller, engine: Engine): Promise<Usage[]> {
  await caller.ids();
  const named = engine.registry.all.filter(({ context }) => !context.inline);
  const counts = await Promise.all(named.map((entry) => caller.isCountedBy(entry)));
  const bindings = named
    .flatMap(({ name }, index) => (counts[index] ? bindingsOf(engine.registry, name) : []))
    .map((binding) => ({ ...binding, ignoresBans: true }));
  const checks = (await peekAt(bindings, caller, engine)).flatMap((decision) => decision.checks);
  await Promise.all(checks.map((check) => withLastSeen(check, engine)));
  return checks.flatMap(usagesIn);
}
