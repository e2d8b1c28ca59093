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

export const TRANSPORT_OF: Readonly<Record<HandlerKind, TransportName>> = {
  http: 'http',
  graphql: 'graphql',
  subscription: 'graphql',
  field: 'graphql',
  ws: 'ws',
  rpc: 'rpc',
  grpc: 'rpc',
  event: 'rpc',
};
