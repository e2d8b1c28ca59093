import { randomBytes, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';

export const ADMIN_PATH = 'rate-limits';
/** New at each start. A real app uses the guard that it already has for its staff. */
export const ADMIN_TOKEN = randomBytes(16).toString('hex');

function isToken(value: unknown): boolean {
  const given = Buffer.from(typeof value === 'string' ? value : '');
  return given.length === ADMIN_TOKEN.length && timingSafeEqual(given, Buffer.from(ADMIN_TOKEN));
}

/** Takes the token from the printed link, and keeps it in a cookie for the page's own calls. */
@Injectable()
export class AdminTokenGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const http = context.switchToHttp();
    const { query, headers } = http.getRequest<IncomingMessage & { query: { token?: unknown } }>();
    if (!isToken(query.token))
      return isToken(/(?:^|; )admin_token=(\w+)/.exec(headers.cookie ?? '')?.[1]);
    const cookie = `admin_token=${ADMIN_TOKEN}; Path=/${ADMIN_PATH}; HttpOnly; SameSite=Strict`;
    http.getResponse<ServerResponse>().setHeader('Set-Cookie', cookie);
    return true;
  }
}
