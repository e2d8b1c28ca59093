// Where a caller stands under one policy, against the limits that its requests get.
import type { Caller } from '../callers/caller.js';
import { GivenCaller } from '../callers/given-caller.js';
import type { Engine } from '../limiter/engine.js';
import { RateLimitPolicies, type OverrideInfo } from '../limiter/api/rate-limit-policies.js';
import { peekAt } from '../limiter/api/usage.js';
import type { LimitOutcome } from '../model/decision.js';
import type { CallerInfo, Identity } from '../model/identity.js';
import type { Limit } from '../model/limit.js';
import { DAY_MS } from '../calendar/time-zone.js';
import { Level } from '../policy/binding.js';
import { isCalendar } from '../policy/parse/limits.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { Report, SeenTerms } from '../telemetry/report.js';
import { whyNoEffect } from './no-effect.js';

export interface Standing {
  readonly policy: string;
  readonly caller: CallerInfo;
  readonly override: OverrideInfo | undefined;
  /** What the limits come from, in words. */
  readonly source: string;
  readonly limits: (LimitOutcome & { period: string | undefined; soft: boolean })[];
  readonly credits: number;
  /** A store keeps a pause as a block, so under a rule with a block it could be either. */
  readonly hold: 'Paused' | 'Blocked or paused' | undefined;
  /** Whether its next request would be refused, if the policy has an effect. */
  readonly refuses: boolean;
  readonly retryAfterMs: number;
  readonly degraded: boolean;
  readonly noEffect: string | undefined;
  readonly warnings: string[];
}

interface Terms extends SeenTerms {
  readonly doubt?: string;
}

function seenIn({ policies, nearLimit }: Report, name: string, id: string): SeenTerms | undefined {
  const top = policies.find(({ policy }) => policy === name);
  const ranked = top ? [...top.byRequests, ...top.byRefusals, ...top.byShadowRefusals] : [];
  return (
    ranked.find((caller) => caller.id === id) ??
    nearLimit.find(({ policy, caller }) => policy === name && caller.id === id)
  );
}

/** A tier or a plan may come with the key or the request, so the latest request knows best. */
async function termsOf(
  engine: Engine,
  entry: PolicyEntry,
  caller: GivenCaller,
  identity: Identity,
  seen: SeenTerms | undefined,
): Promise<Terms> {
  const { hasTiers, plan: hasPlans } = entry.current;
  const country = caller.country() ?? seen?.country;
  if (!hasTiers && !hasPlans) return { country };
  if (caller.tier === undefined && (seen?.tier ?? seen?.plan)) return { ...seen, country };
  const { tier, plan, lookups } = await engine.plans.find(entry, caller, identity);
  const isKnown = tier ?? plan ?? seen ?? caller.apiKey() ?? (identity.kind === 'ip' || undefined);
  const doubt = lookups.some(({ failed }) => failed)
    ? "The app's look-up of its plan or tier has failed, so its real limits may differ."
    : isKnown
      ? undefined
      : 'No tier or plan was found for it, and no recent request tells of one. If that comes with its key, look the key up.';
  return { tier, plan: plan?.text, country, doubt };
}

/** In words, where a length of time would not be exact. */
function periodOf(limit: Limit): string | undefined {
  if (limit.periods)
    return limit.monthly ? 'monthly period' : `period of ${limit.window / DAY_MS} d`;
  return isCalendar(limit) ? `calendar ${limit.monthly ? 'month' : 'day'}` : undefined;
}

export async function standingUnder(
  engine: Engine,
  entry: PolicyEntry,
  given: Caller,
  report: Report,
): Promise<Standing> {
  const { name, current, prefix } = entry;
  const policies = new RateLimitPolicies(engine);
  const [, identity] = await policies.find(name, given);
  const { caller, override } = await policies.lookUp(name, identity.toInfo());
  const source = new GivenCaller(given, engine.callers);
  const seen = seenIn(report, name, identity.id);
  const { tier, plan, country, doubt } = await termsOf(engine, entry, source, identity, seen);

  const planned = plan === undefined ? undefined : current.planned(plan);
  const ruleChoice = planned?.ruleChoice ?? current.choiceFor(tier);
  const [decision] = await peekAt(
    [{ entry, prefix, ruleChoice, cost: undefined, level: Level.method }],
    new GivenCaller({ id: identity.id, country }, engine.callers),
    engine,
  );
  const [check] = decision.checks;
  const hasTier = !planned && tier !== undefined && current.tierNames.includes(tier);
  const isStray = !planned && tier !== undefined && !hasTier;
  const planMode = override ? undefined : planned?.mode;
  return {
    policy: name,
    caller,
    override,
    source: override
      ? 'Its override'
      : planned
        ? 'Its plan'
        : hasTier
          ? `Tier ${tier}`
          : 'Base limit',
    limits: decision.limits.map((outcome, index) => ({
      ...outcome,
      period: periodOf(check.rule.limits[index]),
      soft: check.rule.limits[index].soft,
    })),
    credits: check?.credits?.left ?? 0,
    hold: check?.blockedMs ? (check.rule.blockMs > 0 ? 'Blocked or paused' : 'Paused') : undefined,
    refuses: check?.fits === false,
    retryAfterMs: decision.retryAfterMs,
    degraded: check?.isDegraded ?? false,
    noEffect:
      planMode && planMode !== 'enforce'
        ? `its plan has the mode ${planMode}`
        : whyNoEffect(engine, entry, caller, planMode),
    warnings: [
      isStray &&
        `There is no tier '${tier}', so the base limit holds. The tiers are ${current.tierNames.join(', ')}.`,
      !override && doubt,
    ].filter((warning) => typeof warning === 'string'),
  };
}
