import { Inject, Injectable } from '@nestjs/common';
import { DAY_MS } from '../calendar/time-zone.js';
import type { Caller, CallerFacts } from '../callers/caller.js';
import { GivenCaller } from '../callers/given-caller.js';
import { RateLimitPolicies, type OverrideInfo } from '../limiter/api/rate-limit-policies.js';
import { peekAt } from '../limiter/api/usage.js';
import type { Engine } from '../limiter/engine.js';
import type { LimitOutcome } from '../model/decision.js';
import { idOf, type CallerInfo } from '../model/identity.js';
import { isCalendar, type Limit } from '../model/limit.js';
import { ENGINE } from '../nest/tokens.js';
import { isShared } from '../policy/parse/policy-fields.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { Report, ReportedPlanDetails } from '../telemetry/report.js';
import { RateLimitConfigError } from '../util/errors.js';

type Parts = Pick<
  Engine,
  'config' | 'registry' | 'callers' | 'plans' | 'fleet' | 'telemetry' | 'checkFactory' | 'store'
>;

/** A caller under one policy. The API lists these as `standings`. */
interface PolicyStatus {
  readonly policy: string;
  readonly caller: CallerInfo;
  readonly override: OverrideInfo | undefined;
  /** Where the limits come from, in words. */
  readonly source: string;
  readonly limits: (LimitOutcome & { period: string | undefined; soft: boolean })[];
  readonly credits: number;
  /** A store keeps a pause as a block, so under a rule with a block it could be either. */
  readonly hold: string | undefined;
  /** Whether the next request would be refused, unless `noEffect` is set. */
  readonly refuses: boolean;
  readonly retryAfterMs: number;
  readonly degraded: boolean;
  readonly noEffect: string | undefined;
  readonly warnings: string[];
}

const FACT_OF_KIND = { user: 'user', org: 'org', apiKey: 'account' } as const;
const WARNINGS = {
  keyUnchecked: 'The app could not check this API key just now.',
  keyUnknown:
    'The app does not know this API key. Requests with it are counted as if they had no key.',
  planFailed: "The app's look-up of its plan or tier has failed, so its real limits may differ.",
  planUnknown:
    'No tier or plan was found for it, and no recent request tells of one. If that comes with its key, look the key up.',
};

/** The app's look-ups need a caller's text. A hashed id has lost it, but the label may be that text. */
function withText(caller: Caller): Caller {
  const { id, label, tier } = caller as Partial<CallerInfo> & CallerFacts;
  const named = Object.entries(FACT_OF_KIND).find(
    ([kind]) => typeof label === 'string' && idOf(kind as CallerInfo['kind'], label) === id,
  );
  return named ? { [named[1]]: label, tier } : caller;
}

/** The tier, plan and country of a caller's latest request, if it is a top caller or near a limit. */
function lastSeen(report: Report, name: string, id: string): ReportedPlanDetails | undefined {
  const top = report.policies.find(({ policy }) => policy === name);
  const ranked = top ? [...top.byRequests, ...top.byRefusals, ...top.byShadowRefusals] : [];
  const alert = report.nearLimit.find(({ policy, caller }) => policy === name && caller.id === id);
  return ranked.find((caller) => caller.id === id) ?? alert;
}

/** Names a window whose length in milliseconds would mislead. */
function periodOf(limit: Limit): string | undefined {
  if (limit.periods)
    return limit.monthly ? 'monthly period' : `period of ${limit.window / DAY_MS} d`;
  return isCalendar(limit) ? `calendar ${limit.monthly ? 'month' : 'day'}` : undefined;
}

/** Tells an operator which limits a caller's requests get, and how much of them it has used. */
@Injectable()
export class CallerStatus {
  constructor(
    @Inject(ENGINE) private readonly parts: Parts,
    @Inject(RateLimitPolicies) private readonly policies: RateLimitPolicies,
  ) {}

  /** @param first A policy to list first, even if the caller shares its counter with others. */
  async underAll(named: Caller, first?: PolicyEntry): Promise<object> {
    const { callers, fleet, registry, telemetry } = this.parts;
    const given = withText(named);
    const caller = new GivenCaller(given, callers);
    const at = fleet.clock();
    const key = callers.accounts.lookUp(caller);
    if (key && !(await key.value)) {
      const warning = key.failed ? WARNINGS.keyUnchecked : WARNINGS.keyUnknown;
      return { at, standings: [], warnings: [warning] };
    }
    // `ids` throws for a caller that names nobody.
    if (!first && caller.country() === undefined) await caller.ids();

    const report = await telemetry.report();
    const isRelevant = async (entry: PolicyEntry, status: PolicyStatus): Promise<boolean> => {
      const { kind } = status.caller;
      if (isShared(kind)) return false;
      if (kind === 'country') return caller.country() !== undefined;
      if (status.override || status.limits.some(({ used }) => used > 0)) return true;
      return !entry.context.inline && caller.isCountedBy(entry);
    };
    const entries = new Set([first ?? [], registry.all].flat());
    const found = [...entries].map(async (entry) => {
      try {
        const status = await this.under(entry, given, report);
        return entry === first || (await isRelevant(entry, status)) ? status : [];
      } catch (error) {
        // This policy finds nothing in the caller to count by.
        if (error instanceof RateLimitConfigError && entry !== first) return [];
        throw error;
      }
    });
    const standings = (await Promise.all(found)).flat();
    const warnings = standings.length > 0 ? [] : ['No policy counts such a caller.'];
    return { at, standings, warnings };
  }

