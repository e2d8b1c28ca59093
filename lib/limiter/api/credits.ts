// Grants and revokes credits.
import type { GivenCaller } from '../../callers/given-caller.js';
import { MAX_LOTS, NEVER_EXPIRES, type Adjusted } from '../../model/credits.js';
import { digest } from '../../model/identity.js';
import { MAX_QUOTA, NO_RULE } from '../../model/limit.js';
import { asOwed } from '../../policy/binding.js';
import { parseChangeOptions, type ChangeOptions } from '../../policy/history.js';
import { parseEnd } from '../../policy/parse/dates.js';
import type { Count, Duration } from '../../policy/policy-options.js';
import { Check } from '../../stores/check.js';
import { mistake, redisDidNot } from '../../util/errors.js';
import { attempt, ignore } from '../../util/maybe-promise.js';
import { optional, parseCount, parseFields } from '../../util/parse-values.js';
import type { Engine } from '../engine.js';
import { idIn, type ChargeOptions } from './arguments.js';

/** Options of `RateLimiter.revoke`. */
export interface RevokeOptions extends ChangeOptions, ChargeOptions {}

/** Options of `RateLimiter.grant`. */
export interface GrantOptions extends RevokeOptions {
  /** A duration, a Date or ISO text. Default: never. */
  expires?: Duration | Date | null;
}

const MAX_SHOWN_ID = 200;

type Parts = Pick<
  Engine,
  'registry' | 'counters' | 'store' | 'fleet' | 'history' | 'checkFactory' | 'ledger'
>;

/** The idempotency key of a charge, a grant or a revocation. */
export function idKeyOf(counter: { readonly key: string }, action: string, id: string): string {
  return `${counter.key}~${action}:${digest(id)}`;
}

/** Gives the credits that were added or taken, which is 0 for an id that has been seen before. */
export async function adjustCredits(
  { registry, counters, store, fleet, history, checkFactory, ledger }: Parts,
  action: 'grant' | 'revoke',
  [policy, caller, credits, options]: [string, GivenCaller, Count, GrantOptions],
): Promise<number> {
  const entry = registry.get(policy);
  const count = parseCount(credits, 'The number of credits', 1, MAX_QUOTA);
  const [isGrant, what] = action === 'grant' ? [true, 'grant'] : [false, 'revocation'];
  const fields = ['id', 'author', 'note', ...(isGrant ? ['expires' as const] : [])] as const;
  const { expires, author, note } = parseFields(options, `the options of ${action}`, fields);
  const signed = parseChangeOptions({ author, note });
  const id = idIn(options, what);
  const expiresAt = optional(expires, (end) => parseEnd(end, 'expires', fleet.clock()));
  if (entry.current.perRoute)
    throw mistake('The policy', policy, 'it has perRoute, so there is no one quota to extend.');

  const identity = await caller.identityUnder({ entry });
  const counter = counters.of(entry.prefix, identity);
  const idKey = optional(id, (text) => idKeyOf(counter, action, text));
  const change = { amount: isGrant ? count : -count, expiresAt: expiresAt ?? NEVER_EXPIRES, idKey };
  const send = async (): Promise<Adjusted> => store.adjust(new Check(counter, NO_RULE, 0), change);
  const { result, amount, isInDebt } = await send().catch(
    redisDidNot(`confirm the ${what}`, ' With an id, it is safe to try again.'),
  );
  if (result === 'expired')
    throw mistake('expires', expires, 'that has passed. Give a time in the future.');
  if (result === 'full') {
    const fix = `a caller can hold 10^14 credits, with ${MAX_LOTS} different expiry times. Let grants expire together, as at a month's end.`;
    throw mistake('The grant', count, fix);
  }

  // A reply can be lost, so the history is written by the first call that repeats the id. This one tries to be that.
  const writesHistory =
    result === 'applied' && id && fleet.status.store === 'redis'
      ? (await attempt(send, ignore))?.result !== 'repeated'
      : result !== 'repeated';
  const after = { credits: amount, id: id?.slice(0, MAX_SHOWN_ID), expiresAt };
  if (writesHistory && amount > 0)
    await history.add({ ...signed, action, policy, caller: identity.toInfo(), after });
  if (isInDebt && isGrant) {
    const check = await checkFactory.create(asOwed(registry.plainCall(policy)[0]), caller);
    if (check) await ledger.collectDebt(check);
  }
  return result === 'applied' ? amount : 0;
}
