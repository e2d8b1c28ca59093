// The admin API and the gateway send their own responses, so that the app's pipes, interceptors and
// filters cannot change them.
import { STATUS_CODES } from 'node:http';
import { HttpException, Req, Res } from '@nestjs/common';
import { httpExchange, type PlatformResponse } from '../../http/exchange.js';
import { causeOf, RateLimitConfigError, RateLimitStoreError } from '../../util/errors.js';
import { readBody, requireSameOrigin, type PlatformRequest } from './requests.js';

export class Reply {
  constructor(
    readonly status: number,
    readonly body?: object,
    readonly headers?: Readonly<Record<string, string>>,
  ) {}
}

export interface JsonController {
  send(response: PlatformResponse, reply: Reply): void;
}

function statusOf(error: unknown): number {
  if (error instanceof RateLimitConfigError) return 400;
  if (error instanceof RateLimitStoreError) return 503;
  if (error instanceof HttpException) return error.getStatus();
  throw error;
}

/** Has Nest's usual error body. An unknown error is rethrown. */
export function errorReply(error: unknown): Reply {
  const statusCode = statusOf(error);
  const body = { statusCode, error: STATUS_CODES[statusCode], message: causeOf(error) };
  return new Reply(statusCode, body);
}

/**
 * Replaces a method of a `JsonController` with a route's handler. The method gets the fields of the
 * body or the query, and the exchange. It returns a `Reply`, or the body of a 200.
 */
export function JsonRoute(route: MethodDecorator): MethodDecorator {
  return (target, name, descriptor: PropertyDescriptor): void => {
    const method = descriptor.value;
    descriptor.value = async function (
      this: JsonController,
      request: PlatformRequest,
      response: PlatformResponse,
    ): Promise<void> {
      try {
        requireSameOrigin(request);
        const fields = request.method === 'POST' ? await readBody(request) : (request.query ?? {});
        const result = await method.call(this, fields, httpExchange(request, response));
        this.send(response, result instanceof Reply ? result : new Reply(200, result));
      } catch (error) {
        this.send(response, errorReply(error));
      }
    };
    // Nest and the app's guards know a handler by its name.
    Object.defineProperty(descriptor.value, 'name', { value: name });
    Req()(target, name, 0);
    Res()(target, name, 1);
    route(target, name, descriptor);
  };
}
