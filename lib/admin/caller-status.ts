import { Inject, Injectable } from '@nestjs/common';
import { DAY_MS } from '../calendar/time-zone.js';
import type { Caller, CallerFacts } from '../callers/caller.js';
import { GivenCaller } from '../callers/given-caller.js';
import { RateLimitPolicies, type OverrideInfo } from '../limiter/api/rate-limit-policies.js';
import { RateLimiter } from '../limiter/api/rate-limiter.js';
import { peekAt, resetTimeOf } from '../limiter/api/usage.js';
import type { Engine } from '../limiter/engine.js';
import type { PolicyCheck } from '../limiter/request/policy-check.js';
import { NEVER_EXPIRES, splitLots, sumOf } from '../model/credits.js';
import type { LimitOutcome } from '../model/decision.js';
import { Identity, type CallerInfo } from '../model/identity.js';
import { isCalendar, isShort, NO_RULE, type Limit } from '../model/limit.js';
import { ENGINE } from '../nest/tokens.js';
import { withChanges } from '../policy/changes.js';
import { isShared, tierName } from '../policy/parse/policy-fields.js';
import { limitText } from '../policy/plan.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { RuleChoice } from '../policy/policy.js';
import { underOverride } from '../policy/temporary-rules.js';
import type { Report } from '../telemetry/report.js';
import { RateLimitConfigError } from '../util/errors.js';
import { attempt, ignore } from '../util/maybe-promise.js';
import { isRecord } from '../util/parse-values.js';
import { completed, planOrTierOf, type PlanOrTier } from './customer.js';

const SHOWN_DAYS = 30;
const WARNINGS = {
  keyUnchecked: 'The app could not check this API key just now.',
  keyUnknown:
    'The app does not know this API key. Requests with it are counted as if they had no key.',
  orgUnknown:
    'Its organisation is not known here. If it has one, look that up too: it has limits of its own.',
  uncounted: 'No policy counts such a caller.',
};

/** A caller under one policy. The API lists these as `standings`. */
interface PolicyStatus {
  readonly policy: string;
  readonly caller: CallerInfo;
  readonly override: OverrideInfo | undefined;
  /** Where the limits come from, in words. */
  readonly source: string;
  readonly tier: string | undefined;
  /** Its limit without an override, as the app has written it. */
  readonly ownLimit: unknown;
  readonly limits: LimitOutcome[];
  /** Unknown under an override that spends none. */
  readonly credits: number | undefined;
  readonly creditsUsed: number;
  readonly debt: number;
  /** A store keeps a pause as a block, so under a rule with a block it could be either. */
  readonly hold: string | undefined;
  /** Whether the next request would be refused, unless `noEffect` is set. */
  readonly refuses: boolean;
  readonly retryAfterMs: number;
  readonly degraded: boolean;
  readonly noEffect: string | undefined;
  readonly warnings: string[];
}

/** What a caller has under a policy, apart from any override. */
interface OwnRule extends Pick<PolicyStatus, 'source' | 'ownLimit' | 'warnings'> {
  readonly ruleChoice: RuleChoice;
  readonly mode?: string;
}

function ownRuleOf({ current, declared, changes }: PolicyEntry, found: PlanOrTier): OwnRule {
  const { tier, plan, warning, isFromRequest } = found;
  const warnings = warning ? [warning] : [];
  const since = isFromRequest ? ', as of its latest request' : '';
  if (plan !== undefined) {
    const given = JSON.parse(plan);
    if (tier) warnings.push(`Its plan comes first, so the tier '${tier}' has no effect.`);
    const ownLimit = given.limit ?? given;
    return { ...current.parsedPlan(plan), ownLimit, source: `Its plan${since}`, warnings };
  }
  const { limit, tiers } = withChanges(declared, changes);
  const ofTier = Object.entries(tiers ?? {}).find(([name]) => tierName(name) === tier)?.[1];
  if (tier && !ofTier && current.hasTiers) {
    const names = current.tierNames.join(', ');
    warnings.unshift(
      `There is no tier '${tier}', so the base limit holds. The tiers are ${names}.`,
    );
  }
  const source = ofTier ? `Tier ${tier}${since}` : 'Base limit';
  return { ruleChoice: current.choiceFor(tier), ownLimit: ofTier ?? limit, source, warnings };
}

