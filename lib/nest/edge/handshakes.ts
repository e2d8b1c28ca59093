// Applies the edge policies to WebSocket handshakes, which no middleware sees.
import type { EventEmitter } from 'node:events';
import { ServerResponse, type IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import { HttpException } from '@nestjs/common';
import type { PlatformResponse } from '../../http/exchange.js';
import { sendJson } from '../../http/send.js';
import { ignore } from '../../util/maybe-promise.js';
import type { Done, EdgeGate } from './edge-gate.js';

/** `_query` is the query as socket.io has parsed it. A request without a `sid` is a handshake. */
type EngineRequest = IncomingMessage & { _query?: { sid?: string } };

/** A socket.io server or namespace, or a ws server. */
interface GatewayServer {
  engine?: {
    use(middleware: (request: EngineRequest, response: unknown, next: Done) => void): void;
  };
  server?: GatewayServer;
  handleUpgrade?: (request: IncomingMessage, socket: Socket, ...rest: unknown[]) => void;
}

/** No exception filter sees a handshake, so its refusal is written here. */
function sendRefusal(response: PlatformResponse, error: unknown): void {
  if (error instanceof HttpException)
    sendJson(response, error.getStatus(), error.getResponse() as object);
  else sendJson(response, 500, {});
}

function passUpgrade(gate: EdgeGate, request: IncomingMessage, proceed: () => void): void {
  const { socket } = request;
  const response: ServerResponse & PlatformResponse = new ServerResponse(request);
  // Node has removed its error listener, and the WebSocket server has not yet added one.
  socket.on('error', ignore);
  gate.decide(request, response, (error) => {
    if (error && !socket.destroyed) {
      response.shouldKeepAlive = false;
      response.assignSocket(socket);
      response.once('finish', () => socket.destroySoon());
      return sendRefusal(response, error);
    }
    // This response is never sent, but its end frees the slots and settles the charges.
    response.emit('finish');
    if (!error) proceed();
  });
}

/** Covers every WebSocket server on the app's port, GraphQL subscriptions included. */
export function guardUpgrades(server: EventEmitter, gate: EdgeGate): void {
  const emit = server.emit.bind(server);
  server.emit = (event: string, ...args: unknown[]): boolean => {
    if (event !== 'upgrade') return emit(event, ...args);
    passUpgrade(gate, args[0] as IncomingMessage, () => emit(event, ...args));
    return true;
  };
}

/** Covers a gateway on a port of its own, and socket.io's handshakes by polling. */
export function guardGateway(gateway: unknown, gate: EdgeGate): void {
  const server = gateway as GatewayServer;
  const handleUpgrade = server.handleUpgrade?.bind(server);
  if (handleUpgrade)
    server.handleUpgrade = (request, ...rest) =>
      passUpgrade(gate, request, () => handleUpgrade(request, ...rest));

  (server.engine ?? server.server?.engine)?.use((request, response, next) => {
    if (request._query?.sid) return next();
    if (!(response instanceof ServerResponse)) return passUpgrade(gate, request, next);
    gate.decide(request, response as PlatformResponse, (error) =>
      error ? sendRefusal(response as PlatformResponse, error) : next(),
    );
  });
}
