import { Inject, Module, type DynamicModule, type NestModule, type Type } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import type { Engine } from '../limiter/engine.js';
import type { AppRequest } from '../model/declared-types.js';
import { parseGuarded, type GuardedOptions } from '../nest/protected-api/options.js';
import { BEYOND_EDGE, ENGINE } from '../nest/tokens.js';
import { parseFunction } from '../util/parse-values.js';
import { createController, routePage } from './admin.controller.js';
import { CallerStatus } from './caller-status.js';

/** The options of `RateLimitAdminModule`. */
export interface RateLimitAdminOptions extends GuardedOptions {
  /** Names the operator in the history. Default: the request's user, as `identify.user` gives it. */
  author?: (request: AppRequest) => unknown;
}

/** Serves a page and a JSON API from which operators watch traffic and change limits. */
@Module({})
export class RateLimitAdminModule implements NestModule {
  /** @internal */
  constructor(
    @Inject(BEYOND_EDGE) private readonly controller: Type,
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    @Inject(ENGINE) { telemetry }: Pick<Engine, 'telemetry'>,
  ) {
    telemetry.addViewer('RateLimitAdminModule');
  }

  /** Import it beside `RateLimitModule`. It throws without a guard. */
  static forRoot(options: RateLimitAdminOptions): DynamicModule {
    const module = 'RateLimitAdminModule';
    const risk = 'change your limits';
    const config = parseGuarded(options, { module, usualPath: 'rate-limits', risk }, ['author']);
    const author = parseFunction(options.author ?? undefined, `${module}'s author`);
    const controller = createController(config, author);
    return {
      module: RateLimitAdminModule,
      imports: config.imports,
      controllers: [controller],
      providers: [CallerStatus, { provide: BEYOND_EDGE, useValue: controller }],
    };
  }

  /** Nest calls this once the platform is known, and before it reads the routes. */
  configure(): void {
    routePage(this.controller, this.adapterHost.httpAdapter.getType());
  }
}
