// Patches the private method with which Nest lists a handler's guards, interceptors and filters. No
// public API puts a guard after a handler's own, or tells it that a later guard threw.
import { Get, type CanActivate, type NestInterceptor } from '@nestjs/common';
import type { ExternalContextCreator, ModulesContainer } from '@nestjs/core';
import { causeOf, RateLimitConfigError } from '../../util/errors.js';
import type { Filter } from '../refusal.filter.js';
import { classesIn, kindsOf } from '../routes/discovery.js';
import { containerOf } from './container.js';

/** Each method gets the app's list for one handler, and returns the list that Nest is to use. */
export interface EnhancerLists {
  guards(bound: CanActivate[]): CanActivate[];
  interceptors(bound: NestInterceptor[], isSse: boolean): NestInterceptor[];
  filters(bound: Filter[]): Filter[];
}

type FindLists = (instance: object, callback: object) => EnhancerLists | undefined;

interface Creator {
  container: object;
  createContext(instance: object, callback: object, key: string, ...rest: unknown[]): object[];
}

const findersByApp = new WeakMap<object, FindLists>();
const patched = new WeakSet<Creator>();

function patchCreateContext(base: Creator): void {
  patched.add(base);
  const { createContext } = base;
  base.createContext = function (instance, callback, key, ...rest): object[] {
    const bound = createContext.call(this, instance, callback, key, ...rest) as never[];
    const lists = findersByApp.get(this.container)?.(instance, callback);
    if (!lists) return bound;
    if (key === '__guards__') return lists.guards(bound);
    if (key === '__exceptionFilters__') return lists.filters(bound);
    if (key !== '__interceptors__') return bound;
    return lists.interceptors(bound, Reflect.hasMetadata('__sse__', callback));
  };
}

/** Makes Nest call `find` for each handler of this app that it binds. */
export function hookEnhancers(nest: ExternalContextCreator, find: FindLists): void {
  if (!containerOf(nest)) throw unsupportedNest('its container is out of reach');
  // An import of the base class could give another copy of Nest than the one that runs the app.
  const base: Creator = Object.getPrototypeOf(Object.getPrototypeOf(nest['guardsContextCreator']));
  if (!patched.has(base)) patchCreateContext(base);
  findersByApp.set(containerOf(nest), find);
}

export function unsupportedNest(cause: string): Error {
  return new RateLimitConfigError(
    `This version of Nest does not work as nestjs-sluice expects (${cause}), so limits would not hold. Upgrade nestjs-sluice.`,
  );
}

/** Binds and calls a trial handler, and throws if Nest's private API has changed. */
export async function verifyHook(
  nest: ExternalContextCreator,
  modules: ModulesContainer,
): Promise<void> {
  class Trial {
    @Get() run(): void {}
  }
  const trial = new Trial();
  const missing = new Set(['guards', 'interceptors', 'filters', 'routes', 'providers']);
  const intercept = (): never => {
    missing.delete('interceptors');
    throw trial;
  };
  const find = findersByApp.get(containerOf(nest)) as FindLists;
  hookEnhancers(nest, () => ({
    guards: () => [{ canActivate: () => missing.delete('guards') }],
    interceptors: () => [{ intercept }],
    filters: () => [{ exceptionMetatypes: [Trial], func: () => missing.delete('filters') }],
  }));
  try {
    const call = nest.create(trial, trial.run, 'run');
    hookEnhancers(nest, find);
    await call();
    if (kindsOf(trial.run, true).includes('http')) missing.delete('routes');
    if (classesIn(modules).length > 0) missing.delete('providers');
  } catch (error) {
    throw unsupportedNest(causeOf(error));
  }
  if (missing.size > 0) throw unsupportedNest(`its ${[...missing].join(' and ')} are out of reach`);
}