/** Names a window whose length in milliseconds would mislead. */
function periodOf(limit: Limit): string | undefined {
  if (limit.periods)
    return limit.monthly ? 'monthly period' : `period of ${limit.window / DAY_MS} d`;
  return isCalendar(limit) ? `calendar ${limit.monthly ? 'month' : 'day'}` : undefined;
}

/** Includes the limits that only count, such as a monthly quota that an override has lifted. */
function limitsIn({ source, rule, outcomes }: PolicyCheck): LimitOutcome[] {
  if (source === undefined || source === 'none') return [];
  return rule.limits.map((limit, index) => ({
    ...outcomes[index],
    resetAt: resetTimeOf(limit, outcomes[index]),
    window: limit.window,
    period: periodOf(limit),
    soft: limit.soft,
    short: isShort(limit),
    lifted: index >= rule.limits.length - rule.unshown,
  }));
}

/** A policy counts by the address where a request has nothing else. */
function kindsCountedBy({ current }: PolicyEntry): string[] {
  const kinds = current.by.map((key) => (typeof key === 'string' ? key : 'key'));
  return [...new Set(kinds.some(isShared) ? kinds : [...kinds, 'ip'])];
}

/** Tells an operator which limits a caller's requests get, and how much of them it has used. */
@Injectable()
export class CallerStatus {
  constructor(
    @Inject(ENGINE) private readonly parts: Engine,
    @Inject(RateLimiter) private readonly limiter: RateLimiter,
    @Inject(RateLimitPolicies) private readonly policies: RateLimitPolicies,
  ) {}

