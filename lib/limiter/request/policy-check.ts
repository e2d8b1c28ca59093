import type { CallerSource } from '../../callers/caller.js';
import type { PlanOrTier } from '../../callers/plan-lookup.js';
import type { RefusalReason } from '../../model/decision.js';
import { Identity } from '../../model/identity.js';
import { NO_RULE, type Rule } from '../../model/limit.js';
import type { MaybePromise } from '../../util/maybe-promise.js';
import type { Binding } from '../../policy/binding.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { Policy } from '../../policy/policy.js';
import { provisional, standingIn, whileUnsure } from '../../policy/standing-in.js';
import { Check } from '../../stores/check.js';
import type { Counter } from '../../stores/counters/counter.js';
import type { Engine } from '../engine.js';
import type { HeldSlot } from './slot-keeper.js';

const UNSURE_WAIT_MS = 1000;

/** One policy's part in one request: a check, with the policy and caller behind it. */
export class PolicyCheck extends Check {
  readonly entry: PolicyEntry;
  readonly policy: Policy;
  readonly enforced: boolean;
  /** Its cost stands in the store, and can still be settled. */
  charged = false;
  /** Above 0 for a ban or a denied country, which the store is not asked about. */
  deniedMs = 0;
  /** Why the request was denied, if it was for the way in which it names its caller. */
  unclear: string | undefined = undefined;
  planOrTier: PlanOrTier | undefined = undefined;
  country: string | undefined = undefined;
  /** Its rule only stands in for the caller's own, which a look-up has failed to find. */
  unsure = false;
  slot: HeldSlot | undefined = undefined;

  constructor(
    readonly binding: Binding,
    readonly identity: Identity,
    counter: Counter,
    rule: Rule,
    cost: number,
    mode = binding.entry.current.mode,
  ) {
    super(counter, rule, cost);
    this.entry = binding.entry;
    this.policy = binding.entry.current;
    this.enforced = mode === 'enforce';
  }

  /** Refuses without asking the store. */
  deny(forMs: number): this {
    this.deniedMs = forMs;
    this.fits = false;
    return this;
  }

  /** Why it refuses, if it does. */
  get reason(): RefusalReason {
    if (this.deniedMs > 0) return this.unclear === undefined ? 'denied' : 'invalid';
    return this.source === 'none' ? 'outage' : 'limit';
  }

  get isDegraded(): boolean {
    return this.source === 'fallback' || this.source === 'none';
  }

  /** Takes the figures of a settlement. The request has passed, whatever has happened to the caller since. */
  passedWith(settled: Check): void {
    this.answerAs(settled).rule = settled.rule;
    this.fits = true;
    this.blockedMs = 0;
  }

  /** The caller may well have more than this rule gives, so it is told to try again soon. */
  shortenUnsureWait(): void {
    if (!this.unsure) return;
    this.outcomes = this.outcomes.map((outcome) => ({
      ...outcome,
      retryAfterMs: Math.min(outcome.retryAfterMs, UNSURE_WAIT_MS),
    }));
  }

  /** Whether `earlier` has paid for just this, so that there is nothing more to charge. */
  repeats({ counter, rule, cost, charged, enforced }: PolicyCheck): boolean {
    const isSame = counter.key === this.counter.key && rule === this.rule && cost === this.cost;
    return isSame && (charged || !enforced);
  }
}

/** What a policy asks of a caller. Nothing if it leaves the caller out, or has no limit for it. */
export function checkFor(
  binding: Binding,
  caller: CallerSource,
  engine: Engine,
): MaybePromise<PolicyCheck | undefined> {
  const { mode, exempt, skip, cost: usualCost = 1 } = binding.entry.current;
  const isExempt = exempt && caller.address && exempt(caller.address.text);
  if (!engine.enabled || mode === 'off' || isExempt) return undefined;
  const given = binding.cost ?? usualCost;
  const cost = typeof given === 'number' && !skip ? given : caller.costUnder(binding);
  return typeof cost === 'number'
    ? forIdentity(binding, caller, caller.identityUnder(binding), cost, engine)
    : cost?.then((known) => atLateCost(binding, caller, known, engine));
}

