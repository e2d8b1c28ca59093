import type { Cluster, Command, Redis, RedisOptions } from 'ioredis';
import { causeOf, RateLimitStoreError } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';
import {
  createClient,
  dropSentinelsPromptly,
  isCluster,
  retrySoon,
  type Client,
  type RedisSource,
} from './client.js';
import { askForCredentials } from './credentials.js';
import { Timeout } from './deadlines.js';
import { SILENCE_TICK_MS, SilenceWatch } from './silence.js';
import { untraced } from './untraced.js';

type ClientError = Error & { lastNodeError?: Error; command?: { name: string } };

/** A connection that ends sooner than this was of no use, so the next one waits longer. */
const STEADY_MS = 1000;
/** What ioredis tells a command whose socket has closed, for whatever cause. */
const LOST = /maxRetriesPerRequest|^Connection is closed/;

/** Looks at the server before a connection counts as ready. */
export interface Survey {
  /** Whether it has to look again, though the connection has stayed open. */
  readonly isDue: boolean;
  /** Gives a client to use instead, if need be. Rejects while the server is unfit. */
  run(client: Client): Promise<Cluster | undefined>;
  noteFailure(cause: string): void;
}

export function isLost(error: unknown): boolean {
  return LOST.test(causeOf(error));
}

function addressOf({ options: { path, host, port } }: Redis): string {
  return path ?? `${host}:${port}`;
}

function describe(client: Client): string {
  if (isCluster(client)) return 'Redis Cluster';
  const { sentinels, name } = client.options;
  return sentinels ? `Redis through Sentinel (${name})` : `Redis at ${addressOf(client)}`;
}

function isOpen(client: Client): boolean {
  return client.status === 'ready' && (client.isCluster || (client as Redis).stream.writable);
}

/** ioredis 5 is ready before AUTH and SELECT are answered, and would act as the default user. */
async function handshakeOf(client: Client): Promise<void> {
  const pending = isCluster(client) ? [] : client.commandQueue.toArray();
  if (pending.length === 0) return;
  await Promise.allSettled(pending.map(({ command }) => (command as Command).promise));
  // By then ioredis has reported a refusal, and the connection is closing.
  await new Promise(setImmediate);
}

/** A connection of our own. A client that the app hands in is copied, never used or changed. */
export class Connection {
  /** Replaced when the server turns out to be a Cluster. */
  client: Client;
  /** Where it leads, without credentials. */
  readonly description: string;
  private lastError: unknown;
  private latestSecret: string | undefined;
  private readyAt = Infinity;
  private attempts = 0;
  private greeted = false;
  private redialling = false;
  private closed = false;
  private greeting: Promise<void> | undefined;
  private readyListener: (() => void) | undefined;
  private nodeLostListener: (() => void) | undefined;
  private readonly closedListeners: (() => void)[] = [];
  private opening: Promise<void> | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly silence: SilenceWatch;

  constructor(
    source: RedisSource,
    readonly timeoutMs: number,
    private readonly survey?: Survey,
  ) {
    this.client = this.clientFor(source);
    this.description = describe(this.client);
    this.silence = new SilenceWatch(timeoutMs);
  }

  get ready(): boolean {
    return this.greeted && isOpen(this.client);
  }

  /** Whether a steady connection has just ended, and the first try to replace it has not failed yet. */
  get isRedialling(): boolean {
    return this.redialling || (this.isSteady && this.client.status === 'ready' && this.greeted);
  }

  get masters(): Redis[] {
    return isCluster(this.client) ? this.client.nodes('master') : [this.client];
  }

  private get isSteady(): boolean {
    return performance.now() - this.readyAt > STEADY_MS;
  }

  /** Resolves when the first attempt has ended, either way. Later ones follow by themselves. */
  open(): Promise<void> {
    if (!this.opening) {
      this.timer = setInterval(() => this.tick(), SILENCE_TICK_MS).unref();
      this.opening = this.connect();
    }
    return this.opening;
  }

  onReady(listener: () => void): void {
    this.readyListener = listener;
  }

  onClosed(listener: () => void): void {
    this.closedListeners.push(listener);
  }

  /** Hears that the connection to one node of a Cluster has ended. */
  onNodeLost(listener: () => void): void {
    this.nodeLostListener = listener;
  }

  /** A second connection to the same server or, on Cluster, to any master but that of `previous`. */
  another(previous: Connection | undefined): Connection | undefined {
    const avoided = previous && addressOf(previous.masters[0]);
    const others = this.masters.filter((master) => addressOf(master) !== avoided);
    const masters = others.length > 0 ? others : this.masters;
    const source = masters[Math.floor(Math.random() * masters.length)];
    return source && new Connection(source, this.timeoutMs);
  }

