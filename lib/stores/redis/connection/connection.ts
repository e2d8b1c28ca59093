import type { Command, Redis, RedisOptions } from 'ioredis';
import { EventEmitter } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { causeOf, RateLimitStoreError } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';
import { runAfter, runEvery } from '../../../util/time.js';
import { createClient, isCluster, retryDelay, type Client, type RedisSource } from './client.js';
import { Deadlines, Timeout } from './deadlines.js';
import { patchClient } from './ioredis-patches.js';
import type { Topology } from './topology.js';

type ClientError = Error & { lastNodeError?: Error; command?: { name: string } };

const TICK_MS = 250;
/** A connection that lasts this long resets the backoff between attempts. */
const STABLE_MS = 1000;
const MIN_SILENCE_MS = 1000;
const DETECT_AGAIN_MS = 1000;
/** How ioredis rejects a command whose socket has closed, whatever the cause. */
export const CONNECTION_LOST = /maxRetriesPerRequest|^Connection is closed/;

/** For bulk work, which a `timeout` that was chosen for decisions must not cut short. */
export const BULK = new Deadlines(5000);

function describe(client: Client): string {
  if (isCluster(client)) return 'Redis Cluster';
  const { sentinels, name, path, host, port } = client.options;
  return sentinels ? `Redis through Sentinel (${name})` : `Redis at ${path ?? `${host}:${port}`}`;
}

function isOpen(client: Client): boolean {
  return client.status === 'ready' && (client.isCluster || (client as Redis).stream.writable);
}

/** ioredis 5 is ready before AUTH and SELECT are answered, and would act as the default user. */
async function handshakeOf(client: Client): Promise<void> {
  const pending = isCluster(client) ? [] : client.commandQueue.toArray();
  if (pending.length === 0) return;
  await Promise.allSettled(pending.map(({ command }) => (command as Command).promise));
  // By the next turn, ioredis has reported any refusal and is closing the connection.
  await nextTurn();
}

/**
 * A connection that reconnects by itself. A client that the app hands in is copied, never used.
 * `tick` comes four times a second until `close()`. `lost` also comes for one node of a Cluster.
 */
export class Connection extends EventEmitter<Record<'ready' | 'lost' | 'tick', []>> {
  /** Replaced when the server turns out to be a Cluster. */
  client: Client;
  /** The server's address, without credentials. */
  readonly description: string;
  private lastError: unknown;
  private latestPassword: string | undefined;
  private connectedAt = Infinity;
  private attempts = 0;
  private isFirstRetry = false;
  private isClosed = false;
  /** Whether the handshake and the detection of the topology have succeeded on this socket. */
  private isPrepared = false;
  private preparing: Promise<void> | undefined;
  private opening: Promise<void> | undefined;
  private ticker: NodeJS.Timeout | undefined;
  private detectTimer: NodeJS.Timeout | undefined;
  private readonly silences = new WeakMap<object, { bytesRead: number; ticks: number }>();

  constructor(
    source: RedisSource,
    readonly deadlines: Deadlines,
    private readonly topology?: Topology,
  ) {
    super();
    this.client = this.clientFor(source);
    this.description = describe(this.client);
  }

  get ready(): boolean {
    return this.isPrepared && isOpen(this.client);
  }

  /** Whether a stable connection has just ended, and the first try to replace it has not failed yet. */
  get isReconnecting(): boolean {
    // A socket stops being writable a moment before ioredis notices that it has closed.
    return this.isFirstRetry || (this.isStable && this.isPrepared && !this.ready);
  }

  get masters(): Redis[] {
    return isCluster(this.client) ? this.client.nodes('master') : [this.client];
  }

  private get isStable(): boolean {
    return performance.now() - this.connectedAt > STABLE_MS;
  }

  /** Resolves when the first attempt to connect has succeeded or failed. */
  open(): Promise<void> {
    if (!this.opening) {
      this.ticker = runEvery(TICK_MS, () => this.tick());
      this.opening = this.connect();
    }
    return this.opening;
  }

  /** Runs commands that are not on the request path, under a deadline. */
  async run<T>(
    work: (client: Client, msLeft: number) => Promise<T>,
    deadlines = this.deadlines,
  ): Promise<T> {
    try {
      return await deadlines.race(async (deadline) => {
        await this.open();
        if (!this.ready) throw new RateLimitStoreError('not connected');
        return work(this.client, deadline.dueAt - deadlines.now());
      });
    } catch (error) {
      throw this.explain(error);
    }
  }

