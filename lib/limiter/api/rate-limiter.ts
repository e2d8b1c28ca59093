import type { Caller } from '../../callers/caller.js';
import { GivenCaller } from '../../callers/given-caller.js';
import { ACCOUNT_MS } from '../../model/credits.js';
import type { Decision } from '../../model/decision.js';
import type { AnyPolicyName, PolicyName } from '../../model/declared-types.js';
import { MAX_QUOTA } from '../../model/limit.js';
import { asOwed, type Binding } from '../../policy/binding.js';
import { parseChangeOptions, type ChangeOptions } from '../../policy/history.js';
import { parsePause } from '../../policy/parse/dates.js';
import { parseWait } from '../../policy/parse/duration.js';
import type { Count, Duration } from '../../policy/policy-options.js';
import { mistake, redisDidNot } from '../../util/errors.js';
import { allOf } from '../../util/maybe-promise.js';
import { optional, parseCount, parseFields } from '../../util/parse-values.js';
import type { Engine } from '../engine.js';
import { Admission, type AdmissionParts } from '../request/admission.js';
import type { PolicyCheck } from '../request/policy-check.js';
import { TrackedDecision } from '../request/tracked-decision.js';
import { isFinal } from '../waiting/wait-queues.js';
import {
  actualCosts,
  bindingsOf,
  idIn,
  requireNoMore,
  tracked,
  type AcquireOptions,
  type ChargeOptions,
  type ConsumeOptions,
  type Costs,
} from './arguments.js';
import { adjustCredits, idKeyOf, type GrantOptions, type RevokeOptions } from './credits.js';
import {
  pastUsageOf,
  usageReport,
  type PastUsage,
  type ReportedUsage,
  type UsageQuery,
} from './past-usage.js';
import { resetUsage, type ResetOptions } from './reset.js';
import { peekAt, usageOf, type Usage } from './usage.js';

/** The wait that a call is told of when too many others are waiting. */
const BUSY_RETRY_MS = 1000;

type Parts = AdmissionParts &
  Pick<
    Engine,
    | 'registry'
    | 'callers'
    | 'counters'
    | 'store'
    | 'fleet'
    | 'history'
    | 'live'
    | 'clock'
    | 'waitQueues'
  >;

/** Applies policies from code. A refusal is a value, never a rejected promise. */
export class RateLimiter {
  /** @internal */
  constructor(private readonly parts: Parts) {}

