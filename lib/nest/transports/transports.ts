import type { TransportName } from '../../limiter/options/options.js';
import { graphql } from './graphql.js';
import { http } from './http.js';
import { rpc } from './rpc.js';
import type { Transport } from './transport.js';
import { ws } from './ws.js';

export const TRANSPORTS: Readonly<Record<TransportName, Transport>> = { http, graphql, ws, rpc };
