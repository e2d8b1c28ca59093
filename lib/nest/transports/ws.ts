import type { IncomingMessage } from 'node:http';
import type { WebSocketAdapter } from '@nestjs/common';
import type { ApplicationConfig } from '@nestjs/core';
import type { Exchange } from '../../http/exchange.js';
import { CALL_STATE, rawRequest, withUser, type Transport } from './transport.js';

const HANDSHAKE = Symbol.for('nestjs-sluice:handshake');

/** A socket of socket.io or of ws. */
interface Client {
  [HANDSHAKE]?: IncomingMessage;
  request?: IncomingMessage;
  handshake?: unknown;
  data?: unknown;
}

class MessageExchange implements Exchange {
  readonly raw = this.client[HANDSHAKE] ?? rawRequest(this.client.request);
  readonly response = undefined;

  constructor(private readonly client: Client) {}

  get request(): unknown {
    const { client } = this;
    return withUser(this.raw, [client.data, client, client.handshake]);
  }
}

export const ws: Transport = {
  /** The state is an extra argument. It goes before the pattern, which Nest expects to be last. */
  stateOf(context) {
    const args = context.getArgs();
    if (!args.at(-2)?.[CALL_STATE]) args.splice(-1, 0, { [CALL_STATE]: {} });
    return args.at(-2)[CALL_STATE];
  },

  inputOf: (context) => context.getArgByIndex(1),
  exchangeOf: (context) => new MessageExchange(context.getArgByIndex(0)),
};

/**
 * Reports each gateway's server, and keeps each client's handshake. Nest shows both only to the
 * adapter, which the app may set at any time.
 */
export function onGatewayServer(
  config: ApplicationConfig,
  listener: (server: object) => void,
): void {
  const setIoAdapter = config.setIoAdapter.bind(config);
  config.setIoAdapter = (adapter: WebSocketAdapter): void => {
    const bindClientConnect = adapter.bindClientConnect.bind(adapter);
    adapter.bindClientConnect = (server, callback): unknown => {
      listener(server);
      return bindClientConnect(server, (client: Client, ...rest: unknown[]) => {
        client[HANDSHAKE] = rawRequest(rest[0] ?? client.request);
        // Make Node cache the address, because a socket.io session outlives its first connection.
        void client[HANDSHAKE]?.socket.remoteAddress;
        return callback(client, ...rest);
      });
    };
    setIoAdapter(adapter);
  };
}