  /** @param first A policy to list first, even if the caller shares its counter with others. */
  async underAll(named: Caller, first?: PolicyEntry): Promise<object> {
    const { callers, fleet, registry, telemetry } = this.parts;
    const at = fleet.clock();
    const notFound = (warning: string): object => ({ at, standings: [], warnings: [warning] });
    const report = await telemetry.report();
    const given = await completed(named, report, this.parts);
    const caller = new GivenCaller(given, callers);
    const key = callers.accounts.lookUp(caller);
    if (key && !(await key.value))
      return notFound(key.failed ? WARNINGS.keyUnchecked : WARNINGS.keyUnknown);
    // `ids` throws for a caller that names nobody.
    if (!first && caller.country() === undefined) await caller.ids();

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
        const status = await this.under(entry, given, report, (named as CallerFacts).id);
        const isListed = entry === first || (await isRelevant(entry, status));
        return isListed ? { ...status, ...(await this.accountOf(entry, status)) } : [];
      } catch (error) {
        // This policy finds nothing in the caller to count by.
        if (error instanceof RateLimitConfigError && entry !== first) return [];
        throw error;
      }
    });
    const standings = (await Promise.all(found)).flat();
    if (standings.length === 0) return notFound(WARNINGS.uncounted);
    const kinds = standings.map((status) => status.caller.kind);
    const lacksOrg =
      !key &&
      !kinds.includes('org') &&
      (kinds.includes('apiKey') || kinds.includes('user')) &&
      registry.all.some(({ current }) => current.by.includes('org'));
    return { at, standings, warnings: lacksOrg ? [WARNINGS.orgUnknown] : [] };
  }

  /** A caller with all that is known of its plan, unless the policy would then count someone else. */
  async withPlan(policy: string, named: Caller, report?: Report): Promise<Caller> {
    report ??= await this.parts.telemetry.report();
    const known = await completed(named, report, this.parts);
    const [, before] = await this.policies.find(policy, named);
    const [, after] = await this.policies.find(policy, known);
    const caller = before.id === after.id ? known : named;
    // A call that leaves `tier` out is rejected where only a key can tell it.
    return isRecord(caller) ? { tier: null, ...caller } : caller;
  }

  /** The windows that a caller would be held to under an override, and the policies that could ban it. */
  async underOverride(entry: PolicyEntry, named: Caller, limit: unknown): Promise<object> {
    const { callers, registry, telemetry } = this.parts;
    const report = await telemetry.report();
    const given = new GivenCaller(await this.withPlan(entry.name, named, report), callers);
    const found = await planOrTierOf(entry, given, report, this.parts);
    const own = ownRuleOf(entry, found).ruleChoice;
    const choice = underOverride(entry.checkOverride(limitText(limit)), own);
    const { limits, unshown, credited } = typeof choice === 'string' ? NO_RULE : choice;
    const windows = limits.slice(0, limits.length - unshown).map(({ window }) => window);

    const { caller } = await this.policies.lookUp(entry.name, named);
    const byId = new GivenCaller({ id: caller.id }, callers);
    const reach = registry.all.map(async (other) => {
      const kinds = kindsCountedBy(other);
      const isFallback = caller.kind === 'ip' && kinds.includes('ip');
      if (other !== entry && !isFallback && !(await byId.isCountedBy(other))) return [];
      return {
        ...(await this.policies.lookUp(other.name, { id: caller.id })),
        policy: other.name,
        noEffect: this.whyNoEffect(other, caller),
        countsFirst: kinds.slice(0, Math.max(0, kinds.indexOf(caller.kind))),
      };
    });
    return { windows, spendsCredits: credited >= 0, policies: (await Promise.all(reach)).flat() };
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
    if (kind !== 'key' && !kindsCountedBy(entry).includes(kind))
      return `${name} does not count this kind of caller`;
    return (planMode ?? current.mode) === 'shadow' ? `${name} is in shadow mode` : undefined;
  }

  /** @param id The id that the caller was opened by. Its override must show, whatever else is known. */
  private async under(
    entry: PolicyEntry,
    given: Caller,
    report: Report,
    id = '',
  ): Promise<PolicyStatus> {
    const { callers, registry } = this.parts;
    let { caller, override } = await this.policies.lookUp(entry.name, given);
    if (caller.id !== id && entry.overrides.has(id))
      ({ caller, override } = await this.policies.lookUp(entry.name, { id }));
    const found = await planOrTierOf(entry, new GivenCaller(given, callers), report, this.parts);
    const { ruleChoice, mode, source, ownLimit, warnings } = ownRuleOf(entry, found);

    const byId = new GivenCaller({ id: caller.id, country: found.country }, callers);
    const binding = { ...registry.plainCall(entry.name)[0], ruleChoice };
    const bindings = [binding, { ...binding, ignoresBans: true }];
    const [decision, unbanned] = await peekAt(bindings, byId, this.parts);
    // A plan that bans a caller does not say what its limits would be.
    const check = (ruleChoice === 'deny' ? decision : unbanned).checks.at(0);
    const hold = check?.rule.blockMs ? 'Blocked or paused' : 'Paused';
    return {
      policy: entry.name,
      caller,
      override,
      source: override && override.limit !== 'deny' ? 'Its override' : source,
      tier: found.tier,
      ownLimit,
      limits: check ? limitsIn(check) : [],
      credits: check?.credits?.left,
      creditsUsed: check?.credits?.used ?? 0,
      debt: check?.credits?.debt ?? 0,
      hold: decision.checks[0]?.blockedMs ? hold : undefined,
      refuses: decision.checks[0]?.fits === false,
      retryAfterMs: decision.retryAfterMs,
      degraded: check?.isDegraded ?? false,
      noEffect: this.whyNoEffect(entry, caller, override ? undefined : mode),
      warnings: override && override.limit !== 'deny' ? [] : warnings,
    };
  }

  /** The credits by their expiry, and the latest days. Without Redis, `days` is `null`. */
  private async accountOf(entry: PolicyEntry, { caller, credits }: PolicyStatus): Promise<object> {
    const { counters, store, clock } = this.parts;
    const counter = counters.of(entry.prefix, Identity.fromId(caller.id) as Identity);
    const stored = await attempt(() => store.pastUsage(counter), ignore);
    const held = stored?.lots?.filter(({ expiresAt }) => expiresAt > clock()) ?? [];
    const left = credits ?? sumOf(held);
    // A peek shows a debt as paid if credits can pay it.
    const lots = splitLots(held, sumOf(held) - left)[1].map(({ amount, expiresAt }) => ({
      amount,
      expiresAt: expiresAt < NEVER_EXPIRES ? expiresAt : undefined,
    }));
    if (!entry.current.keepMs) return { credits: left, lots };
    const from = new Date(clock() - SHOWN_DAYS * DAY_MS);
    const days = await this.limiter.pastUsage(entry.name, caller, { from }).catch(() => null);
    return { credits: left, lots, days };
  }
}