  /** Charges a caller, if the cost fits. With several policies, it charges all of them or none. */
  consume(
    policy: AnyPolicyName | readonly AnyPolicyName[],
    caller: Caller,
    options?: ConsumeOptions,
  ): Promise<Decision> {
    // Not an async function, which would add two turns of the microtask queue to each decision.
    try {
      const { registry } = this.parts;
      const isPlain = options === undefined && typeof policy === 'string';
      const bindings = isPlain ? registry.plainCall(policy) : bindingsOf(registry, policy, options);
      const admission = this.admit(caller);
      if (bindings.length === 1) return Promise.resolve(admission.decide(bindings));
      const ofAll = (): Decision => admission.decision(bindings, undefined);
      return Promise.resolve(admission.decideThen(bindings, 'handler', ofAll));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Takes a cost without asking, for work that is already done. It may run a debt. */
  async charge(
    policy: AnyPolicyName,
    caller: Caller,
    cost: Count,
    options: ChargeOptions = {},
  ): Promise<Decision> {
    const { callers, checkFactory, ledger, recorder } = this.parts;
    const binding = this.bind(policy, { cost: parseCount(cost, 'The cost', 0, MAX_QUOTA) });
    parseFields(options, 'the options of charge', ['id']);
    const given = idIn(options, 'charge');
    const source = new GivenCaller(caller, callers, true);
    const check = await checkFactory.create(asOwed(binding), source);
    if (!check) return new TrackedDecision([]);
    const key = optional(given, (text) => idKeyOf(check.counter, 'charge', text));
    const id = key === undefined ? undefined : { key, ttlMs: ACCOUNT_MS };
    const settled = await ledger.impose(check, { cost: check.cost, slots: 0, id });
    check.updateFrom(settled);
    check.outcomes = settled.outcomes.map((outcome) => ({ ...outcome, retryAfterMs: 0 }));
    check.pendingWrite = settled.pendingWrite;
    check.charged = !settled.isRepeat;
    const decision = new TrackedDecision([check], source);
    if (check.charged) recorder.record([check], decision.allowed, source);
    return decision;
  }

  /**
   * Gives credits, which pay any debt and then are spent when the policy's longest limit is used up.
   * It gives false if this id has been granted before, and rejects if Redis cannot keep them.
   */
  async grant(
    policy: AnyPolicyName,
    caller: Caller,
    credits: Count,
    options: GrantOptions = {},
  ): Promise<boolean> {
    const source = this.given(caller);
    return (await adjustCredits(this.parts, 'grant', [policy, source, credits, options])) > 0;
  }

  /** Takes back credits, from those that expire last. It gives how many it took, which is 0 for a repeated id. */
  async revoke(
    policy: AnyPolicyName,
    caller: Caller,
    credits: Count,
    options: RevokeOptions = {},
  ): Promise<number> {
    return adjustCredits(this.parts, 'revoke', [policy, this.given(caller), credits, options]);
  }

  /**
   * Refuses a caller on every instance for a while. It never shortens a pause.
   *
   * @param until A duration, a Date, or the value of a Retry-After header.
   */
  async pause(
    policy: AnyPolicyName,
    caller: Caller,
    until: Duration | Date,
    options?: ChangeOptions,
  ): Promise<void> {
    const { checkFactory, ledger, fleet, history } = this.parts;
    const binding = { ...this.bind(policy, { cost: 0 }), ignoresBans: true };
    const signed = parseChangeOptions(options);
    const now = fleet.clock();
    const end = parsePause(until, now);
    const all = await checkFactory.forAllRoutes(binding, this.given(caller));
    const checks = all.filter(({ rule }) => rule.unshown < rule.limits.length);
    if (end <= now) return;
    const settlement = { cost: 0, slots: 0, blockedUntil: end, pauses: true };
    const [first] = await Promise.all(
      checks.map(async (check) => ledger.impose(check, settlement)),
    );
    // The history leaves out a pause that Redis has not got yet, or that a longer one hides.
    if (first?.source !== 'store' || first.at + first.blockedMs > end) return;
    const paused = { policy, caller: checks[0].identity.toInfo() };
    await history.add({ ...signed, ...paused, action: 'pause', after: { until: end } });
  }

  /** Where a caller stands, and whether a call would pass. Under `perRoute`, on its fullest route. */
  async peek(policy: AnyPolicyName, caller: Caller, options?: ConsumeOptions): Promise<Decision> {
    const [decision] = await peekAt([this.bind(policy, options)], this.reading(caller), this.parts);
    return decision;
  }

  /** One entry for each limit of each named policy that counts by something that the caller has. */
  async usage(caller: Caller, ...more: []): Promise<Usage[]> {
    requireNoMore('usage', more);
    return usageOf(this.reading(caller), this.parts);
  }

  /** What a caller has used by day or by billing period, oldest first, under a policy with `keepUsage`. */
  async pastUsage(
    policy: AnyPolicyName,
    caller: Caller,
    query: UsageQuery = {},
  ): Promise<PastUsage[]> {
    return pastUsageOf(this.parts, policy, this.given(caller), query);
  }

  /** Streams the rows of `pastUsage` for all callers, one caller after another. */
  usageReport(
    policy: AnyPolicyName,
    query: UsageQuery = {},
    ...more: []
  ): AsyncGenerator<ReportedUsage> {
    requireNoMore('usageReport', more);
    return usageReport(this.parts, policy, query);
  }

  /** Has every instance look this caller's plans, tier and keys up again. Its usage is kept. */
  async refresh(caller: Caller, ...more: []): Promise<void> {
    requireNoMore('refresh', more);
    for (const id of await this.given(caller).ids()) this.parts.fleet.announceRefresh(id);
  }

  /** Erases one caller under every policy: its counters, credits, past usage, overrides and history. */
  async forget(caller: Caller, ...more: []): Promise<void> {
    requireNoMore('forget', more);
    const { registry, fleet, store, live } = this.parts;
    const erase = async (id: string): Promise<void> => {
      // The instances drop what they hold only if Redis can erase. The second scan finds what they have written back.
      await store.forget(id);
      await fleet.forget(id);
      await store.forget(id);
      await live.erase(id);
    };
    for (const id of await this.given(caller).ownIds(registry.all))
      await erase(id).catch(redisDidNot('confirm the erasure', ' It is safe to try again.'));
  }

  /** Forgets a caller's usage, block and pause, on every route. Credits and past usage stay. It needs Redis. */
  async reset(policy: AnyPolicyName, caller: Caller, options: ResetOptions = {}): Promise<void> {
    const binding = this.bind(policy, { cost: 0 });
    await resetUsage(this.parts, { ...binding, ignoresBans: true }, this.given(caller), options);
  }

  /**
   * Replaces the cost that a decision reserved with the real one: less is refunded, and more runs
   * a debt. Only the first call counts. The decision's figures are brought up to date.
   *
   * @param actualCost For every metered policy, or one for each policy by its name.
   */
  async settle(decision: Decision, actualCost: Costs, ...more: []): Promise<void> {
    requireNoMore('settle', more);
    const { registry, checkFactory, ledger } = this.parts;
    const reserved = tracked(decision);
    const costs = actualCosts(registry, reserved, actualCost);
    const { caller } = reserved;
    const ruleNow = caller && ((check: PolicyCheck) => checkFactory.currentRule(check, caller));
    await ledger.track(allOf(costs.map(([check, cost]) => ledger.settle(check, cost, ruleNow))));
    if (reserved.allowed) reserved.settled();
  }

  /** Frees the concurrency slots that a decision holds. Only the first call counts. */
  async release(decision: Decision, ...more: []): Promise<void> {
    requireNoMore('release', more);
    const { checks } = tracked(decision);
    await allOf(checks.map(({ slot }) => this.parts.ledger.slots.release(slot)));
  }

  /** Waits until the cost fits, first come first served within this process, and charges it. */
  async acquire(
    policy: PolicyName,
    caller: Caller,
    options: AcquireOptions = {},
  ): Promise<Decision> {
    const { checkFactory, ledger, waitQueues, recorder } = this.parts;
    const fields = ['cost', 'limit', 'maxWait', 'signal'] as const;
    const { maxWait, signal, ...call } = parseFields(options, 'the options of acquire', fields);
    const maxWaitMs = parseWait(maxWait ?? Infinity, 'maxWait');
    const binding = this.bind(policy, call);
    signal?.throwIfAborted();

    const admission = this.admit(caller);
    const first = await checkFactory.create(binding, admission.caller);
    if ((first?.rule ?? binding.entry.current).blockMs > 0) {
      const fix = 'it has a block, which waiting would set off. Use consume.';
      throw mistake('The policy', policy, fix);
    }
    if (!first) return new TrackedDecision([]);

    const decision = await waitQueues.join(first.counter.key, {
      cost: first.cost,
      maxWaitMs,
      signal,
      // Each attempt creates its check again, so that a live change applies to waiting calls too.
      attempt: () => admission.tryCharge([binding], 'handler'),
      endsWith: isFinal,
      undo: ({ checks }) => ledger.refund(checks),
    });
    if (!decision) return TrackedDecision.tryLater(policy, BUSY_RETRY_MS);
    recorder.record(decision.checks, decision.allowed, admission.caller);
    return decision;
  }

  private bind(policy: string, options?: ConsumeOptions): Binding {
    const { registry } = this.parts;
    return bindingsOf(registry, registry.get(policy).name, options)[0];
  }

  private given(caller: Caller): GivenCaller {
    return new GivenCaller(caller, this.parts.callers);
  }

  /** Like `consume`, a read asks for a tier that only `verify` knows. */
  private reading(caller: Caller): GivenCaller {
    return new GivenCaller(caller, this.parts.callers, false, true);
  }

  private admit(caller: Caller): Admission {
    return new Admission(this.parts, new GivenCaller(caller, this.parts.callers, true));
  }
}
