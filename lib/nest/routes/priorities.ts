import type { IncomingMessage } from 'node:http';
import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { RateLimitConfigError } from '../../util/errors.js';
import { PRIORITIES, type Priority } from '../../overload/priority.js';
import type { Shedder } from '../../overload/shedder.js';
import { parseChoice } from '../../policy/parse/values.js';
import { classesIn, type Endpoint } from '../internals.js';
import { hostOf, type Host } from './handlers.js';
import { firstMatch, patternOf, type PathPattern } from './paths.js';

const PRIORITY = Symbol.for('nestjs-sluice:priority');

/**
 * Says how soon an HTTP handler, or each of a controller's, is served under overload. It comes
 * before `overload.priority` and the caller's tier. `'critical'` never waits and is never shed.
 */
export function RateLimitPriority(priority: Priority): ClassDecorator & MethodDecorator {
  const parsed = parseChoice(priority, 'The argument of @RateLimitPriority', PRIORITIES);
  return (target: object, method?: string | symbol): void =>
    Reflect.defineMetadata(PRIORITY, parsed, target, method as string);
}

function priorityOn(type: Type, method?: string): Priority | undefined {
  return method === undefined
    ? Reflect.getMetadata(PRIORITY, type)
    : Reflect.getMetadata(PRIORITY, type.prototype, method);
}

function requireHttp({ type, methods }: Host): void {
  const isHttp = ({ kinds }: Host['methods'][number]): boolean => kinds.includes('http');
  const stray = methods.find((method) => priorityOn(type, method.name) && !isHttp(method));
  if (!stray && (!priorityOn(type) || methods.some(isHttp))) return;
  throw new RateLimitConfigError(
    `@RateLimitPriority on ${type.name}${stray ? `.${stray.name}` : ''} would never take effect: it is for HTTP routes. For GraphQL, use overload.tiers or overload.priority.`,
  );
}

/** A request gets its place in the queue from its path, before any resolver or message is known. */
export function requireHttpPriorities(modules: ModulesContainer): void {
  classesIn(modules, false).map(hostOf).forEach(requireHttp);
}

interface Path extends PathPattern {
  priority: Priority | undefined;
}

/** Finds the priority of a request's route, ahead of the platform's router. */
class RoutePriorities {
  private readonly paths: Path[] = [];
  private hasPriorities = false;

  add(endpoint: Endpoint): void {
    const { type, methodName } = endpoint;
    const { method, pattern, looseness } = patternOf(endpoint);
    const priority = priorityOn(type, methodName) ?? priorityOn(type);
    this.hasPriorities ||= priority !== undefined;

    // Versions and hosts share a path.
    const same = this.paths.find(
      (one) => one.method === method && `${one.pattern}` === `${pattern}`,
    );
    const order = (one: Priority | undefined): number => PRIORITIES.indexOf(one ?? 'normal');
    if (same) return void (order(priority) < order(same.priority) && (same.priority = priority));
    this.paths.push({ method, pattern, looseness, priority });
    this.paths.sort((a, b) => a.looseness - b.looseness);
  }

  find(request: IncomingMessage): Priority | undefined {
    return this.hasPriorities ? firstMatch(this.paths, request)?.priority : undefined;
  }
}

export function declarePriorities(shedder: Shedder, endpoints: readonly Endpoint[]): void {
  const priorities = new RoutePriorities();
  for (const endpoint of endpoints) priorities.add(endpoint);
  shedder.declaredPriority = (request): Priority | undefined => priorities.find(request);
}
