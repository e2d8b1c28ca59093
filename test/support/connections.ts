import { once } from 'node:events';
import { connect as connectSession } from 'node:http2';
import { connect } from 'node:net';
import { afterTest } from './cleanup';
import { until } from './redis.cjs';

/** Sends GET requests down one connection without waiting for their answers. */
export async function sendRaw({ app, port }, ...paths) {
  const accepted = [];
  const accept = (socket) => accepted.push(socket);
  app.getHttpServer().on('connection', accept);
  const client = connect(port, '127.0.0.1');
  afterTest(() => client.destroy());
  await once(client, 'connect');
  const peer = await until(() => accepted.find((s) => s.remotePort === client.localPort));
  app.getHttpServer().off('connection', accept);
  const closed = new Promise((resolve) => peer.once('close', resolve));

  let text = '';
  client.on('data', (chunk) => (text += chunk)).on('error', () => {});
  client.write(paths.map((path) => `GET ${path} HTTP/1.1\r\nHost: test\r\n\r\n`).join(''));
  return {
    received: (part) => until(() => text.includes(part)),
    statuses: () => [...text.matchAll(/HTTP\/1\.1 (\d{3})/g)].map(([, status]) => Number(status)),
    /** Resolves once the server has noticed. */
    hangUp: async () => {
      client.destroy();
      await closed;
    },
  };
}

/** Both ends are closed after the test, since an HTTP/2 server has no closeAllConnections(). */
export function connectHttp2(server) {
  const session = connectSession(`http://127.0.0.1:${server.address().port}`);
  const ends = [session];
  server.on('connection', (socket) => ends.push(socket));
  afterTest(() => ends.forEach((end) => end.destroy()));
  return session;
}
