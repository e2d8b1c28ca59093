import type { Type } from '@nestjs/common';
import {
  EXCEPTION_FILTERS_METADATA,
  FILTER_CATCH_EXCEPTIONS,
  GUARDS_METADATA,
  INTERCEPTORS_METADATA,
} from '@nestjs/common/constants.js';
import type { ApplicationConfig } from '@nestjs/core';
import { RefusalFilter } from './answers/refusal.filter.js';
import { RateLimitError } from './answers/refusal.js';
import type { Gate } from './gate.js';
import { ModuleCheck } from './module-check.js';
import { LastGuard, RateLimitGuard } from './rate-limit.guard.js';
import { RateLimitInterceptor } from './rate-limit.interceptor.js';
import type { HostModule } from './routes/handlers.js';
import type { Placement } from './routes/route-table.js';
import type { Route } from './routes/route.js';

function boundTo(target: object, key: string): object[] {
  return Reflect.getMetadata(key, target) ?? [];
}

function bind(target: object, key: string, enhancer: Type, position: 'first' | 'last'): void {
  const others = boundTo(target, key).filter((other) => other !== enhancer);
  Reflect.defineMetadata(
    key,
    position === 'first' ? [enhancer, ...others] : [...others, enhancer],
    target,
  );
}

function classOf(enhancer: object): object {
  return typeof enhancer === 'function' ? enhancer : enhancer.constructor;
}

export function hasOtherGuards(config: ApplicationConfig, { type, handler }: Route): boolean {
  const guards = [
    ...config.getGlobalGuards(),
    ...boundTo(type, GUARDS_METADATA),
    ...boundTo(handler, GUARDS_METADATA),
  ];
  return (
    config.getGlobalRequestGuards().length > 0 ||
    guards.map(classOf).some((guard) => guard !== RateLimitGuard && guard !== LastGuard)
  );
}

function catchesRefusals({ type, handler }: Route): boolean {
  return [
    ...boundTo(type, EXCEPTION_FILTERS_METADATA),
    ...boundTo(handler, EXCEPTION_FILTERS_METADATA),
  ].some((filter) => boundTo(classOf(filter), FILTER_CATCH_EXCEPTIONS).includes(RateLimitError));
}

/** Metadata outlives an app, so it names classes, and each app has its own instances of them. */
function provide(module: HostModule, gate: Gate): void {
  const enhancers = [
    [RateLimitGuard, 'guard'],
    [LastGuard, 'guard'],
    [RateLimitInterceptor, 'interceptor'],
    [RefusalFilter, 'filter'],
    [ModuleCheck, 'filter'],
  ] as const;
  for (const [type, subtype] of enhancers) {
    if (!module.injectables.has(type))
      module.addInjectable({ provide: type, useValue: new type(gate) }, subtype);
  }
}

/** Binds to each limited handler what `@UseGuards` and its like would, in the order that we need. */
export function bindEnhancers(placements: readonly Placement[], gate: Gate): void {
  for (const module of new Set(placements.map((placement) => placement.module)))
    provide(module, gate);
  for (const { route } of placements) {
    const { type, handler, transport } = route;
    bind(handler, GUARDS_METADATA, LastGuard, 'last');
    // A field resolver may have interceptors enabled, and no guards.
    if (route.watchesEnd || route.kind === 'field')
      bind(handler, INTERCEPTORS_METADATA, RateLimitInterceptor, 'first');
    if (transport !== 'ws' && transport !== 'rpc') continue;
    // Global guards reach neither Nest 11's gateways nor the microservices of a hybrid app.
    bind(type, GUARDS_METADATA, RateLimitGuard, 'first');
    if (!catchesRefusals(route)) bind(handler, EXCEPTION_FILTERS_METADATA, RefusalFilter, 'last');
  }
}
