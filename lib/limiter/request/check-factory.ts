import type { CallerSource } from '../../callers/caller.js';
import type { Callers } from '../../callers/callers.js';
import type { PlanLookup, PlanOrTier } from '../../callers/plan-lookup.js';
import { detached, Identity } from '../../model/identity.js';
import { NO_RULE, type Rule } from '../../model/limit.js';
import { asOwed, type Binding } from '../../policy/binding.js';
import type { Policy, RuleChoice } from '../../policy/policy.js';
import {
  isLower,
  onlyCounting,
  provisional,
  underOverride,
  whileUnsure,
  withoutPastUsage,
} from '../../policy/temporary-rules.js';
import type { CounterTable } from '../../stores/counters/counter-table.js';
import type { Counter } from '../../stores/counters/counter.js';
import { andThen, attempt, type MaybePromise } from '../../util/maybe-promise.js';
import { PolicyCheck } from './policy-check.js';

/** There is no check if the policy skips the caller, or has no limit for it. */
type MaybeCheck = MaybePromise<PolicyCheck | undefined>;

/** Works out what a policy asks of a caller: the cost, the counter and the rule. */
export class CheckFactory {
  constructor(
    private readonly config: { readonly enabled: boolean },
    private readonly counters: CounterTable,
    private readonly callers: Callers,
    private readonly plans: PlanLookup,
  ) {}

  create(binding: Binding, caller: CallerSource): MaybeCheck {
    const { mode, exempt, skip, cost: policyCost } = binding.entry.current;
    const isExempt = exempt && caller.address && exempt(caller.address.text);
    if (!this.config.enabled || mode === 'off' || isExempt) return undefined;
    const costsOne = !skip && policyCost === undefined && binding.cost === undefined;
    const cost = costsOne ? 1 : caller.costUnder(binding);
    if (typeof cost === 'number')
      return this.forIdentity(binding, caller, caller.identityUnder(binding), cost);
    return cost?.then((known) => {
      if (known === undefined) return undefined;
      return this.forIdentity(binding, caller, caller.identityUnder(binding), known);
    });
  }

  /** One check for each of the caller's counters. A `perRoute` policy has several. */
  async forAllRoutes(binding: Binding, caller: CallerSource): Promise<PolicyCheck[]> {
    const prefixes = [binding.prefix, ...binding.entry.routePrefixes];
    const checks = prefixes.map(async (prefix) => this.create({ ...binding, prefix }, caller));
    return (await Promise.all(checks)).filter((check) => check !== undefined);
  }

  forIdentity(
    binding: Binding,
    caller: CallerSource,
    identity: MaybePromise<Identity | undefined>,
    cost: number,
  ): MaybeCheck {
    if (!(identity instanceof Identity))
      return identity?.then((known) => this.forIdentity(binding, caller, known, cost));
    const { entry, prefix, ruleChoice } = binding;
    const { fixedRule, plan, hasTiers, hasCountries } = entry.current;
    const counter = this.counters.of(prefix, identity);
    if (fixedRule && !ruleChoice && entry.overrides.size === 0)
      return new PolicyCheck(binding, identity, counter, fixedRule, cost);
    const needsLookUp = (hasTiers || plan) && !ruleChoice;
    const planOrTier = needsLookUp ? this.plans.find(entry, caller, identity, counter) : undefined;
    const country = hasCountries ? this.callers.countryOf(caller) : undefined;
    if (!(planOrTier instanceof Promise || country instanceof Promise))
      return this.withOwnRule(binding, identity, counter, cost, planOrTier, country);
    return Promise.all([planOrTier, country]).then((found) =>
      this.withOwnRule(binding, identity, counter, cost, ...found),
    );
  }

  /** Refuses a request whose caller cannot be counted. Events name it by its address. */
  forUnclearCaller(binding: Binding, caller: CallerSource, message: string): PolicyCheck {
    const identity = caller.address ?? Identity.UNKNOWN;
    const counter = this.counters.of(binding.prefix, identity);
    const check = new PolicyCheck(binding, identity, counter, NO_RULE, 0);
    check.unclear = message;
    return check.deny(Infinity);
  }

