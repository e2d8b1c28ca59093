// The metadata that the decorators write and the planner reads.
import type { Type } from '@nestjs/common';
import type { PolicyOptions } from '../../policy/policy-options.js';
import { RateLimitConfigError } from '../../util/errors.js';

const DECLARATIONS = Symbol.for('nestjs-sluice:declarations');
const ORIGIN = Symbol.for('nestjs-sluice:origin');

/** What can be set where a named policy is used. */
export type BindingOptions = Pick<PolicyOptions, 'cost'>;

/** One use of a decorator. */
export type Declaration =
  | { kind: 'limit'; policy: string | PolicyOptions; options: BindingOptions | undefined }
  | { kind: 'skip'; policies: readonly string[] | 'all' }
  | { kind: 'decision'; policy: string };

/** Where decorators are written: on a class, or on one of its methods. */
export interface Origin {
  readonly owner: Type;
  readonly method?: string;
}

/** Returns the declarations from top to bottom, without inherited ones. */
export function declarationsAt({ owner, method }: Origin): readonly Declaration[] {
  return Reflect.getOwnMetadata(DECLARATIONS, owner.prototype, method as string) ?? [];
}

/** Stores by prototype and name, which survives a proxy of the class and a wrapper of the method. */
export function declare(
  declaration: Declaration,
  target: object,
  key: string | symbol | undefined,
  handler?: object,
): void {
  const method = key as string;
  const origin = { owner: (key === undefined ? target : target.constructor) as Type, method };
  const declarations = [declaration, ...declarationsAt(origin)];
  Reflect.defineMetadata(DECLARATIONS, declarations, origin.owner.prototype, method);
  // This mark follows a handler into a mixin. An inherited handler gets none: siblings share it.
  if (handler && Object.hasOwn(target, method)) Reflect.defineMetadata(ORIGIN, origin, handler);
}

/** Finds a method's decorators. Code may also put them on a class that only inherits the method. */
export function originOf(lineage: readonly Type[], method: string, handler: object): Origin {
  const definer = lineage.findIndex(({ prototype }) => Object.hasOwn(prototype, method));
  const [nearest, hidden] = lineage
    .slice(0, definer + 1)
    .filter((owner) => declarationsAt({ owner, method }).length > 0);
  if (hidden) {
    throw new RateLimitConfigError(
      `The limits on ${hidden.name}.${method} would never take effect, since ${nearest.name} puts others on the same method. Override the method there, or decorate the class.`,
    );
  }
  if (nearest) return { owner: nearest, method };
  return Reflect.getMetadata(ORIGIN, handler) ?? { owner: lineage[0], method };
}
