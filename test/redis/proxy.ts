import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { afterTest } from '../support/cleanup';

/** Stands before a Redis, and can lose or change its replies, or hold back what is sent to it. */
export async function startProxy({ host, port }) {
  const sockets = new Set();
  const held = [];
  const proxy = {
    losesReplies: false,
    holdsRequests: false,
    changeReply: (data) => data,
    hasHeld: (text) => held.some(({ data }) => data.includes(text)),
    /** Sends Redis a copy of what is held, as a proxy that retries would, and waits for its answer. */
    async sendCopy(text) {
      const socket = connect({ host, port });
      socket.write(held.find(({ data }) => data.includes(text)).data);
      await once(socket, 'data');
      socket.destroy();
    },
    /** Writes to every client, as a server that publishes does. */
    push: (data) => sockets.forEach((socket) => socket.writable && socket.write(data)),
    /** Ends every connection on the client's side. */
    cut: () => sockets.forEach((socket) => socket.destroy()),
    /** Resolves when Redis has answered what was held. */
    async deliver() {
      proxy.holdsRequests = false;
      const answered = held.map(({ upstream }) => once(upstream, 'data'));
      for (const { upstream, data } of held.splice(0)) upstream.write(data);
      await Promise.all(answered);
    },
  };
  const upstreams = [];
  const server = createServer({ noDelay: true }, (socket) => {
    const upstream = connect({ host, port, noDelay: true }).setMaxListeners(0);
    sockets.add(socket);
    upstreams.push(upstream);
    socket.on('data', (data) =>
      proxy.holdsRequests ? held.push({ upstream, data }) : upstream.write(data),
    );
    upstream.on('data', (data) => proxy.losesReplies || socket.write(proxy.changeReply(data)));
    for (const end of [socket, upstream]) end.on('error', () => socket.destroy());
  }).listen(0, host);
  await once(server, 'listening');
  afterTest(() => {
    for (const socket of [...sockets, ...upstreams]) socket.destroy();
    server.close();
  });
  return Object.assign(proxy, { url: `redis://${host}:${server.address().port}` });
}
