// What the app's code tells the limiter, rather than asks it: charges, grants and pauses.
import type { GivenCaller } from '../../callers/given-caller.js';
import type { Settlement } from '../../model/answer.js';
import { MAX_LOTS, NEVER_EXPIRES } from '../../model/credits.js';
import { causeOf, mistake, RateLimitStoreError } from '../../util/errors.js';
import { digest } from '../../model/identity.js';
import { MAX_QUOTA, NO_RULE } from '../../model/limit.js';
import type { Binding } from '../../policy/binding.js';
import { parseChangeOptions, type ChangeOptions } from '../../policy/history.js';
import { parseEnd, parsePause } from '../../policy/parse/ends.js';
import { optional, parseCount, parseFields } from '../../policy/parse/values.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { Duration } from '../../policy/policy-options.js';
import { Check } from '../../stores/check.js';
import { checkFor, type PolicyCheck } from '../request/policy-check.js';
import type { Engine } from '../engine.js';
import { TrackedDecision } from '../request/tracked-decision.js';
import { checksOf } from './usage.js';

const MAX_SHOWN_ID = 200;

/** Options of `RateLimiter.grant`. */
export interface GrantOptions extends ChangeOptions {
  /** Such as the payment's. A caller is granted each id once under a policy. */
  id?: string | number;
  /** A duration, a Date or ISO text. Default: never. */
  expires?: Duration | Date | null;
}

/** A settlement of no earlier charge. */
async function impose(check: PolicyCheck, settlement: Settlement, engine: Engine): Promise<Check> {
  const nothing = check.askedAgain();
  nothing.chargedAt = engine.fleet.clock();
  return engine.ledger.correct(nothing, settlement);
}

export async function charge(
  binding: Binding,
  caller: GivenCaller,
  engine: Engine,
): Promise<TrackedDecision> {
  const check = await checkFor({ ...binding, ignoresBans: true }, caller, engine);
  if (!check) return new TrackedDecision([]);
  const settled = await impose(check, { cost: check.cost, slots: 0 }, engine);
  check.passedWith(settled);
  check.outcomes = settled.outcomes.map((outcome) => ({ ...outcome, retryAfterMs: 0 }));
  check.use = settled.use;
  check.charged = true;
  const decision = new TrackedDecision([check], caller);
  engine.recorder.record([check], decision.allowed, caller);
  return decision;
}

export async function pause(
  binding: Binding,
  caller: GivenCaller,
  given: unknown,
  options: ChangeOptions | undefined,
  engine: Engine,
): Promise<void> {
  const signed = parseChangeOptions(options);
  const now = engine.fleet.clock();
  const until = parsePause(given, now);
  const all = await checksOf({ ...binding, ignoresBans: true }, caller, engine);
  const checks = all.filter(({ rule }) => rule.unshown < rule.limits.length);
  if (until <= now) return;
  const settlement = { cost: 0, slots: 0, blockedUntil: until, pauses: true };
  const [first] = await Promise.all(checks.map((check) => impose(check, settlement, engine)));
  if (first?.source !== 'store' || first.at + first.blockedMs > until) return;
  const paused = { policy: binding.entry.name, caller: checks[0].identity.toInfo() };
  await engine.history.add({ ...signed, ...paused, action: 'pause', after: { until } });
}

function parseGrantId(id: unknown): string {
  if ((typeof id === 'string' && id.trim() !== '') || Number.isSafeInteger(id))
    return String(id).trim();
  throw mistake("The grant's id", id, 'give the text or number that names the payment.');
}

export async function grant(
  entry: PolicyEntry,
  caller: GivenCaller,
  credits: unknown,
  options: GrantOptions,
  { store, counters, fleet, history }: Engine,
): Promise<boolean> {
  const amount = parseCount(credits, 'The number of credits', 1, MAX_QUOTA);
  const { expires, author, note } = parseFields(options, 'the options of grant', [
    'id',
    'expires',
    'author',
    'note',
  ]);
  const signed = parseChangeOptions({ author, note });
  // An id that is there but empty is a payload that was misread, and would be granted every time.
  const id = 'id' in options ? parseGrantId(options.id) : undefined;
  const expiresAt = optional(expires, (end) => parseEnd(end, 'expires', fleet.clock()));
  if (entry.current.perRoute)
    throw mistake('The policy', entry.name, 'it has perRoute, so there is no one quota to extend.');

  const identity = await caller.identityUnder({ entry });
  const counter = counters.of(entry.prefix, identity);
  const idKey = optional(id, (text) => `${counter.key}~grant:${digest(text)}`);
  let result;
  try {
    result = await store.grant(new Check(counter, NO_RULE, 0), {
      amount,
      expiresAt: expiresAt ?? NEVER_EXPIRES,
      idKey,
    });
  } catch (error) {
    throw new RateLimitStoreError(
      `Redis did not confirm the grant: ${causeOf(error)}. With an id, it is safe to try again.`,
    );
  }
  if (result === 'granted') {
    const after = { credits: amount, id: id?.slice(0, MAX_SHOWN_ID), expiresAt };
    await history.add({
      ...signed,
      action: 'grant',
      policy: entry.name,
      caller: identity.toInfo(),
      after,
    });
  }
  if (result !== 'full') return result === 'granted';
  throw mistake(
    'The grant',
    amount,
    `a caller can hold 10^14 credits, with ${MAX_LOTS} different expiry times. Let grants expire together, as at a month's end.`,
  );
}
