// Reads a caller's usage, and charges nothing.
import { boundsAt } from '../../algorithms/fixed-window.js';
import type { GivenCaller } from '../../callers/given-caller.js';
import { tightestOutcome, type LimitOutcome } from '../../model/decision.js';
import { isCalendar, longestIn, ruleLike, type Limit } from '../../model/limit.js';
import type { Binding } from '../../policy/binding.js';
import type { Store } from '../../stores/store.js';
import type { Engine } from '../engine.js';
import { hasNoAnswer } from '../request/check-factory.js';
import type { PolicyCheck } from '../request/policy-check.js';
import { TrackedDecision } from '../request/tracked-decision.js';

/** Where a caller stands against one limit. */
export interface Usage {
  readonly policy: string;
  /** As in the IETF headers. */
  readonly name: string;
  readonly quota: number;
  readonly used: number;
  /** The quota that is left, without credits. */
  readonly remaining: number;
  /** What can be spent after that. Only a policy's longest limit has any. */
  readonly credits: number;
  /** What credits have paid for in this period. It is not part of `used`. */
  readonly creditsUsed: number;
  /** Use past a hard limit and its credits, which a grant pays first. */
  readonly debt: number;
  /** When the limit resets or its calendar period ends, in milliseconds since the epoch. */
  readonly resetAt: number;
  /** Read without Redis, or while the caller's plan or tier could not be looked up. */
  readonly degraded: boolean;
}

type Parts = Pick<Engine, 'registry' | 'checkFactory' | 'store' | 'ledger'>;

function peeked(...checks: PolicyCheck[]): TrackedDecision {
  return new TrackedDecision(checks, undefined, { peeked: true });
}

/** The decision of the route that has the least left. */
function fullest(checks: readonly PolicyCheck[]): TrackedDecision {
  const decisions = checks.map((check) => peeked(check));
  const tightest = tightestOutcome(decisions.flatMap(({ limits }) => limits));
  const found = decisions.find(({ limits }) => !tightest || limits.includes(tightest));
  return found ?? peeked();
}

/** A decision for each policy. All look-ups finish first, so that the reads share one batch. */
export async function peekAt(
  bindings: readonly Binding[],
  caller: GivenCaller,
  { checkFactory, store }: Pick<Parts, 'checkFactory' | 'store'>,
): Promise<TrackedDecision[]> {
  const checks = await Promise.all(bindings.map((one) => checkFactory.forAllRoutes(one, caller)));
  const toRead = checks.flat().filter(({ deniedMs }) => deniedMs === 0);
  await Promise.all(toRead.map(async (check) => store.peek(check)));
  return checks.map(fullest);
}

/** A customer who has used nothing yet still has a billing date. */
export function resetTimeOf(limit: Limit, { used, resetAt }: LimitOutcome): number {
  return used === 0 && isCalendar(limit) ? boundsAt(resetAt, limit)[1] : resetAt;
}

function usagesIn({ source, outcomes, credits, planOrTier, rule }: PolicyCheck): Usage[] {
  if (!source) return [];
  const shown = rule.limits.slice(0, rule.limits.length - rule.unshown);
  return shown.map((limit, position) => {
    const { policy, name, quota, used, remaining } = outcomes[position];
    const own = position === longestIn(shown) ? credits : undefined;
    return {
      policy,
      name,
      quota,
      used,
      remaining,
      credits: own?.left ?? 0,
      creditsUsed: own?.used ?? 0,
      debt: own?.debt ?? 0,
      resetAt: resetTimeOf(limit, outcomes[position]),
      degraded: source !== 'store' || (planOrTier?.lookups.some(hasNoAnswer) ?? false),
    };
  });
}

/** Under `outage: 'allow'` and `'deny'` a check has no figures, so show the last ones from Redis. */
async function withLastSeen(check: PolicyCheck, store: Store): Promise<void> {
  if (check.source !== 'none') return;
  check.answerAs(await store.peek(check.unanswered(ruleLike(check.rule, { outage: 'local' }))));
}

export async function usageOf(caller: GivenCaller, parts: Parts): Promise<Usage[]> {
  // This throws for a caller that names nobody.
  await caller.ids();
  const named = parts.registry.all.filter(({ context }) => !context.inline);
  const counts = await Promise.all(named.map((entry) => caller.isCountedBy(entry)));
  const bindings = named
    .flatMap(({ name }, index) => (counts[index] ? parts.registry.plainCall(name) : []))
    .map((binding) => ({ ...binding, ignoresBans: true }));
  const checks = (await peekAt(bindings, caller, parts)).flatMap((decision) => decision.checks);
  await Promise.all(checks.map((check) => withLastSeen(check, parts.store)));
  // A peek shows a debt as paid if credits can pay it. That must still hold when its period has ended.
  const spending = checks.filter(({ credits, source }) => credits?.used && source === 'store');
  await Promise.all(spending.map(async (check) => parts.ledger.collectDebt(check)));
  return checks.flatMap(usagesIn);
}
