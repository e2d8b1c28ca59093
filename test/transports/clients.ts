import { EventEmitter, once } from 'node:events';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import { io } from 'socket.io-client';
import WebSocket from 'ws';
import { afterTest } from '../support/cleanup';

/** What a proxy adds for a client. The addresses are only ever text in a header. */
export function from(address) {
  return { 'x-forwarded-for': address };
}

export const ANN = from('203.0.113.1');
export const BOB = from('203.0.113.2');

/** `send` gives the next `{ event, data }` that the server sends. */
function conversation(socket, write) {
  const inbox = new EventEmitter();
  return {
    socket,
    receive: (message) => inbox.emit('message', message),
    async send(event, data = {}) {
      const reply = once(inbox, 'message');
      write(event, data);
      return (await reply)[0];
    },
  };
}

/** Rejects with the HTTP status of a refused handshake. */
export function connectWs(port, headers = {}, { path = '', protocol = undefined } = {}) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}${path}`, protocol, { headers });
  afterTest(() => socket.terminate());
  const client = conversation(socket, (event, data) =>
    socket.send(JSON.stringify({ event, data })),
  );
  socket.on('message', (text) => client.receive(JSON.parse(String(text))));
  return new Promise((resolve, reject) => {
    socket.on('open', () => resolve(client)).on('error', reject);
    socket.on('unexpected-response', (_request, { statusCode, headers }) =>
      reject({ status: statusCode, headers }),
    );
  });
}

export function connectIo(port, headers = {}, { path = '', ...options } = {}) {
  const socket = io(`http://127.0.0.1:${port}${path}`, {
    extraHeaders: headers,
    forceNew: true,
    reconnection: false,
    transports: ['websocket'],
    ...options,
  });
  afterTest(() => socket.close());
  const client = conversation(socket, (event, data) => socket.emit(event, data));
  socket.onAny((event, data) => client.receive({ event, data }));
  return new Promise((resolve, reject) => {
    socket.on('connect', () => resolve(client)).on('connect_error', reject);
  });
}

export const SOCKET_LIBRARIES = {
  'socket.io': { Adapter: IoAdapter, connect: connectIo },
  ws: { Adapter: WsAdapter, connect: connectWs },
};
