// An HTTP load generator on raw keep-alive sockets. It is light, so it leaves the cores to the app.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { BUSIEST, drawCallers, nameOf } from './callers.mjs';

const ANSWER_TIMEOUT_MS = 60_000;

function requestOf(caller, work) {
  const header = work.by === 'user' ? 'X-User' : 'X-Forwarded-For';
  return `GET /r0 HTTP/1.1\r\nHost: bench\r\n${header}: ${nameOf(caller, work)}\r\n\r\n`;
}

function isWhole(response) {
  const headEnd = response.indexOf('\r\n\r\n');
  if (headEnd < 0) return false;
  return response.length >= headEnd + 4 + Number(/content-length: (\d+)/i.exec(response)?.[1] ?? 0);
}

/** Whether the request reached its handler. Anything but that or a refusal is an error. */
export function wasAdmitted(response) {
  const status = response.slice(9, 12);
  if (status === '401' || status === '200') return true;
  if (status === '429') return false;
  throw new Error(`Unexpected answer:\n${response}`);
}

class Connection {
  received = '';

  constructor(port) {
    const onread = {
      buffer: Buffer.alloc(16_384),
      callback: (length, buffer) => this.read(buffer.latin1Slice(0, length)),
    };
    this.socket = connect({ host: '127.0.0.1', port, noDelay: true, onread }).unref();
    this.socket.on('error', (error) => (this.error = error));
    this.socket.on('close', () => this.waiting?.reject(this.error ?? new Error('The app hung up')));
  }

  read(text) {
    this.received += text;
    if (!isWhole(this.received)) return;
    this.waiting.resolve(this.received);
    this.received = '';
  }

  send(request) {
    if (this.socket.destroyed) return Promise.reject(new Error('The app hung up'));
    this.socket.write(request, 'latin1');
    return new Promise((resolve, reject) => (this.waiting = { resolve, reject }));
  }
}

/** Sends one app the requests of callers drawn at random, and checks every answer. */
export class Load {
  sentByBusiest = 0;
  expectAdmitted = true;
  openedAt = performance.now();

  static async open(port, work) {
    const load = new Load();
    load.work = work;
    load.draw = drawCallers(work);
    load.connections = Array.from({ length: work.inFlight }, () => new Connection(port));
    await Promise.all(load.connections.map(({ socket }) => once(socket, 'connect')));
    return load;
  }

  /** One request from a given caller, outside the draw. */
  sendAs(caller) {
    return this.connections[0].send(requestOf(caller, this.work));
  }

  async sendNext(connection) {
    const caller = this.draw();
    if (caller === BUSIEST) this.sentByBusiest++;
    const response = await connection.send(requestOf(caller, this.work));
    if (wasAdmitted(response) !== this.expectAdmitted)
      throw new Error(`The limit was not enforced as set. The answer was:\n${response}`);
  }

  /** Runs `lane` on every connection. An app that stops answering fails it. */
  async onEach(lane) {
    const giveUp = () => this.connections.forEach(({ socket }) => socket.destroy());
    const timer = setTimeout(giveUp, ANSWER_TIMEOUT_MS);
    await Promise.all(this.connections.map(lane)).finally(() => clearTimeout(timer));
  }

  /** Sends as fast as the app answers, and gives the milliseconds that it took. */
  async send(count) {
    const start = performance.now();
    let left = count;
    await this.onEach(async (connection) => {
      while (left-- > 0) await this.sendNext(connection);
    });
    return performance.now() - start;
  }

  /**
   * Releases requests each millisecond at a fixed rate, however slowly the app answers, and gives
   * their latencies. A wait for a free connection counts.
   */
  async sendAtRate(total, perSecond) {
    const [releasedAt, latencies, idle] = [[], [], []];
    const release = async (start) => {
      while (releasedAt.length < total) {
        await sleep(1);
        const now = performance.now();
        const due = Math.min(total, ((now - start) * perSecond) / 1000);
        while (releasedAt.length < due) {
          releasedAt.push(now);
          idle.shift()?.();
        }
      }
      idle.forEach((wake) => wake());
    };
    let taken = 0;
    const lane = async (connection) => {
      while (taken < total) {
        if (taken === releasedAt.length) await new Promise((wake) => idle.push(wake));
        else {
          const since = releasedAt[taken++];
          await this.sendNext(connection);
          latencies.push(performance.now() - since);
        }
      }
    };
    await Promise.all([release(performance.now()), this.onEach(lane)]);
    return latencies;
  }
}
