import { hash } from 'node:crypto';
import { Get, Inject, NotFoundException, Req, Res, SetMetadata, type Type } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { ADMIN_PAGE } from '../generated/admin-page.js';
import { RateLimitPriority } from '../nest/decorators.js';
import { FOR_OPERATORS, REPORT_PASS } from '../nest/edge/operator-access.js';
import { GuardedController } from '../nest/protected-api/controller.js';
import type { JsonController, Reply } from '../nest/protected-api/json-route.js';
import type { GuardedConfig } from '../nest/protected-api/options.js';
import type { PlatformRequest } from '../nest/protected-api/requests.js';
import { AdminApi, type AuthorOf } from './admin-api.js';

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

export function createController(config: GuardedConfig, author: AuthorOf | undefined): Type {
  // An operator needs the page most under overload. 'critical' would let anyone past the queue.
  @RateLimitPriority('high')
  @SetMetadata(FOR_OPERATORS, true)
  @GuardedController({ ...config, guards: [...config.guards, REPORT_PASS] })
  class RateLimitAdminController extends AdminApi implements JsonController {
    protected readonly author = author;
    @Inject(HttpAdapterHost) private readonly adapterHost!: HttpAdapterHost;

    /** The page holds no data, so a link from another site may open it. */
    @Get()
    page(@Req() request: PlatformRequest, @Res() response: unknown): void {
      if (request.params?.['*']) throw new NotFoundException();
      this.sendText(response, 200, PAGE_HEADERS, PAGE);
    }

    send(response: unknown, { status, body }: Reply): void {
      this.sendText(response, status, JSON_HEADERS, toJson(body));
    }

    private sendText(response: unknown, status: number, headers: object, body: string): void {
      const { httpAdapter } = this.adapterHost;
      for (const [name, value] of Object.entries(headers))
        httpAdapter.setHeader(response, name, value);
      httpAdapter.reply(response, body, status);
    }
  }
  return RateLimitAdminController;
}
