import type { IncomingMessage } from 'node:http';
import { propertyOf, type Transport } from './transport.js';

export function httpAnchor(request: unknown): IncomingMessage {
  return (propertyOf(request as { raw?: unknown }, 'raw') ?? request) as IncomingMessage;
}

export const http: Transport = {
  anchorOf: (context) => httpAnchor(context.getArgByIndex(0)),
  exchangeOf: (context, anchor) => ({
    request: context.getArgByIndex(0),
    raw: anchor as IncomingMessage,
    response: context.getArgByIndex(1),
  }),
};
