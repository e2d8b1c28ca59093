import { httpExchange, rawOf, stateOf } from '../../http/exchange.js';
import type { TransportName } from '../../limiter/options/options.js';
import type { HandlerKind } from '../routes/discovery.js';
import { graphql } from './graphql.js';
import { rpc } from './rpc.js';
import type { Transport } from './transport.js';
import { ws } from './ws.js';

const http: Transport = {
  stateOf: (context) => stateOf(rawOf(context.getArgByIndex(0))),
  exchangeOf: (context) => httpExchange(context.getArgByIndex(0), context.getArgByIndex(1)),
};

export const TRANSPORTS: Readonly<Record<TransportName, Transport>> = { http, graphql, ws, rpc };

export function transportOf(kind: HandlerKind): TransportName {
  if (kind === 'subscription' || kind === 'field') return 'graphql';
  return kind === 'grpc' || kind === 'event' ? 'rpc' : kind;
}