  /**
   * The rule that a check's caller has now, which may differ after an upgrade. If the look-up fails
   * or the API key has been revoked, it is the rule that the check was charged under.
   */
  currentRule(earlier: PolicyCheck, caller: CallerSource): MaybePromise<Rule> {
    const binding = asOwed(earlier.binding);
    const { plan, hasTiers } = earlier.entry.current;

    const ruleIn = (current: PolicyCheck | undefined): Rule => {
      // The caller is unlimited now, so the settlement must not spend its credits.
      if (!current) return provisional(earlier.rule);
      const hasUnknownKey = caller.apiKey() !== undefined && !this.callers.accounts.known(caller);
      const isRevoked = hasUnknownKey && hasPlanOrTier(earlier) && !hasPlanOrTier(current);
      return current.unsure || isRevoked ? earlier.rule : current.rule;
    };

    const ruleFor = (identity: Identity | undefined): MaybePromise<Rule> => {
      // The request may name someone else by now, whose plan must not be cached as this caller's.
      if (identity?.id !== earlier.identity.id) return earlier.rule;
      return andThen(this.forIdentity(binding, caller, identity, earlier.cost), ruleIn);
    };

    return attempt(
      () => andThen(plan || hasTiers ? caller.identityUnder(binding) : earlier.identity, ruleFor),
      () => earlier.rule,
    );
  }

  /** The rule comes from an override, else the call's own limit, else the plan, else the tier. */
  private withOwnRule(
    binding: Binding,
    identity: Identity,
    counter: Counter,
    cost: number,
    planOrTier?: PlanOrTier,
    country?: string,
  ): PolicyCheck | undefined {
    const { entry } = binding;
    const policy = entry.current;
    const override =
      entry.overrides.size > 0 && !policy.denies(country)
        ? entry.overrides.get(counter.callerId)
        : undefined;
    const overrideMs = override ? override.expiresAt - this.callers.clock() : 0;
    const isOverridden = override && overrideMs > 0;
    const own =
      binding.ruleChoice ??
      planOrTier?.plan?.choiceUnder(policy) ??
      policy.choiceFor(planOrTier?.tier);
    let unsure = planOrTier?.lookups.some(hasNoAnswer) ?? false;
    let chosen = isOverridden ? entry.choiceOf(override) : policy.inCountry(own, country);
    if (isOverridden)
      chosen = binding.isOwed && isLower(chosen, own) ? own : underOverride(chosen, own);
    if (chosen === 'deny' && binding.ignoresBans) {
      // A plan that bans the caller does not say what its limits would be.
      unsure ||= own === 'deny';
      chosen = own === 'deny' ? policy.choiceFor(undefined) : own;
    }
    let choice = unsure ? whileUnsure(chosen, policy) : chosen;
    if (policy.keepMs > 0) choice = keepingUsage(choice, policy, identity, counter);
    const mode = (isOverridden ? undefined : planOrTier?.plan?.mode) ?? policy.mode;
    if (choice === 'unlimited' || mode === 'off') return undefined;
    const rule = choice === 'deny' ? NO_RULE : mode === 'shadow' ? provisional(choice) : choice;
    const check = new PolicyCheck(binding, identity, counter, rule, cost, mode);
    check.unsure = unsure;
    check.planOrTier = planOrTier;
    if (planOrTier || country)
      check.details = { tier: planOrTier?.tier, plan: planOrTier?.plan, country };
    return choice === 'deny' ? check.deny(overrideMs > 0 ? overrideMs : Infinity) : check;
  }
}

/** An address that only stands in for a customer keeps no usage, or strangers could fill Redis for good. */
function keepingUsage(
  choice: RuleChoice,
  policy: Policy,
  identity: Identity,
  counter: Counter,
): RuleChoice {
  if (identity.kind === 'ip' && !policy.by.includes('ip'))
    return typeof choice === 'string' ? choice : withoutPastUsage(choice);
  if (counter.group.prefix.endsWith('#') && identity.label !== counter.callerId)
    counter.label ??= detached(identity.label);
  return choice === 'unlimited' ? onlyCounting(policy) : choice;
}

/** A look-up has failed, and has no earlier answer to fall back on. */
export function hasNoAnswer({ failed, value }: PlanOrTier['lookups'][number]): boolean {
  return failed && value === undefined;
}

function hasPlanOrTier({ planOrTier }: PolicyCheck): boolean {
  return planOrTier?.plan !== undefined || planOrTier?.tier !== undefined;
}
