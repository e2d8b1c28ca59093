import type { Transport } from './transport.js';

/** The request is the transporter's context. The payload is the sender's, so it names nobody. */
export const rpc: Transport = {
  anchorOf: (context) => context.getArgByIndex(1) ?? context.getArgs(),
  exchangeOf: (context) => ({
    request: context.getArgByIndex(1),
    raw: undefined,
    response: undefined,
  }),
};