function atLateCost(
  binding: Binding,
  caller: CallerSource,
  cost: number | undefined,
  engine: Engine,
): MaybePromise<PolicyCheck | undefined> {
  if (cost === undefined) return undefined;
  return forIdentity(binding, caller, caller.identityUnder(binding), cost, engine);
}

export function forIdentity(
  binding: Binding,
  caller: CallerSource,
  identity: MaybePromise<Identity | undefined>,
  cost: number,
  engine: Engine,
): MaybePromise<PolicyCheck | undefined> {
  if (!(identity instanceof Identity))
    return identity?.then((known) => forIdentity(binding, caller, known, cost, engine));
  const { entry, prefix, ruleChoice } = binding;
  const { fixedRule, plan, hasTiers, hasCountries } = entry.current;
  const counter = engine.counters.of(prefix, identity);
  if (fixedRule && !ruleChoice && entry.overrides.size === 0)
    return new PolicyCheck(binding, identity, counter, fixedRule, cost);

  const hasTerms = (hasTiers || plan) && !ruleChoice;
  const terms = hasTerms ? engine.plans.find(entry, caller, identity, counter) : undefined;
  const country = hasCountries ? engine.callers.countryOf(caller) : undefined;
  if (!(terms instanceof Promise || country instanceof Promise))
    return underRule(binding, identity, counter, cost, engine, terms, country);
  return Promise.all([terms, country]).then((found) =>
    underRule(binding, identity, counter, cost, engine, ...found),
  );
}

/** Refuses a request that cannot be counted. Events show it by its address. */
export function unclearCheck(
  binding: Binding,
  caller: CallerSource,
  why: string,
  { counters }: Engine,
): PolicyCheck {
  const identity = caller.address ?? Identity.UNKNOWN;
  const check = new PolicyCheck(
    binding,
    identity,
    counters.of(binding.prefix, identity),
    NO_RULE,
    0,
  );
  check.unclear = why;
  return check.deny(Infinity);
}

function hasNoAnswer({ failed, value }: PlanOrTier['lookups'][number]): boolean {
  return failed && value === undefined;
}

/** Chooses the limits that a policy has for a caller. */
function underRule(
  binding: Binding,
  identity: Identity,
  counter: Counter,
  cost: number,
  { fleet }: Engine,
  terms?: PlanOrTier,
  country?: string,
): PolicyCheck | undefined {
  const { entry } = binding;
  const policy = entry.current;
  const override =
    entry.overrides.size > 0 && !policy.denies(country)
      ? entry.overrides.get(counter.callerId)
      : undefined;
  const overrideMs = override ? override.expiresAt - fleet.clock() : 0;
  const isOverridden = override && overrideMs > 0;
  const own =
    binding.ruleChoice ?? terms?.plan?.choiceUnder(policy) ?? policy.choiceFor(terms?.tier);
  let unsure = terms?.lookups.some(hasNoAnswer) ?? false;
  let chosen = isOverridden
    ? standingIn(entry.choiceOf(override), own)
    : policy.inCountry(own, country);
  if (chosen === 'deny' && binding.ignoresBans) {
    // A plan that bans does not say what the limits would be.
    unsure ||= own === 'deny';
    chosen = own === 'deny' ? policy.choiceFor(undefined) : own;
  }
  const ruleChoice = unsure ? whileUnsure(chosen, policy) : chosen;
  const mode = (isOverridden ? undefined : terms?.plan?.mode) ?? policy.mode;
  if (ruleChoice === 'unlimited' || mode === 'off') return undefined;

  const rule =
    ruleChoice === 'deny' ? NO_RULE : mode === 'shadow' ? provisional(ruleChoice) : ruleChoice;
  const check = new PolicyCheck(binding, identity, counter, rule, cost, mode);
  check.unsure = unsure;
  if (ruleChoice === 'deny') check.deny(overrideMs > 0 ? overrideMs : Infinity);
  check.planOrTier = terms;
  check.country = country;
  return check;
}
