import { hash } from 'node:crypto';
import { Get, Inject, NotFoundException, Post, Req, Res, type Type } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { ADMIN_PAGE } from '../generated/admin-page.js';
import { httpExchange, type PlatformResponse } from '../http/exchange.js';
import type { Engine } from '../limiter/engine.js';
import { RateLimitPriority } from '../nest/decorators.js';
import { GuardedController } from '../nest/protected-api/controller.js';
import { errorBody } from '../nest/protected-api/errors.js';
import type { GuardedConfig } from '../nest/protected-api/options.js';
import {
  readBody,
  requireSameOrigin,
  type PlatformRequest,
} from '../nest/protected-api/requests.js';
import { ENGINE } from '../nest/tokens.js';
import { AdminApi } from './admin-api.js';
import { Operator, type AuthorOf, type OperatorParts } from './operator.js';

/** A read that may name a caller is a POST, so that an API key never appears in a URL. */
const API_ROUTES: Record<keyof AdminApi, MethodDecorator> = {
  snapshot: Get('api/stats'),
  listPolicies: Get('api/policies'),
  listOverrides: Get('api/overrides'),
  overview: Get('api/overview'),
  history: Post('api/history'),
  previewPolicy: Post('api/policies/preview'),
  setPolicy: Post('api/policies/set'),
  restorePolicy: Post('api/policies/restore'),
  callerStatus: Post('api/callers/standing'),
  lookUp: Post('api/callers/look-up'),
  reset: Post('api/callers/reset'),
  setOverride: Post('api/overrides/set'),
  removeOverride: Post('api/overrides/remove'),
};

function headersFor(type: string, ...allowed: string[]): Record<string, string> {
  const banned = ['default-src', 'base-uri', 'form-action', 'frame-ancestors'];
  return {
    'Content-Type': `${type}; charset=utf-8`,
    'Content-Security-Policy': [...banned.map((name) => `${name} 'none'`), ...allowed].join('; '),
    'Cache-Control': 'no-store',
    'Cross-Origin-Resource-Policy': 'same-origin',
    'Referrer-Policy': 'same-origin',
    'X-Content-Type-Options': 'nosniff',
    'X-Frame-Options': 'DENY',
  };
}

const JSON_HEADERS = headersFor('application/json');
const PAGE_HEADERS = headersFor(
  'text/html',
  `script-src 'sha256-${hash('sha256', ADMIN_PAGE.script, 'base64')}'`,
  `style-src 'sha256-${hash('sha256', ADMIN_PAGE.style, 'base64')}'`,
  "connect-src 'self'",
  'img-src data:',
  "require-trusted-types-for 'script'",
);
/** One document with its script and style inside, so that it works under any path. */
const PAGE = ADMIN_PAGE.html
  .replace('<!-- style -->', () => `<style>${ADMIN_PAGE.style}</style>`)
  .replace('<!-- script -->', () => `<script>${ADMIN_PAGE.script}</script>`);

/** A policy's options may hold functions. The API shows that they are there, but not their source. */
function toJson(body: unknown): string {
  return JSON.stringify(body, (_key, value) =>
    typeof value === 'function' ? '(function)' : value,
  );
}

/** Express matches a trailing slash by itself. On Fastify only a wildcard matches one. */
export function routePage({ prototype }: Type, platform: string): void {
  Get(platform === 'fastify' ? ['', '*'] : '')(prototype, 'page', { value: prototype.page });
}

/** Gives the controller a handler for one method of `AdminApi`. */
function routeApi({ prototype }: Type, method: string, route: MethodDecorator): void {
  prototype[method] = function (request: PlatformRequest, response: PlatformResponse): unknown {
    return this.serve(method, request, response);
  };
  // Guards and logs see a handler by its name.
  Object.defineProperty(prototype[method], 'name', { value: method });
  Req()(prototype, method, 0);
  Res()(prototype, method, 1);
  route(prototype, method, { value: prototype[method] });
}

export function createController(config: GuardedConfig, author: AuthorOf | undefined): Type {
  // An operator needs the page most under overload. 'critical' would let anyone past the queue.
  @RateLimitPriority('high')
  @GuardedController(config)
  class RateLimitAdminController {
    constructor(
      @Inject(AdminApi) private readonly api: AdminApi,
      @Inject(ENGINE) private readonly parts: OperatorParts & Pick<Engine, 'telemetry'>,
      @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    ) {
      parts.telemetry.addViewer('RateLimitAdminModule');
    }

    /** The page holds no data, so a link from another site may open it. */
    @Get()
    page(@Req() request: PlatformRequest, @Res() response: PlatformResponse): void {
      if (request.params?.['*']) throw new NotFoundException();
      this.send(response, 200, PAGE_HEADERS, PAGE);
    }

    async serve(
      method: keyof AdminApi,
      request: PlatformRequest,
      response: PlatformResponse,
    ): Promise<void> {
      try {
        requireSameOrigin(request);
        const input = request.method === 'POST' ? await readBody(request) : (request.query ?? {});
        const operator = new Operator(this.parts, httpExchange(request, response), author);
        this.send(response, 200, JSON_HEADERS, toJson(await this.api[method](input, operator)));
      } catch (error) {
        const body = errorBody(error);
        this.send(response, body.statusCode, JSON_HEADERS, toJson(body));
      }
    }

    private send(response: unknown, status: number, headers: object, body: string): void {
      const { httpAdapter } = this.adapterHost;
      for (const [name, value] of Object.entries(headers))
        httpAdapter.setHeader(response, name, value);
      httpAdapter.reply(response, body, status);
    }
  }
  for (const [method, route] of Object.entries(API_ROUTES))
    routeApi(RateLimitAdminController, method, route);
  return RateLimitAdminController;
}
