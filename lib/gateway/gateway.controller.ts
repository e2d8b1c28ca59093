import type { ServerResponse } from 'node:http';
import { All, Get, Inject, Post, Req, Res, type Type } from '@nestjs/common';
import { rawOf, type PlatformResponse } from '../http/exchange.js';
import { answerTo, httpRefusal } from '../http/refusal-body.js';
import { sendJson } from '../http/send.js';
import type { Engine } from '../limiter/engine.js';
import type { Decision } from '../model/decision.js';
import { causeOf } from '../util/errors.js';
import { GuardedController } from '../nest/guarded/controller.js';
import { errorBody } from '../nest/guarded/errors.js';
import type { GuardedSettings } from '../nest/guarded/options.js';
import { readBody, requireSameOrigin, type PlatformRequest } from '../nest/guarded/requests.js';
import { ENGINE } from '../nest/tokens.js';
import { check } from './check.js';
import { GatewayApi, type Answer } from './gateway-api.js';
import { OPENAPI } from './openapi.js';

/** nginx's `auth_request` takes any other status for a failure of ours. */
function asForbidden(decision: Decision): Answer {
  return { status: 403, headers: { 'X-RateLimit-Status': `${answerTo(decision).statusCode}` } };
}

function failure(error: unknown): Answer {
  const body = errorBody(error);
  return { status: body.statusCode, body };
}

function send(response: PlatformResponse, { status, headers, body }: Answer): void {
  const raw = rawOf<ServerResponse>(response);
  for (const name in headers) raw.setHeader(name, headers[name]);
  raw.setHeader('Cache-Control', 'no-store');
  sendJson(response, status, body);
}

export function createController(settings: GuardedSettings): Type {
  @GuardedController(settings)
  class RateLimitGatewayController {
    constructor(
      @Inject(ENGINE) private readonly engine: Engine,
      @Inject(GatewayApi) private readonly api: GatewayApi,
    ) {}

    @All('check/:policy')
    check(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.serveProxy(request, response, (decision) =>
        httpRefusal(decision, this.engine.config.refusal),
      );
    }

    /** A path of its own, since a proxy may pass the client's query and headers on. */
    @All('check-403/:policy')
    check403(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.serveProxy(request, response, asForbidden);
    }

    @Post('consume')
    consume(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.serveProgram(request, response, 'consume');
    }

    @Post('settle')
    settle(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.serveProgram(request, response, 'settle');
    }

    /** A POST, so that an API key never stands in a URL. */
    @Post('usage')
    usage(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.serveProgram(request, response, 'usage');
    }

    @Get('openapi.json')
    openApi(@Res() response: PlatformResponse): void {
      send(response, { status: 200, body: OPENAPI });
    }

    private async serveProxy(
      request: PlatformRequest,
      response: PlatformResponse,
      refuse: (decision: Decision) => Answer,
    ): Promise<void> {
      let decision: Decision;
      try {
        decision = await check(this.engine, String(request.params?.policy), request, response);
      } catch (error) {
        // A proxy may show nothing of our answer.
        this.engine.warn(`A proxy's check failed: ${causeOf(error)}`, 'check');
        return send(response, failure(error));
      }
      send(response, decision.allowed ? { status: 200 } : refuse(decision));
    }

    private async serveProgram(
      request: PlatformRequest,
      response: PlatformResponse,
      route: 'consume' | 'settle' | 'usage',
    ): Promise<void> {
      const answer = async (): Promise<Answer> => {
        requireSameOrigin(request);
        return this.api[route](await readBody(request));
      };
      send(response, await answer().catch(failure));
    }
  }
  return RateLimitGatewayController;
}