  /** Says why a policy refuses none of a caller's requests, even under a ban. */
  whyNoEffect(
    entry: PolicyEntry,
    { kind, label }: CallerInfo,
    planMode?: string,
  ): string | undefined {
    const { name, current } = entry;
    if (planMode && planMode !== 'enforce') return `its plan has the mode ${planMode}`;
    if (!this.parts.config.enabled) return 'rate limiting is turned off';
    if (current.mode === 'off') return `${name} is off`;
    const address = kind === 'ip' ? this.parts.callers.address(label.split('/')[0]) : undefined;
    if (address && current.exempt?.(address.text)) return `${name} exempts this address`;
    const isFallback = kind === 'ip' && !isShared(current.by[0]);
    const isCounted = kind === 'key' || current.by.includes(kind) || isFallback;
    if (!isCounted) return `${name} does not count this kind of caller`;
    return (planMode ?? current.mode) === 'shadow' ? `${name} is in shadow mode` : undefined;
  }

  private async under(entry: PolicyEntry, given: Caller, report: Report): Promise<PolicyStatus> {
    const { name, current } = entry;
    const { callers, registry } = this.parts;
    const { caller, override } = await this.policies.lookUp(name, given);
    const named = new GivenCaller(given, callers);
    const seen = lastSeen(report, name, caller.id);
    const { tier, plan, warning } = await this.planOrTier(entry, named, seen);
    const planned = plan === undefined ? undefined : current.parsedPlan(plan);
    const ruleChoice = planned?.ruleChoice ?? current.choiceFor(tier);
    const country = named.country() ?? seen?.country;
    const byId = new GivenCaller({ id: caller.id, country }, callers);
    const [binding] = registry.plainCall(name);
    const [decision] = await peekAt([{ ...binding, ruleChoice }], byId, this.parts);
    const [check] = decision.checks;

    const warnings = warning && !override ? [warning] : [];
    let source = planned ? 'Its plan' : 'Base limit';
    if (!planned && tier !== undefined) {
      const tiers = current.tierNames.join(', ');
      const noSuchTier = `There is no tier '${tier}', so the base limit holds. The tiers are ${tiers}.`;
      if (current.tierNames.includes(tier)) source = `Tier ${tier}`;
      else warnings.unshift(noSuchTier);
    }
    const hold = check?.rule.blockMs ? 'Blocked or paused' : 'Paused';
    return {
      policy: name,
      caller,
      override,
      source: override ? 'Its override' : source,
      limits: decision.limits.map((outcome, index) => {
        const limit = check.rule.limits[index];
        return { ...outcome, period: periodOf(limit), soft: limit.soft };
      }),
      credits: check?.credits?.left ?? 0,
      hold: check?.blockedMs ? hold : undefined,
      refuses: check?.fits === false,
      retryAfterMs: decision.retryAfterMs,
      degraded: check?.isDegraded ?? false,
      noEffect: this.whyNoEffect(entry, caller, override ? undefined : planned?.mode),
      warnings,
    };
  }

  /** A tier or plan may depend on the request, so the latest request comes before a new look-up. */
  private async planOrTier(
    entry: PolicyEntry,
    caller: GivenCaller,
    seen: ReportedPlanDetails | undefined,
  ): Promise<ReportedPlanDetails & { warning?: string }> {
    if (!entry.current.hasTiers && !entry.current.plan) return {};
    if (caller.tier === undefined && (seen?.tier ?? seen?.plan)) return seen;
    const identity = await caller.identityUnder({ entry });
    const { tier, plan, lookups } = await this.parts.plans.find(entry, caller, identity);
    const found = { tier, plan: plan?.text };
    if (lookups.some(({ failed }) => failed)) return { ...found, warning: WARNINGS.planFailed };
    const isKnown = tier ?? plan ?? seen ?? caller.apiKey() ?? identity.kind === 'ip';
    return isKnown ? found : { warning: WARNINGS.planUnknown };
  }
}
