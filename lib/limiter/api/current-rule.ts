import type { CallerSource } from '../../callers/caller.js';
import type { Identity } from '../../model/identity.js';
import type { Rule } from '../../model/limit.js';
import { andThen, attempt, type MaybePromise } from '../../util/maybe-promise.js';
import { provisional } from '../../policy/standing-in.js';
import { forIdentity, type Claim } from '../request/policy-check.js';
import type { Engine } from '../engine.js';

function hasOwnTerms({ terms }: Claim): boolean {
  return terms?.plan !== undefined || terms?.tier !== undefined;
}

/** A caller keeps a plan or tier that cannot be looked up, or whose key has been revoked. */
function choose(earlier: Claim, present: Claim | undefined, hasUnknownKey: boolean): Rule {
  // It has no limit now, so its credits are not needed.
  if (!present) return provisional(earlier.rule);
  const isLost = hasUnknownKey && hasOwnTerms(earlier) && !hasOwnTerms(present);
  return present.unsure || isLost ? earlier.rule : present.rule;
}

/** The limits that a claim's caller has by now. Where that is in doubt, those that it was charged under. */
export function presentRule(
  claim: Claim,
  caller: CallerSource,
  engine: Engine,
): MaybePromise<Rule> {
  const binding = { ...claim.binding, ignoresBans: true };
  const { plan, hasTiers } = claim.entry.current;
  const hasUnknownKey = (): boolean =>
    caller.apiKey() !== undefined && !engine.callers.accounts.known(caller);
  const ruleFor = (identity: Identity | undefined): MaybePromise<Rule> => {
    // The request may name someone else by now, whose plan must not be cached as this caller's.
    if (identity?.id !== claim.identity.id) return claim.rule;
    const present = forIdentity(binding, caller, identity, claim.cost, engine);
    return andThen(present, (found) => choose(claim, found, hasUnknownKey()));
  };
  return attempt(
    () => andThen(plan || hasTiers ? caller.identityUnder(binding) : claim.identity, ruleFor),
    () => claim.rule,
  );
}
