import type { ServerResponse } from 'node:http';
import { rawOf, type PlatformResponse } from './exchange.js';

const JSON_TYPE = 'application/json; charset=utf-8';

interface FastifyReply {
  code(status: number): FastifyReply;
  type(type: string): FastifyReply;
  send(body?: string): unknown;
}

/** Answers on any platform. Express's own `send` would let a client turn a 2xx into a 304. */
export function sendJson(response: PlatformResponse, status: number, body?: object): void {
  const raw = rawOf<ServerResponse>(response);
  const text = body && JSON.stringify(body);
  if (raw.headersSent) raw.end();
  else if (response !== raw) {
    const reply = (response as FastifyReply).code(status);
    if (text) reply.type(JSON_TYPE);
    reply.send(text);
  } else {
    raw.statusCode = status;
    if (text) raw.setHeader('Content-Type', JSON_TYPE);
    if (text) raw.setHeader('Content-Length', Buffer.byteLength(text));
    raw.end(text);
  }
}
