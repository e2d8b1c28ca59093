import type { CallerSource } from '../../callers/caller.js';
import type { Identity } from '../../model/identity.js';
import type { Rule } from '../../model/limit.js';
import { andThen, attempt, type MaybePromise } from '../../util/maybe-promise.js';
import { provisional } from '../../policy/standing-in.js';
import { forIdentity, type PolicyCheck } from '../request/policy-check.js';
import type { Engine } from '../engine.js';

function hasOwnTerms({ planOrTier }: PolicyCheck): boolean {
  return planOrTier?.plan !== undefined || planOrTier?.tier !== undefined;
}

/** A caller keeps a plan or tier that cannot be looked up, or whose key has been revoked. */
function choose(
  earlier: PolicyCheck,
  present: PolicyCheck | undefined,
  hasUnknownKey: boolean,
): Rule {
  // It has no limit now, so its credits are not needed.
  if (!present) return provisional(earlier.rule);
  const isLost = hasUnknownKey && hasOwnTerms(earlier) && !hasOwnTerms(present);
  return present.unsure || isLost ? earlier.rule : present.rule;
}

/** The limits that a check's caller has by now. Where that is in doubt, those that it was charged under. */
export function presentRule(
  check: PolicyCheck,
  caller: CallerSource,
  engine: Engine,
): MaybePromise<Rule> {
  const binding = { ...check.binding, ignoresBans: true };
  const { plan, hasTiers } = check.entry.current;
  const hasUnknownKey = (): boolean =>
    caller.apiKey() !== undefined && !engine.callers.accounts.known(caller);
  const ruleFor = (identity: Identity | undefined): MaybePromise<Rule> => {
    // The request may name someone else by now, whose plan must not be cached as this caller's.
    if (identity?.id !== check.identity.id) return check.rule;
    const present = forIdentity(binding, caller, identity, check.cost, engine);
    return andThen(present, (found) => choose(check, found, hasUnknownKey()));
  };
  return attempt(
    () => andThen(plan || hasTiers ? caller.identityUnder(binding) : check.identity, ruleFor),
    () => check.rule,
  );
}
