import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';
import { mistake } from '../../util/errors.js';
import { parseFields } from '../../util/parse-values.js';

/** A guard class for Nest to build, or an instance of one. */
export type Guard = Type<CanActivate> | CanActivate;

/** The options of a module whose routes must not be open to all. */
export interface GuardedOptions extends Pick<ModuleMetadata, 'imports'> {
  /** Decides who may use the module's routes. With a list, all must agree. */
  guard: Guard | readonly Guard[];
  /** Under the app's global prefix. Default `'rate-limits'` for the admin page, `'rate-limit'` for the gateway. */
  path?: string;
}

export interface GuardedConfig extends Pick<ModuleMetadata, 'imports'> {
  readonly guards: Guard[];
  readonly path: string;
}

const PLAIN_PATH = /^\/?[\w.~-]+(?:\/[\w.~-]+)*\/?$/;

/** Nest ignores a guard without a name or a `canActivate`, which would leave the routes open. */
function isGuard(guard: Guard | undefined): boolean {
  return typeof guard === 'function'
    ? guard.name !== '' && typeof guard.prototype?.canActivate === 'function'
    : typeof guard?.canActivate === 'function';
}

/** @param ownFields The module's other options, which it checks itself. */
export function parseGuarded<Options extends GuardedOptions>(
  options: Options,
  { module, usualPath, risk }: Record<'module' | 'usualPath' | 'risk', string>,
  ownFields: (keyof Options & string)[] = [],
): GuardedConfig {
  const fields = ['guard', 'path', 'imports', ...ownFields] as const;
  const given = parseFields(options ?? {}, `the options of ${module}`, fields);
  const { guard, path = usualPath, imports } = given;
  const guards = [guard].flat();
  if (guards.length === 0 || !guards.every(isGuard)) {
    throw mistake(
      `${module}'s guard`,
      // Do not print an instance, which may hold a secret.
      guard && typeof guard !== 'function' ? `not a guard (${typeof guard})` : guard,
      `anyone could ${risk}. Give a named class with a canActivate method, an instance of one, or a list of them.`,
    );
  }
  if (typeof path !== 'string' || !PLAIN_PATH.test(path))
    throw mistake(`${module}'s path`, path, "give a plain path, such as 'ops/limits'.");
  return { guards, path, imports };
}
