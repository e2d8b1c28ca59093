import type { CallerSource } from '../../callers/caller.js';
import type { Identity } from '../../model/identity.js';
import type { Rule } from '../../model/limit.js';
import { provisional } from '../../policy/temporary-rules.js';
import { andThen, attempt, type MaybePromise } from '../../util/maybe-promise.js';
import type { Engine } from '../engine.js';
import type { PolicyCheck } from '../request/policy-check.js';

type Parts = Pick<Engine, 'checkFactory' | 'callers'>;

function hasPlanOrTier({ planOrTier }: PolicyCheck): boolean {
  return planOrTier?.plan !== undefined || planOrTier?.tier !== undefined;
}

/**
 * The rule that a check's caller has now, which may differ after an upgrade. If the look-up fails or
 * the API key has been revoked, it is the rule that the check was charged under.
 */
export function currentRule(
  earlier: PolicyCheck,
  caller: CallerSource,
  { checkFactory, callers }: Parts,
): MaybePromise<Rule> {
  const binding = { ...earlier.binding, ignoresBans: true };
  const { plan, hasTiers } = earlier.entry.current;

  const ruleIn = (current: PolicyCheck | undefined): Rule => {
    // The caller is unlimited now, so the settlement must not spend its credits.
    if (!current) return provisional(earlier.rule);
    const hasUnknownKey = caller.apiKey() !== undefined && !callers.accounts.known(caller);
    const isRevoked = hasUnknownKey && hasPlanOrTier(earlier) && !hasPlanOrTier(current);
    return current.unsure || isRevoked ? earlier.rule : current.rule;
  };

  const ruleFor = (identity: Identity | undefined): MaybePromise<Rule> => {
    // The request may name someone else by now, whose plan must not be cached as this caller's.
    if (identity?.id !== earlier.identity.id) return earlier.rule;
    return andThen(checkFactory.forIdentity(binding, caller, identity, earlier.cost), ruleIn);
  };

  return attempt(
    () => andThen(plan || hasTiers ? caller.identityUnder(binding) : earlier.identity, ruleFor),
    () => earlier.rule,
  );
}
