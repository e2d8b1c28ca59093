import { createParamDecorator, UseFilters, type ExecutionContext } from '@nestjs/common';
import { TrackedDecision } from '../limiter/request/tracked-decision.js';
import type { AnyPolicyName, PolicyName } from '../model/declared-types.js';
import { PRIORITIES, type Priority } from '../overload/priority.js';
import type { PolicyOptions } from '../policy/policy-options.js';
import { RateLimitConfigError } from '../util/errors.js';
import { parseChoice } from '../util/parse-values.js';
import { admissionIn } from './calls/call-state.js';
import { declare, type BindingOptions, type Declaration } from './routes/declarations.js';
import { PRIORITY } from './routes/priorities.js';
import { ModuleCheck } from './setup/module-check.js';

function declaring(declaration: Declaration): ClassDecorator & MethodDecorator {
  return (target: object, method?: string | symbol, descriptor?: PropertyDescriptor): void => {
    const isInstanceMethod =
      typeof descriptor?.value === 'function' && typeof target !== 'function';
    if (method !== undefined && !isInstanceMethod) {
      throw new RateLimitConfigError(
        `A rate limit on ${String(method)} would never take effect. Put it on a class or on an instance method.`,
      );
    }
    // Copy it, so that one decorator applied in two places makes two counters.
    declare({ ...declaration }, target, method, descriptor?.value);
    if (declaration.kind === 'limit')
      UseFilters(ModuleCheck)(target, method as string, descriptor as PropertyDescriptor);
  };
}

/**
 * Limits a handler, or all of a class's handlers together. It can be stacked, and adds to the
 * global policies.
 *
 * @param policy The name of a policy in the module's options, or a policy with a counter of its own.
 */
export function RateLimit(
  policy: PolicyName | PolicyOptions,
  options?: BindingOptions,
): ClassDecorator & MethodDecorator {
  return declaring({ kind: 'limit', policy, options });
}

/**
 * Drops the global and class policies that a handler or class inherits: all of them, or those
 * named. Policies written in the same place stay, and so do edge policies.
 */
export function SkipRateLimit(
  ...policies: (PolicyName | readonly PolicyName[])[]
): ClassDecorator & MethodDecorator {
  return declaring({ kind: 'skip', policies: policies.length > 0 ? policies.flat() : 'all' });
}

/**
 * Says how soon an HTTP handler, or each of a controller's, is served under overload. It comes
 * before `overload.priority` and the caller's tier. `'critical'` never waits and is never shed.
 */
export function RateLimitPriority(priority: Priority): ClassDecorator & MethodDecorator {
  const parsed = parseChoice(priority, 'The argument of @RateLimitPriority', PRIORITIES);
  return (target: object, method?: string | symbol): void =>
    Reflect.defineMetadata(PRIORITY, parsed, target, method as string);
}

const decisionParameter = createParamDecorator(
  ({ policy }: { policy?: string }, context: ExecutionContext) => {
    const admission = admissionIn(context);
    return admission?.decision(admission.bindings ?? [], policy) ?? new TrackedDecision([]);
  },
);

/**
 * Hands a handler its `Decision`, to read or to settle.
 *
 * @param policy Narrows the decision to one policy.
 */
export function RateLimitDecision(policy?: AnyPolicyName): ParameterDecorator {
  return (target, method, index) => {
    if (policy !== undefined) declare({ kind: 'decision', policy }, target, method);
    decisionParameter({ policy })(target, method, index);
  };
}
