import type { ServerResponse } from 'node:http';
import { All, Get, Inject, Post, Req, Res, type Type } from '@nestjs/common';
import { httpExchange, rawOf, type PlatformResponse } from '../http/exchange.js';
import { QuotaHeaders } from '../http/quota-headers.js';
import { answerTo, httpRefusal, refusalBody } from '../http/refusal.js';
import { sendJson } from '../http/send.js';
import { tracked, type Costs } from '../limiter/api/arguments.js';
import { RateLimiter } from '../limiter/api/rate-limiter.js';
import type { Engine } from '../limiter/engine.js';
import type { AdmissionParts } from '../limiter/request/admission.js';
import type { Decision } from '../model/decision.js';
import { GuardedController } from '../nest/protected-api/controller.js';
import { errorBody } from '../nest/protected-api/errors.js';
import type { GuardedConfig } from '../nest/protected-api/options.js';
import {
  parseCaller,
  readBody,
  requireSameOrigin,
  type Fields,
  type PlatformRequest,
} from '../nest/protected-api/requests.js';
import { ENGINE } from '../nest/tokens.js';
import { listOf, parseFields } from '../policy/parse/values.js';
import { causeOf, mistake } from '../util/errors.js';
import { OPENAPI } from './openapi.js';
import { checkForProxy } from './proxy-check.js';
import { Reservations } from './reservations.js';

interface Reply {
  readonly status: number;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: object;
}

/** nginx's `auth_request` treats any refusal but 401 and 403 as a failure of the gateway. */
function asForbidden(decision: Decision): Reply {
  return { status: 403, headers: { 'X-RateLimit-Status': `${answerTo(decision).statusCode}` } };
}

function failure(error: unknown): Reply {
  const body = errorBody(error);
  return { status: body.statusCode, body };
}

function send(response: PlatformResponse, { status, headers, body }: Reply): void {
  const raw = rawOf<ServerResponse>(response);
  for (const name in headers) raw.setHeader(name, headers[name]);
  raw.setHeader('Cache-Control', 'no-store');
  sendJson(response, status, body);
}

async function serveJson(
  request: PlatformRequest,
  response: PlatformResponse,
  handle: (body: Fields) => Promise<Reply>,
): Promise<void> {
  try {
    requireSameOrigin(request);
    send(response, await handle(await readBody(request)));
  } catch (error) {
    send(response, failure(error));
  }
}

export function createController(config: GuardedConfig): Type {
  @GuardedController(config)
  class RateLimitGatewayController {
    constructor(
      @Inject(ENGINE) private readonly parts: AdmissionParts & Pick<Engine, 'registry' | 'config'>,
      @Inject(RateLimiter) private readonly limiter: RateLimiter,
      @Inject(Reservations) private readonly reservations: Reservations,
    ) {}

    @All('check/:policy')
    check(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      const { refusal } = this.parts.config;
      return this.serveProxy(request, response, (decision) => httpRefusal(decision, refusal));
    }

    /** A path and not a parameter, since a proxy may pass the client's query and headers on. */
    @All('check-403/:policy')
    check403(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.serveProxy(request, response, asForbidden);
    }

    @Post('consume')
    consume(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return serveJson(request, response, async (body) => {
        const { policy, caller, cost } = parseFields(body, 'the body', [
          'policy',
          'caller',
          'cost',
        ]);
        const policies = listOf(policy as string, /,/);
        for (const name of policies) this.requireNoSlots(name);
        const options = { cost: cost as Costs };
        const decision = tracked(
          await this.limiter.consume(policies, parseCaller(caller), options),
        );
        const headers = QuotaHeaders.listFor(decision, this.parts.config.headers, this.parts.warn);
        if (decision.allowed) {
          const reservation = await this.reservations.issue(decision);
          return { status: 200, headers, body: { ...decision, reservation } };
        }
        const refusal = refusalBody(decision, decision.policy);
        return { status: refusal.statusCode, headers, body: { ...decision, ...refusal } };
      });
    }

    @Post('settle')
    settle(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return serveJson(request, response, async (body) => {
        const { reservation, cost } = parseFields(body, 'the body', ['reservation', 'cost']);
        return { status: 200, body: await this.reservations.settle(reservation, cost as Costs) };
      });
    }

    /** A POST, so that an API key never appears in a URL. */
    @Post('usage')
    usage(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return serveJson(request, response, async (body) => {
        const { caller } = parseFields(body, 'the body', ['caller']);
        return { status: 200, body: { usage: await this.limiter.usage(parseCaller(caller)) } };
      });
    }

    @Get('openapi.json')
    openApi(@Res() response: PlatformResponse): void {
      send(response, { status: 200, body: OPENAPI });
    }

    private async serveProxy(
      request: PlatformRequest,
      response: PlatformResponse,
      refuse: (decision: Decision) => Reply,
    ): Promise<void> {
      let decision: Decision;
      try {
        const policies = String(request.params?.policy);
        decision = await checkForProxy(this.parts, policies, httpExchange(request, response));
      } catch (error) {
        // Logged too, since a proxy may show nothing of the response.
        this.parts.warn(`A proxy's check failed: ${causeOf(error)}`, 'check');
        return send(response, failure(error));
      }
      send(response, decision.allowed ? { status: 200 } : refuse(decision));
    }

    private requireNoSlots(name: string): void {
      if (!this.parts.registry.get(name).current.holdsSlots) return;
      const fix = 'it limits concurrency, and the gateway cannot see when your work ends.';
      throw mistake('The policy', name, fix);
    }
  }
  return RateLimitGatewayController;
}
