import type { FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import type { RateLimitOptions } from '../limiter/options/options.js';

/** For `forRootAsync` with `useClass` or `useExisting`. */
export interface RateLimitOptionsFactory {
  createRateLimitOptions(): RateLimitOptions | Promise<RateLimitOptions>;
}

/** Give one of `useFactory`, `useClass` and `useExisting`. */
export interface RateLimitAsyncOptions extends Pick<ModuleMetadata, 'imports'> {
  useFactory?: FactoryProvider<RateLimitOptions>['useFactory'];
  inject?: FactoryProvider['inject'];
  useClass?: Type<RateLimitOptionsFactory>;
  useExisting?: Type<RateLimitOptionsFactory>;
}
