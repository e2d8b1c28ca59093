import { Redis, type Cluster, type RedisOptions } from 'ioredis';
import { causeOf, RateLimitStoreError } from '../../core/errors.js';
import { ignore } from '../../core/maybe-promise.js';

export type Client = Redis | Cluster;
export type RedisSource = string | RedisOptions | Client;

const SILENCE_TICK_MS = 250;
const MIN_SILENCE_MS = 1000;

const retrySoon = (attempts: number): number => Math.min(attempts * 50, 500);

/** Nothing waits for a connection, and nothing is sent twice. */
const NODE_OPTIONS = {
  maxRetriesPerRequest: 0,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  connectTimeout: 2000,
  disconnectTimeout: 50,
  // Timers that fire after a stalled event loop would call a healthy Redis dead.
  commandTimeout: undefined,
  socketTimeout: undefined,
  // A server that is loading says so to the probe, which asks more often than ioredis would.
  enableReadyCheck: false,
  keyPrefix: '',
  stringNumbers: false,
  replyMapping: 'legacy',
} as const;

const SINGLE_OPTIONS = {
  ...NODE_OPTIONS,
  lazyConnect: true,
  enableOfflineQueue: false,
  autoResubscribe: false,
  retryStrategy: retrySoon,
  sentinelRetryStrategy: retrySoon,
  sentinelCommandTimeout: 1000,
  failoverDetector: true,
  // After a failover, the same address or Sentinel leads to the new master.
  reconnectOnError: (error: Error) => error.message.includes('READONLY'),
} satisfies RedisOptions;

/** By shape, because `instanceof` misses a client from another copy of ioredis. */
export function isClient(source: unknown): source is Client {
  return typeof (source as Client | undefined)?.duplicate === 'function';
}

export function isCluster(source: unknown): source is Cluster {
  return isClient(source) && source.isCluster;
}

function createClient(source: RedisSource): Client {
  if (isCluster(source)) {
    return source.duplicate([], {
      lazyConnect: true,
      // Only a node that is still connecting queues, and the script's deadline covers that.
      enableOfflineQueue: true,
      enableReadyCheck: false,
      enableAutoPipelining: false,
      scaleReads: 'master',
      keyPrefix: '',
      maxRedirections: 5,
      retryDelayOnFailover: 0,
      retryDelayOnClusterDown: 0,
      retryDelayOnTryAgain: 0,
      clusterRetryStrategy: retrySoon,
      redisOptions: { ...source.options.redisOptions, ...NODE_OPTIONS },
    });
  }
  if (isClient(source)) return (source as Redis).duplicate(SINGLE_OPTIONS);
  if (typeof source !== 'string') return new Redis({ ...source, ...SINGLE_OPTIONS });
  // Options in the URL's query would win over ours, so it is only parsed here.
  return new Redis(source, { lazyConnect: true }).duplicate(SINGLE_OPTIONS);
}

/** The app's own `keyPrefix`, which the key layout applies to channels and patterns too. */
export function keyPrefixOf(source: RedisSource): string {
  if (typeof source === 'string') return '';
  const options = isClient(source) ? source.options : source;
  return options.keyPrefix || (isCluster(source) && source.options.redisOptions?.keyPrefix) || '';
}

/** A connection of our own. A client that the app hands in is copied, never used or changed. */
export class Connection {
  readonly client: Client;
  private lastError: unknown;
  private opening: Promise<void> | undefined;
  private silenceTimer: NodeJS.Timeout | undefined;
  private readonly silences = new WeakMap<object, { bytesRead: number; ticks: number }>();

  constructor(
    source: RedisSource,
    private readonly timeoutMs: number,
  ) {
    this.client = createClient(source);
    this.client.on('error', (error: unknown) => (this.lastError = error));
    this.client.on('ready', () => (this.lastError = undefined));
  }

  get ready(): boolean {
    return this.client.status === 'ready';
  }

  get masters(): Redis[] {
    return isCluster(this.client) ? this.client.nodes('master') : [this.client];
  }

  /** Where it leads, without credentials. */
  get description(): string {
    if (isCluster(this.client)) return 'Redis Cluster';
    const { sentinels, name, path, host, port } = this.client.options;
    return sentinels ? `Redis through Sentinel (${name})` : `Redis at ${path ?? `${host}:${port}`}`;
  }

  /** Resolves when the first attempt has ended, either way. Later ones follow by themselves. */
  open(): Promise<void> {
    return (this.opening ??= new Promise((resolve) => {
      this.silenceTimer = setInterval(() => this.dropSilentSockets(), SILENCE_TICK_MS).unref();
      this.client.once('error', () => resolve());
      this.client.connect().catch(ignore).finally(resolve);
    }));
  }

  /** After a failure on Cluster, the slot may have a new master. */
  refreshTopology(): void {
    if (isCluster(this.client) && this.ready) this.client.refreshSlotsCache();
  }

  /** The cause of a failure in words that are safe to log. */
  explain(error: unknown): RateLimitStoreError {
    if (error instanceof RateLimitStoreError && (this.ready || !this.lastError)) return error;
    const { options } = this.client;
    const { password, sentinelPassword } = (
      'redisOptions' in options ? options.redisOptions : options
    ) as RedisOptions;
    let cause = causeOf((!this.ready && this.lastError) || error);
    if (cause.includes('maxRetriesPerRequest')) cause = 'the connection was lost';
    for (const secret of [password, sentinelPassword])
      if (secret) cause = cause.replaceAll(secret, '***');
    return new RateLimitStoreError(cause);
  }

  close(): void {
    this.opening ??= Promise.resolve();
    clearInterval(this.silenceTimer);
    this.client.disconnect();
  }

  /** A frozen server keeps its socket open. Counting ticks, not time, forgives a stalled loop. */
  private dropSilentSockets(): void {
    const allowedTicks = Math.max(MIN_SILENCE_MS, 2 * this.timeoutMs) / SILENCE_TICK_MS;
    for (const { stream, commandQueue } of isCluster(this.client)
      ? this.client.nodes()
      : [this.client]) {
      if (!stream) continue;
      const last = this.silences.get(stream);
      const ticks =
        commandQueue.length > 0 && last?.bytesRead === stream.bytesRead ? last.ticks + 1 : 0;
      this.silences.set(stream, { bytesRead: stream.bytesRead, ticks });
      if (ticks > allowedTicks) stream.destroy(new Error('Redis has stopped answering'));
    }
  }
}