  /** Turns an error into one that names the real cause, and is safe to log. */
  explain(error: unknown): RateLimitStoreError {
    if (error instanceof Timeout) return error;
    const isVague = !this.ready || CONNECTION_LOST.test(causeOf(error));
    let cause = causeOf((isVague && this.lastError) || error);
    if (CONNECTION_LOST.test(cause)) cause = 'the connection was lost';

    const { client } = this;
    const options = (
      isCluster(client) ? client.options.redisOptions : client.options
    ) as RedisOptions;
    for (const secret of [options.password, options.sentinelPassword, this.latestPassword])
      if (secret) cause = cause.replaceAll(secret, '***');
    return new RateLimitStoreError(cause);
  }

  close(): void {
    this.isClosed = true;
    this.opening ??= Promise.resolve();
    clearInterval(this.ticker);
    this.client.disconnect();
  }

  private clientFor(source: RedisSource): Client {
    const client = createClient(source, {
      retryStrategy: () => this.nextDelay(),
      reconnectOnError: (error) => {
        // After a failover, the same address or Sentinel leads to the new master.
        const isReplica = error.message.includes('READONLY');
        if (!isReplica && !(this.isPrepared && this.topology?.isOutdatedBy(error))) return false;
        this.lastError = error;
        return true;
      },
    });
    patchClient(client, (password) => (this.latestPassword = password));
    client.on('error', (error: ClientError) => {
      this.noteError(error.lastNodeError ?? error);
      // ioredis would carry on in database 0.
      if (error.command?.name === 'select') client.disconnect(true);
    });
    client.on('node error', (error: Error) => this.noteError(error));
    if (!isCluster(client)) client.on('connect', () => this.watchHandshake(client));
    client.on('ready', () => {
      this.connectedAt = performance.now();
      this.preparing = this.prepare(client).finally(() => (this.isFirstRetry = false));
    });
    client.on('close', () => {
      if (client === this.client) this.isPrepared = false;
      this.emit('lost');
    });
    // ioredis reconnects at Sentinel's switch, even if it has just reached the new master. That is no fault.
    client.on('failover', () => (this.connectedAt = -Infinity));
    client.on('-node', () => this.emit('lost'));
    return client;
  }

  private noteError(error: unknown): void {
    if (!CONNECTION_LOST.test(causeOf(error))) this.lastError = error;
  }

  /** A proxy hangs up on a command that it does not know, without an error. */
  private watchHandshake(client: Redis): void {
    client.stream.prependOnceListener('end', () => {
      const name = client.commandQueue.peekFront()?.command.name.toUpperCase();
      if (name && !this.isPrepared) this.lastError = new Error(`the server hung up on ${name}`);
    });
  }

  private connect(): Promise<void> {
    return new Promise((resolve) => {
      this.client.once('error', () => resolve());
      this.client.once('ready', () => resolve(this.preparing));
      this.client.connect().catch(() => resolve());
    });
  }

  private async prepare(client: Client): Promise<void> {
    clearTimeout(this.detectTimer);
    await handshakeOf(client);
    if (!isOpen(client)) return;
    try {
      const cluster = await this.topology?.detect(client);
      if (cluster) return await this.switchTo(cluster);
      this.isPrepared = isOpen(client);
    } catch (error) {
      this.isPrepared = false;
      this.noteError(error);
    }
    if (this.topology?.kind === 'unknown')
      this.detectTimer = runAfter(DETECT_AGAIN_MS, () => void this.prepare(client));
    if (!this.isPrepared) return;
    this.lastError = undefined;
    this.emit('ready');
  }

  private async switchTo(cluster: Client): Promise<void> {
    if (this.isClosed) return;
    this.isPrepared = false;
    this.client.disconnect();
    this.client = this.clientFor(cluster);
    await this.connect();
  }

  /**
   * ioredis resets its own count at each handshake, so it would never back off from a read-only
   * replica.
   */
  private nextDelay(): number {
    this.isFirstRetry = this.isStable;
    if (this.isStable) this.attempts = 0;
    this.connectedAt = Infinity;
    return retryDelay(++this.attempts);
  }

  private tick(): void {
    const { client } = this;
    for (const node of isCluster(client) ? client.nodes() : [client]) this.dropIfSilent(node);
    // ioredis gives up for good when it cannot even start to connect.
    if (client.status === 'end') client.connect().catch(ignore);
    this.emit('tick');
  }

  /** A frozen server keeps its socket open. Ticks are counted, so that a stalled loop is forgiven. */
  private dropIfSilent({ stream, commandQueue }: Redis): void {
    if (!stream) return;
    const last = this.silences.get(stream);
    const isSilent = commandQueue.length > 0 && last?.bytesRead === stream.bytesRead;
    const ticks = isSilent ? last.ticks + 1 : 0;
    this.silences.set(stream, { bytesRead: stream.bytesRead, ticks });
    if (ticks * TICK_MS > Math.max(MIN_SILENCE_MS, 2 * this.deadlines.timeoutMs))
      stream.destroy(new Error('Redis has stopped answering'));
  }
}
