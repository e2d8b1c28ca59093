import { createParamDecorator, UseFilters, type ExecutionContext, type Type } from '@nestjs/common';
import type { AnyPolicyName, PolicyName } from '../model/declared-types.js';
import { RateLimitConfigError } from '../util/errors.js';
import type { PolicyOptions } from '../policy/policy-options.js';
import { decisionIn } from './admissions.js';
import { ModuleCheck } from './module-check.js';
import {
  declare,
  markOrigin,
  type Declaration,
  type BindingOptions,
} from './routes/declarations.js';

function declaring(declaration: Declaration): ClassDecorator & MethodDecorator {
  return (target: object, method?: string | symbol, descriptor?: PropertyDescriptor): void => {
    if (
      method !== undefined &&
      (typeof descriptor?.value !== 'function' || typeof target === 'function')
    ) {
      throw new RateLimitConfigError(
        `A rate limit on ${String(method)} would never take effect. Put it on a class or on an instance method.`,
      );
    }
    // A copy, so that one decorator applied in two places makes two counters.
    declare({ ...declaration }, target, method);
    // An inherited method is shared with other subclasses.
    if (descriptor && Object.hasOwn(target, method as string))
      markOrigin(descriptor.value, { owner: target.constructor as Type, name: method as string });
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

const decisionParameter = createParamDecorator(
  ({ policy }: { policy?: string }, context: ExecutionContext) => decisionIn(context, policy),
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
