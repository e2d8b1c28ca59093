import type { Type } from '@nestjs/common';
import { PRIORITIES, type Priority } from '../../overload/priority.js';
import type { Shedder } from '../../overload/shedder.js';
import { RateLimitConfigError } from '../../util/errors.js';
import type { Method } from './discovery.js';
import { findEndpoint, type Endpoint } from './endpoints.js';

export const PRIORITY = Symbol.for('nestjs-sluice:priority');

function priorityOn(type: Type, method?: string): Priority | undefined {
  return Reflect.getMetadata(PRIORITY, method ? type.prototype : type, method as string);
}

/** A request is queued by its path, before any resolver or message is known. */
export function requireHttpPriorities(type: Type, methods: readonly Method[]): void {
  const isHttp = ({ kinds }: Method): boolean => kinds.includes('http');
  const stray = methods.find((method) => priorityOn(type, method.name) && !isHttp(method));
  if (!stray && (!priorityOn(type) || methods.some(isHttp))) return;
  throw new RateLimitConfigError(
    `@RateLimitPriority on ${type.name}${stray ? `.${stray.name}` : ''} would never take effect: it is for HTTP routes. For GraphQL, use overload.tiers or overload.priority.`,
  );
}

function highestPriority({ handlers }: Endpoint): Priority | undefined {
  const rank = (priority: Priority = 'normal'): number => PRIORITIES.indexOf(priority);
  return handlers
    .map(({ type, method }) => priorityOn(type, method) ?? priorityOn(type))
    .reduce((highest, priority) => (rank(priority) < rank(highest) ? priority : highest));
}

/** Lets the overload queue find a request's priority from its path. */
export function declarePriorities(shedder: Shedder, endpoints: readonly Endpoint[]): void {
  const ranked = endpoints.map((one) => ({ ...one, priority: highestPriority(one) }));
  if (!ranked.some(({ priority }) => priority)) return;
  shedder.declaredPriority = (request): Priority | undefined =>
    findEndpoint(ranked, request)?.priority;
}
