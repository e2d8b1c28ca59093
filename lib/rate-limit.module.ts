import {
  Logger,
  Module,
  type DynamicModule,
  type FactoryProvider,
  type ModuleMetadata,
  type Provider,
  type Type,
} from '@nestjs/common';
import { HttpAdapterHost, ModuleRef, ModulesContainer } from '@nestjs/core';
import { platformTrust } from './http/platform-trust.js';
import { RateLimitHealthIndicator } from './limiter/api/rate-limit-health.js';
import { RateLimitPolicies } from './limiter/api/rate-limit-policies.js';
import { RateLimitStats } from './limiter/api/rate-limit-stats.js';
import { RateLimiter } from './limiter/api/rate-limiter.js';
import { Engine } from './limiter/engine.js';
import { parseConfig } from './limiter/options/config.js';
import type { RateLimitOptions } from './limiter/options/options.js';
import { RateLimitEvents } from './limiter/streams/rate-limit-events.js';
import type { Algorithm } from './model/algorithm.js';
import { EventGateModule } from './nest/brokers/event-gate.js';
import { RateLimitGuard } from './nest/rate-limit.guard.js';
import { RateLimitInterceptor } from './nest/rate-limit.interceptor.js';
import { RouteList } from './nest/routes/route-list.js';
import { RouteTable } from './nest/routes/route-table.js';
import { providedAs } from './nest/setup/container.js';
import { Lifecycle } from './nest/setup/lifecycle.js';
import { ENGINE, OPTIONS, ROUTE_LIST, TEST_OPTIONS } from './nest/tokens.js';
import { mistake, RateLimitConfigError } from './util/errors.js';
import { parseFields, parseRecord } from './util/parse-values.js';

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

const SERVICES = [
  RateLimiter,
  RateLimitEvents,
  RateLimitPolicies,
  RateLimitStats,
  RateLimitHealthIndicator,
];

async function engineFor(
  modules: ModulesContainer,
  moduleRef: ModuleRef,
  adapterHost: HttpAdapterHost,
  options: RateLimitOptions,
  forTests?: RateLimitOptions,
): Promise<Engine> {
  if (providedAs(modules, ENGINE).length > 1) {
    throw new RateLimitConfigError(
      'RateLimitModule is imported more than once. Keep one forRoot, in the root module: it is global.',
    );
  }
  const given = parseRecord(options, 'The options of RateLimitModule');
  const config = parseConfig({ ...given, ...forTests });
  const algorithms = config.algorithms.map((algorithm) =>
    typeof algorithm === 'function' ? moduleRef.create(algorithm as Type<Algorithm>) : algorithm,
  );
  return new Engine(config, {
    log: new Logger('RateLimit'),
    algorithms: await Promise.all(algorithms),
    platformTrust: () => platformTrust(adapterHost.httpAdapter?.getInstance()),
  });
}

const PROVIDERS: Provider[] = [
  {
    provide: ENGINE,
    inject: [
      ModulesContainer,
      ModuleRef,
      HttpAdapterHost,
      OPTIONS,
      { token: TEST_OPTIONS, optional: true },
    ],
    useFactory: engineFor,
  },
  RouteTable,
  { provide: ROUTE_LIST, useClass: RouteList },
  Lifecycle,
  RateLimitGuard,
  RateLimitInterceptor,
  ...SERVICES.map((Service) => ({
    provide: Service,
    inject: [ENGINE, ROUTE_LIST],
    useFactory: (engine: Engine, routes: RouteList): object => new Service(engine, routes),
  })),
];

function optionsProviders(given: RateLimitAsyncOptions): Provider[] {
  const fields = ['imports', 'useFactory', 'inject', 'useClass', 'useExisting'] as const;
  const options = parseFields(given, 'the argument of forRootAsync', fields);
  const { useFactory, inject, useClass, useExisting } = options;
  if ([useFactory, useClass, useExisting].filter(Boolean).length !== 1) {
    const fix = 'give one of useFactory, useClass and useExisting.';
    throw mistake('The argument of forRootAsync', Object.keys(given), fix);
  }
  if (useFactory) return [{ provide: OPTIONS, useFactory, inject }];
  const create = (factory: RateLimitOptionsFactory): unknown => factory.createRateLimitOptions();
  return [
    ...(useClass ? [useClass] : []),
    { provide: OPTIONS, useFactory: create, inject: [(useClass ?? useExisting) as Type] },
  ];
}

/** Import it once, in the root module. It reaches the handlers of every transport by itself. */
@Module({})
export class RateLimitModule {
  /** Without options, it counts in the process and applies the `@RateLimit()` decorators. */
  static forRoot(options: RateLimitOptions = {}): DynamicModule {
    // Nest would inspect and serialise a `useValue`, which may hold a Redis client or a password.
    return RateLimitModule.forRootAsync({ useFactory: () => options });
  }

  /** For options that come from other providers. */
  static forRootAsync(options: RateLimitAsyncOptions): DynamicModule {
    return {
      module: RateLimitModule,
      global: true,
      providers: [...optionsProviders(options), ...PROVIDERS],
      imports: [...(options.imports ?? []), EventGateModule],
      exports: [...SERVICES, RateLimitGuard, RateLimitInterceptor, ENGINE],
    };
  }
}
