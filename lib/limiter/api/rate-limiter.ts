import type { Caller } from '../../callers/caller.js';
import { GivenCaller } from '../../callers/given-caller.js';
import type { Decision } from '../../model/decision.js';
import type { AnyPolicyName, PolicyName } from '../../model/declared-types.js';
import { MAX_QUOTA, NO_RULE } from '../../model/limit.js';
import type { Binding } from '../../policy/binding.js';
import { parseChangeOptions, type ChangeOptions } from '../../policy/history.js';
import { parseWait } from '../../policy/parse/duration.js';
import { parseCount, parseFields } from '../../policy/parse/values.js';
import type { Count, Duration } from '../../policy/policy-options.js';
import { Check } from '../../stores/check.js';
import { causeOf, mistake, RateLimitStoreError } from '../../util/errors.js';
import { allOf } from '../../util/maybe-promise.js';
import type { Engine } from '../engine.js';
import { Admission, type AdmissionParts } from '../request/admission.js';
import type { PolicyCheck } from '../request/policy-check.js';
import { TrackedDecision } from '../request/tracked-decision.js';
import {
  actualCosts,
  bindingsOf,
  tracked,
  type AcquireOptions,
  type ConsumeOptions,
  type Costs,
} from './arguments.js';
import { charge, grant, pause, type GrantOptions } from './billing.js';
import { currentRule } from './current-rule.js';
import { peekAt, usageOf, type Usage } from './usage.js';

export type LimiterParts = AdmissionParts &
  Pick<Engine, 'registry' | 'callers' | 'counters' | 'store' | 'fleet' | 'history' | 'waitQueues'>;

/** Applies policies from code. A refusal is a value, never a rejected promise. */
export class RateLimiter {
  /** @internal */
  constructor(private readonly parts: LimiterParts) {}

  /** Charges a caller, if the cost fits. With several policies, it charges all of them or none. */
  consume(
    policy: AnyPolicyName | readonly AnyPolicyName[],
    caller: Caller,
    options?: ConsumeOptions,
  ): Promise<Decision> {
    // Not an async function, which would add two turns of the microtask queue to each decision.
    try {
      const bindings = bindingsOf(this.parts.registry, policy, options);
      const admission = this.admit(caller);
      if (bindings.length === 1) return Promise.resolve(admission.decide(bindings));
      const ofAll = (): Decision => admission.decision(bindings, undefined);
      return Promise.resolve(admission.decideThen(bindings, 'handler', ofAll));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Takes a cost without asking, for work that is already done. It may run a debt. */
  async charge(policy: AnyPolicyName, caller: Caller, cost: Count): Promise<Decision> {
    const binding = this.bind(policy, { cost: parseCount(cost, 'The cost', 0, MAX_QUOTA) });
    return charge(binding, new GivenCaller(caller, this.parts.callers, true), this.parts);
  }

  /**
   * Gives credits, which are spent when the policy's longest limit is used up. It gives false if
   * this id has been granted before, and rejects if Redis cannot be reached.
   */
  async grant(
    policy: AnyPolicyName,
    caller: Caller,
    credits: Count,
    options: GrantOptions = {},
  ): Promise<boolean> {
    return grant(this.parts.registry.get(policy), this.given(caller), credits, options, this.parts);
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
    const binding = this.bind(policy, { cost: 0 });
    return pause(binding, this.given(caller), until, parseChangeOptions(options), this.parts);
  }

  /** Where a caller stands, and whether a call would pass. Under `perRoute`, on its fullest route. */
  async peek(policy: AnyPolicyName, caller: Caller, options?: ConsumeOptions): Promise<Decision> {
    const [decision] = await peekAt([this.bind(policy, options)], this.given(caller), this.parts);
    return decision;
  }

  /** One entry for each limit of each named policy that counts by something that the caller has. */
  async usage(caller: Caller): Promise<Usage[]> {
    return usageOf(this.given(caller), this.parts);
  }

  /** Has every instance look this caller's plans, tier and keys up again. Its usage is kept. */
  async refresh(caller: Caller): Promise<void> {
    for (const id of await this.given(caller).ids()) this.parts.fleet.announceRefresh(id);
  }

  /** Forgets a caller's usage, block and pause, on every route. Credits stay. It needs Redis. */
  async reset(policy: AnyPolicyName, caller: Caller, options?: ChangeOptions): Promise<void> {
    const { registry, counters, ledger, history } = this.parts;
    const signed = parseChangeOptions(options);
    const entry = registry.get(policy);
    const identity = await this.given(caller).identityUnder({ entry });
    const resets = [entry.prefix, ...entry.routePrefixes].map(async (prefix) =>
      ledger.reset(new Check(counters.of(prefix, identity), NO_RULE, 0)),
    );
    await Promise.all(resets).catch((error: unknown) => {
      throw new RateLimitStoreError(`Redis did not confirm the reset: ${causeOf(error)}.`);
    });
    await history.add({ ...signed, action: 'reset', policy, caller: identity.toInfo() });
  }

  /**
   * Replaces the cost that a decision reserved with the real one: less is refunded, and more runs
   * a debt. Only the first call counts. The decision's figures are brought up to date.
   *
   * @param actualCost For every metered policy, or one for each policy by its name.
   */
  async settle(decision: Decision, actualCost: Costs): Promise<void> {
    const reserved = tracked(decision);
    const costs = actualCosts(this.parts.registry, reserved, actualCost);
    const { caller } = reserved;
    const ruleNow = caller && ((check: PolicyCheck) => currentRule(check, caller, this.parts));
    const { ledger } = this.parts;
    await ledger.track(allOf(costs.map(([check, cost]) => ledger.settle(check, cost, ruleNow))));
    if (reserved.allowed) reserved.settled();
  }

  /** Frees the concurrency slots that a decision holds. Only the first call counts. */
  async release(decision: Decision): Promise<void> {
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

    const decision = await waitQueues.join({
      policy,
      key: first.counter.key,
      cost: first.cost,
      maxWaitMs,
      signal,
      // Each attempt creates its check again, so that a live change applies to waiting calls too.
      attempt: () => admission.tryCharge([binding], 'handler'),
      undo: ({ checks }) => ledger.refund(checks),
    });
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

  private admit(caller: Caller): Admission {
    return new Admission(this.parts, new GivenCaller(caller, this.parts.callers, true));
  }
}