  /** After a failure on Cluster, the slot may have a new master. */
  refreshTopology(): void {
    if (isCluster(this.client) && this.ready) this.client.refreshSlotsCache();
  }

  /** The cause of a failure in words that are safe to log. */
  explain(error: unknown): RateLimitStoreError {
    if (error instanceof Timeout) return error;
    if (error instanceof RateLimitStoreError && (this.ready || !this.lastError)) return error;
    const { options } = this.client;
    const { password, sentinelPassword } = (
      'redisOptions' in options ? options.redisOptions : options
    ) as RedisOptions;
    const isVague = !this.ready || isLost(error);
    let cause = causeOf((isVague && this.lastError) || error);
    this.survey?.noteFailure(cause);
    if (LOST.test(cause)) cause = 'the connection was lost';
    for (const secret of [password, sentinelPassword, this.latestSecret])
      if (secret) cause = cause.replaceAll(secret, '***');
    return new RateLimitStoreError(cause);
  }

  close(): void {
    this.closed = true;
    this.opening ??= Promise.resolve();
    clearInterval(this.timer);
    this.client.disconnect();
  }

  private clientFor(source: RedisSource): Client {
    const client = createClient(source, {
      retryStrategy: () => this.nextDelay(),
      // After a failover, the same address or Sentinel leads to the new master.
      reconnectOnError: (error) => {
        if (!error.message.includes('READONLY')) return false;
        this.lastError = error;
        return true;
      },
    });
    dropSentinelsPromptly(untraced(client));
    askForCredentials(client, (password) => (this.latestSecret = password));
    client.on('error', (error: ClientError) => {
      this.noteError(error.lastNodeError ?? error);
      // ioredis would carry on in database 0.
      if (error.command?.name === 'select') client.disconnect(true);
    });
    client.on('node error', (error: Error) => this.noteError(error));
    if (!isCluster(client)) client.on('connect', () => this.watchHandshake(client));
    client.on('ready', () => {
      this.readyAt = performance.now();
      this.startGreeting();
    });
    client.on('close', () => client === this.client && (this.greeted = false));
    for (const event of ['close', '-node'])
      client.on(event, () => this.closedListeners.forEach((listener) => listener()));
    client.on('-node', () => this.nodeLostListener?.());
    return client;
  }

  private noteError(error: unknown): void {
    if (!isLost(error)) this.lastError = error;
  }

  /** A proxy hangs up on a command that it does not know, and says nothing. */
  private watchHandshake(client: Redis): void {
    client.stream.prependOnceListener('end', () => {
      const name = client.commandQueue.peekFront()?.command.name.toUpperCase();
      if (name && !this.greeted) this.lastError = new Error(`the server hung up on ${name}`);
    });
  }

  private connect(): Promise<void> {
    return new Promise((resolve) => {
      this.client.once('error', () => resolve());
      this.client.once('ready', () => resolve(this.greeting));
      this.client.connect().catch(() => resolve());
    });
  }

  private tick(): void {
    const { client } = this;
    this.silence.tick(isCluster(client) ? client.nodes() : [client]);
    // ioredis gives up for good when it cannot even start to connect.
    if (client.status === 'end') client.connect().catch(ignore);
    if (client.status === 'ready' && this.survey?.isDue && !this.greeting) this.startGreeting();
  }

  private startGreeting(): void {
    const greeting: Promise<void> = this.greet(this.client).finally(() => {
      if (this.greeting === greeting) this.greeting = undefined;
      this.redialling = false;
    });
    this.greeting = greeting;
  }

  private async greet(client: Client): Promise<void> {
    await handshakeOf(client);
    if (!isOpen(client)) return;
    try {
      const cluster = await this.survey?.run(client);
      if (cluster) return await this.moveTo(cluster);
    } catch (error) {
      this.greeted = false;
      return this.noteError(error);
    }
    this.greeted = isOpen(client);
    if (!this.greeted) return;
    this.lastError = undefined;
    this.readyListener?.();
  }

  private async moveTo(cluster: Cluster): Promise<void> {
    if (this.closed) return;
    this.greeted = false;
    this.client.disconnect();
    this.client = this.clientFor(cluster);
    await this.connect();
  }

  /** ioredis's own count starts again at each handshake, which a read-only server passes too. */
  private nextDelay(): number {
    this.redialling = this.isSteady;
    if (this.isSteady) this.attempts = 0;
    this.readyAt = Infinity;
    return retrySoon(++this.attempts);
  }
}
