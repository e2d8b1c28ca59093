import type { IncomingMessage } from 'node:http';
import type { Exchange, PlatformResponse, Transport } from './transport.js';

export function httpAnchor(request: unknown): IncomingMessage {
  return ((request as { raw?: unknown }).raw ?? request) as IncomingMessage;
}

export function httpExchange(request: unknown, response: PlatformResponse | undefined): Exchange {
  return { request, raw: httpAnchor(request), response };
}

export const http: Transport = {
  anchorOf: (context) => httpAnchor(context.getArgByIndex(0)),
  exchangeOf: (context) => httpExchange(context.getArgByIndex(0), context.getArgByIndex(1)),
};
