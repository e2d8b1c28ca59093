import type { Caller } from '../../callers/caller.js';
import { GivenCaller } from '../../callers/given-caller.js';
import type { Decision } from '../../model/decision.js';
import type { AnyPolicyName, PolicyName } from '../../model/declared-types.js';
import { causeOf, mistake, RateLimitStoreError } from '../../util/errors.js';
import { MAX_QUOTA, NO_RULE } from '../../model/limit.js';
import { allOf } from '../../util/maybe-promise.js';
import { parseChangeOptions, type ChangeOptions } from '../../policy/history.js';
import { parseWait } from '../../policy/parse/duration.js';
import { parseCount, parseFields } from '../../policy/parse/values.js';
import type { Count, Duration } from '../../policy/policy-options.js';
import { Check } from '../../stores/check.js';
import { Admission } from '../request/admission.js';
import { charge, grant, pause, type GrantOptions } from './billing.js';
import {
  actualCosts,
  bindingsOf,
  tracked,
  type AcquireOptions,
  type ConsumeOptions,
  type Costs,
} from './arguments.js';
import { checkFor, type PolicyCheck } from '../request/policy-check.js';
import type { Engine } from '../engine.js';
import { presentRule } from './current-rule.js';
import { TrackedDecision } from '../request/tracked-decision.js';
import { peekAt, usageOf, type Usage } from './usage.js';

/** Applies policies from code. A refusal is a value, never a rejected promise. */
export class RateLimiter {
  /** @internal */
  constructor(private readonly engine: Engine) {}

  /** Charges a caller, if the cost fits. With several policies, it charges all of them or none. */
  consume(
    policy: AnyPolicyName | readonly AnyPolicyName[],
    caller: Caller,
    options?: ConsumeOptions,
  ): Promise<Decision> {
    // Not an async function, which would add two turns of the microtask queue to each decision.
    try {
      const bindings = bindingsOf(this.engine.registry, policy, options);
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
    const { registry, callers } = this.engine;
    const [binding] = bindingsOf(registry, registry.get(policy).name, {
      cost: parseCount(cost, 'The cost', 0, MAX_QUOTA),
    });
    return charge(binding, new GivenCaller(caller, callers, true), this.engine);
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
    const { registry, callers } = this.engine;
    return grant(
      registry.get(policy),
      new GivenCaller(caller, callers),
      credits,
      options,
      this.engine,
    );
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
    const { registry, callers } = this.engine;
    const [binding] = bindingsOf(registry, registry.get(policy).name, { cost: 0 });
    return pause(binding, new GivenCaller(caller, callers), until, options, this.engine);
  }

  /** Where a caller stands, and whether a call would pass. Under `perRoute`, on its fullest route. */
  async peek(policy: AnyPolicyName, caller: Caller, options?: ConsumeOptions): Promise<Decision> {
    const { registry, callers } = this.engine;
    const bindings = bindingsOf(registry, registry.get(policy).name, options);
    return (await peekAt(bindings, new GivenCaller(caller, callers), this.engine))[0];
  }

  /** One entry for each limit of each named policy that counts by something that the caller has. */
  async usage(caller: Caller): Promise<Usage[]> {
    return usageOf(new GivenCaller(caller, this.engine.callers), this.engine);
  }

  /** Has every instance look this caller's plans, tier and keys up again. Its usage is kept. */
  async refresh(caller: Caller): Promise<void> {
    const { callers, fleet } = this.engine;
    for (const id of await new GivenCaller(caller, callers).ids()) fleet.announceRefresh(id);
  }

  /** Forgets a caller's usage, block and pause, on every route. Credits stay. It needs Redis. */
  async reset(policy: AnyPolicyName, caller: Caller, options?: ChangeOptions): Promise<void> {
    const { registry, callers, counters, ledger, history } = this.engine;
    const signed = parseChangeOptions(options);
    const entry = registry.get(policy);
    const identity = await new GivenCaller(caller, callers).identityUnder({ entry });
    try {
      await Promise.all(
        [entry.prefix, ...entry.routePrefixes].map(async (prefix) =>
          ledger.reset(new Check(counters.of(prefix, identity), NO_RULE, 0)),
        ),
      );
    } catch (error) {
      throw new RateLimitStoreError(`Redis did not confirm the reset: ${causeOf(error)}.`);
    }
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
    const costs = actualCosts(this.engine.registry, reserved, actualCost);
    const { caller } = reserved;
    const ruleNow = caller && ((check: PolicyCheck) => presentRule(check, caller, this.engine));
    const { ledger } = this.engine;
    await ledger.watch(allOf(costs.map(([check, cost]) => ledger.settle(check, cost, ruleNow))));
    if (reserved.allowed) reserved.settled();
  }

  /** Frees the concurrency slots that a decision holds. Only the first call counts. */
  async release(decision: Decision): Promise<void> {
    await allOf(
      tracked(decision).checks.map((check) => this.engine.ledger.slots.release(check.slot)),
    );
  }

  /** Waits until the cost fits, first come first served within this process, and charges it. */
  async acquire(
    policy: PolicyName,
    caller: Caller,
    options: AcquireOptions = {},
  ): Promise<Decision> {
    const { registry, ledger, waitQueues } = this.engine;
    const entry = registry.get(policy);
    const {
      maxWait = Infinity,
      signal,
      ...call
    } = parseFields(options, 'the options of acquire', ['cost', 'limit', 'maxWait', 'signal']);
    const maxWaitMs = parseWait(maxWait, 'maxWait');
    const [binding] = bindingsOf(registry, entry.name, call);
    signal?.throwIfAborted();

    const admission = this.admit(caller);
    const first = await checkFor(binding, admission.caller, this.engine);
    if ((first?.rule ?? entry.current).blockMs > 0)
      throw mistake(
        'The policy',
        policy,
        'it has a block, which waiting would set off. Use consume.',
      );
    if (!first) return new TrackedDecision([]);
    const decision = await waitQueues.join({
      policy,
      key: first.counter.key,
      cost: first.cost,
      maxWaitMs,
      signal,
      // Claimed anew each time, so that a live change reaches those who are waiting.
      attempt: async () => new TrackedDecision(await admission.charge([binding]), admission.caller),
      undo: ({ checks }) => ledger.takeBack(checks),
    });
    this.engine.recorder.record(decision.checks, decision.allowed, admission.caller);
    return decision;
  }

  private admit(caller: Caller): Admission {
    return new Admission(this.engine, new GivenCaller(caller, this.engine.callers, true));
  }
}
