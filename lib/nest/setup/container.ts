// Reads and changes the modules in Nest's container. This is private API.
import type { Type } from '@nestjs/common';
import type { ExternalContextCreator, ModulesContainer } from '@nestjs/core';
import type { Module } from '@nestjs/core/injector/module.js';

type Token = Type | string | symbol;

/** Identifies an app. A patched method of Nest is shared by all the apps in a process. */
export function containerOf(nest: ExternalContextCreator): object {
  return nest['guardsContextCreator']?.container;
}

export function modulesProviding(modules: ModulesContainer, token: Token): Module[] {
  return [...modules.values()].filter(({ providers }) => providers.has(token));
}

/** The value of `token` in each module that provides it. */
export function providedAs<Value>(modules: ModulesContainer, token: Token): Value[] {
  return modulesProviding(modules, token).map(
    ({ providers }) => providers.get(token)?.instance as Value,
  );
}

/** `overrideGuard` replaces a module's injectable, and `overrideProvider` its provider. */
export function enhancerIn<Enhancer extends object>(
  module: Module,
  type: Type<Enhancer>,
): Enhancer {
  const injectable = module.injectables.get(type)?.instance as Enhancer | undefined;
  const isOverridden = injectable && injectable.constructor !== type;
  return isOverridden ? injectable : (module.providers.get(type)?.instance as Enhancer);
}

/** Nest does not register the filters of a class that a factory builds, and GraphQL requires them. */
export function provideFilter(modules: ModulesContainer, filter: object): void {
  const provide = filter.constructor as Type;
  for (const module of modules.values()) {
    if (!module.injectables.has(provide))
      module.addInjectable({ provide, useValue: filter }, 'filter');
  }
}
