import { httpExchange, rawOf, stateOf } from '../../http/exchange.js';
import type { Transport } from './transport.js';

export const http: Transport = {
  anchorOf: (context) => stateOf(rawOf(context.getArgByIndex(0))),
  exchangeOf: (context) => httpExchange(context.getArgByIndex(0), context.getArgByIndex(1)),
};
