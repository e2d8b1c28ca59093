// An HTTP load generator on raw keep-alive sockets. It is light, so it leaves the cores to the app.
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { callerText } from './work.mjs';

const ANSWER_TIMEOUT_MS = 60_000;

function requestOf(work, caller) {
  const head = `HTTP/1.1\r\nHost: bench\r\nX-Forwarded-For: ${callerText(work, caller)}\r\n`;
  if (!work.fields) return Buffer.from(`GET /r${caller % work.routes} ${head}\r\n`);
  const fields = Array.from({ length: work.fields }, (_, index) => `f${index}:hello`);
  const body = JSON.stringify({ query: `{${fields.join(' ')}}` });
  const type = `Content-Type: application/json\r\nContent-Length: ${body.length}\r\n`;
  return Buffer.from(`POST /graphql ${head}${type}\r\n${body}`);
}

function isWhole(response) {
  const headEnd = response.indexOf('\r\n\r\n');
  if (headEnd < 0) return false;
  return response.length >= headEnd + 4 + Number(/content-length: (\d+)/i.exec(response)?.[1] ?? 0);
}

/** Whether the request reached its handler. Anything but that or a refusal is an error. */
export function wasAdmitted(response) {
  const status = response.slice(9, 12);
  if (status === '401' || (status === '200' && !response.includes('"errors"'))) return true;
  if (status === '429' || /RATE_LIMITED|Too Many Requests/.test(response)) return false;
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
    this.socket.write(request);
    return new Promise((resolve, reject) => (this.waiting = { resolve, reject }));
  }
}

/** Sends the callers' requests in turn to one app, and checks every answer. */
export class Load {
  sent = 0;
  expectAdmitted = true;

  static async open(port, work) {
    const load = new Load();
    load.work = work;
    load.requests = Array.from({ length: work.callers }, (_, caller) => requestOf(work, caller));
    load.connections = Array.from({ length: work.inFlight }, () => new Connection(port));
    await Promise.all(load.connections.map(({ socket }) => once(socket, 'connect')));
    return load;
  }

  /** One request from a given caller, outside the turns. */
  sendAs(caller) {
    return this.connections[0].send(requestOf(this.work, caller));
  }

  async sendNext(connection) {
    const response = await connection.send(this.requests[this.sent++ % this.requests.length]);
    if (wasAdmitted(response) !== this.expectAdmitted)
      throw new Error(`The limit was not enforced as set. The answer was:\n${response}`);
  }

  /** Runs `lane` on every connection. An app that stops answering fails it. */
  async onEach(lane) {
    const giveUp = () => this.connections.forEach(({ socket }) => socket.destroy());
    const timer = setTimeout(giveUp, ANSWER_TIMEOUT_MS);
    await Promise.all(this.connections.map(lane)).finally(() => clearTimeout(timer));
  }

  async sendCount(count) {
    const end = this.sent + count;
    await this.onEach(async (connection) => {
      while (this.sent < end) await this.sendNext(connection);
    });
  }

  /** Sends as fast as the app answers. */
  async saturate(durationMs) {
    const [sent, start] = [this.sent, performance.now()];
    await this.onEach(async (connection) => {
      while (performance.now() - start < durationMs) await this.sendNext(connection);
    });
    return { count: this.sent - sent, elapsedMs: performance.now() - start };
  }

  /**
   * Releases requests each millisecond at a fixed rate, however slowly the app answers, and gives
   * their latencies. A wait for a free connection counts.
   */
  async atRate(perSecond, durationMs) {
    const total = Math.round((perSecond * durationMs) / 1000);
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
