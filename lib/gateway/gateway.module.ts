import { Inject, Module, type DynamicModule, type NestModule } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import type { IncomingMessage } from 'node:http';
import { posix } from 'node:path';
import { hasBody } from '../http/exchange.js';
import { parseGuarded, type GuardedOptions } from '../nest/protected-api/options.js';
import { BEYOND_EDGE } from '../nest/tokens.js';
import { createController } from './gateway.controller.js';
import { Reservations } from './reservations.js';

const PATH = Symbol("the gateway's path");

/** A proxy passes a client's `Content-Type` on without its body, which Fastify would reject. */
function dropEmptyType({ raw }: { raw: IncomingMessage }, _reply: unknown, done: () => void): void {
  if (!hasBody(raw)) delete raw.headers['content-type'];
  done();
}

/** Serves the app's policies over HTTP: to proxies, and to programs in any language. */
@Module({})
export class RateLimitGatewayModule implements NestModule {
  /** @internal */
  constructor(
    @Inject(PATH) private readonly path: string,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
  ) {}

  /** Import it beside `RateLimitModule`. It throws without a guard. */
  static forRoot(options: GuardedOptions): DynamicModule {
    const config = parseGuarded(options, {
      module: 'RateLimitGatewayModule',
      usualPath: 'rate-limit',
      risk: "use up your callers' quotas",
    });
    const controller = createController(config);
    return {
      module: RateLimitGatewayModule,
      imports: config.imports,
      controllers: [controller],
      providers: [
        Reservations,
        { provide: PATH, useValue: config.path },
        { provide: BEYOND_EDGE, useValue: controller },
      ],
    };
  }

  /** Nest calls this once the platform is known, and before it reads the routes. */
  configure(): void {
    const { httpAdapter } = this.adapterHost;
    if (httpAdapter.getType() !== 'fastify') return;
    const checkPath = posix.join('/', this.path, 'check');
    httpAdapter.getInstance().addHook('onRoute', (route: { url: string; onRequest?: unknown }) => {
      if (!route.url.includes(checkPath)) return;
      route.onRequest = [route.onRequest ?? [], dropEmptyType].flat();
    });
  }
}
