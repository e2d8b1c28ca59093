// Charges, grants and pauses: what the app tells the limiter, without asking for a decision.
import type { GivenCaller } from '../../callers/given-caller.js';
import type { Settlement } from '../../model/answer.js';
import { MAX_LOTS, NEVER_EXPIRES } from '../../model/credits.js';
import { digest } from '../../model/identity.js';
import { MAX_QUOTA, NO_RULE, showsLimits } from '../../model/limit.js';
import type { Binding } from '../../policy/binding.js';
import { parseChangeOptions, type ChangeOptions } from '../../policy/history.js';
import { parseEnd, parsePause } from '../../policy/parse/ends.js';
import { optional, parseCount, parseFields } from '../../policy/parse/values.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { Duration } from '../../policy/policy-options.js';
import { Check } from '../../stores/check.js';
import { causeOf, mistake, RateLimitStoreError } from '../../util/errors.js';
import type { Engine } from '../engine.js';
import type { PolicyCheck } from '../request/policy-check.js';
import { TrackedDecision } from '../request/tracked-decision.js';

const MAX_SHOWN_ID = 200;

type Parts = Pick<
  Engine,
  'checkFactory' | 'ledger' | 'recorder' | 'store' | 'counters' | 'fleet' | 'history'
>;

/** Options of `RateLimiter.grant`. */
export interface GrantOptions extends ChangeOptions {
  /** Such as the payment's. A caller is granted each id once under a policy. */
  id?: string | number;
  /** A duration, a Date or ISO text. Default: never. */
  expires?: Duration | Date | null;
}

/** A settlement cannot be refused, so one that corrects no earlier charge applies unconditionally. */
async function impose(check: PolicyCheck, settlement: Settlement, parts: Parts): Promise<Check> {
  const noCharge = check.unanswered();
  noCharge.chargedAt = parts.fleet.clock();
  return parts.ledger.correct(noCharge, settlement);
}

export async function charge(
  binding: Binding,
  caller: GivenCaller,
  parts: Parts,
): Promise<TrackedDecision> {
  const check = await parts.checkFactory.create({ ...binding, ignoresBans: true }, caller);
  if (!check) return new TrackedDecision([]);
  const settled = await impose(check, { cost: check.cost, slots: 0 }, parts);
  check.updateFrom(settled);
  check.outcomes = settled.outcomes.map((outcome) => ({ ...outcome, retryAfterMs: 0 }));
  check.pendingWrite = settled.pendingWrite;
  check.charged = true;
  const decision = new TrackedDecision([check], caller);
  parts.recorder.record([check], decision.allowed, caller);
  return decision;
}

export async function pause(
  binding: Binding,
  caller: GivenCaller,
  given: unknown,
  signed: ChangeOptions,
  parts: Parts,
): Promise<void> {
  const now = parts.fleet.clock();
  const until = parsePause(given, now);
  const all = await parts.checkFactory.forAllRoutes({ ...binding, ignoresBans: true }, caller);
  const checks = all.filter(({ rule }) => showsLimits(rule));
  if (until <= now) return;
  const settlement = { cost: 0, slots: 0, blockedUntil: until, pauses: true };
  const [first] = await Promise.all(checks.map((check) => impose(check, settlement, parts)));
  // The history leaves out a pause that Redis has not got yet, or that a longer one hides.
  if (first?.source !== 'store' || first.at + first.blockedMs > until) return;
  const paused = { policy: binding.entry.name, caller: checks[0].identity.toInfo() };
  await parts.history.add({ ...signed, ...paused, action: 'pause', after: { until } });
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
  { store, counters, fleet, history }: Parts,
): Promise<boolean> {
  const amount = parseCount(credits, 'The number of credits', 1, MAX_QUOTA);
  const fields = ['id', 'expires', 'author', 'note'] as const;
  const { expires, author, note } = parseFields(options, 'the options of grant', fields);
  const signed = parseChangeOptions({ author, note });
  // `{ id: undefined }` is refused: it comes from a misread payload, and would be granted every time.
  const id = 'id' in options ? parseGrantId(options.id) : undefined;
  const expiresAt = optional(expires, (end) => parseEnd(end, 'expires', fleet.clock()));
  if (entry.current.perRoute)
    throw mistake('The policy', entry.name, 'it has perRoute, so there is no one quota to extend.');

  const identity = await caller.identityUnder({ entry });
  const counter = counters.of(entry.prefix, identity);
  const idKey = optional(id, (text) => `${counter.key}~grant:${digest(text)}`);
  const lot = { amount, expiresAt: expiresAt ?? NEVER_EXPIRES, idKey };
  let result;
  try {
    result = await store.grant(new Check(counter, NO_RULE, 0), lot);
  } catch (error) {
    throw new RateLimitStoreError(
      `Redis did not confirm the grant: ${causeOf(error)}. With an id, it is safe to try again.`,
    );
  }
  if (result === 'repeated') return false;
  if (result === 'full') {
    const fix = `a caller can hold 10^14 credits, with ${MAX_LOTS} different expiry times. Let grants expire together, as at a month's end.`;
    throw mistake('The grant', amount, fix);
  }
  const granted = { policy: entry.name, caller: identity.toInfo() };
  const after = { credits: amount, id: id?.slice(0, MAX_SHOWN_ID), expiresAt };
  await history.add({ ...signed, action: 'grant', ...granted, after });
  return true;
}
