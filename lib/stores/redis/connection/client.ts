import { checkServerIdentity, type ConnectionOptions } from 'node:tls';
import { Cluster, Redis, type ClusterOptions, type RedisOptions } from 'ioredis';
import { mistake } from '../../../util/errors.js';

export type Client = Redis | Cluster;
export type RedisSource = OwnOptions | Client;

interface Credentials {
  /** Default: the one in the URL or the options. */
  username?: string;
  password: string;
}

/** ioredis passes options that it does not know on to each duplicate and Cluster node. */
export interface OwnOptions extends RedisOptions {
  /** Asked at each connection, for a password that rotates. */
  credentials?: () => Credentials | Promise<Credentials>;
}

interface OwnClusterOptions extends ClusterOptions {
  /** Whether to learn the hash slots from redirections alone. */
  withoutMap?: boolean;
}

/** ioredis options, which may start from a URL and may be text from the environment. */
export interface RedisConnectionOptions extends Omit<OwnOptions, 'port' | 'db' | 'tls'> {
  /** The other options add to it. */
  url?: string;
  port?: number | string;
  db?: number | string;
  tls?: RedisOptions['tls'] | boolean | string;
}

export type RedisOption = string | RedisConnectionOptions | Client;

export const CREDENTIALS_TIMEOUT_MS = 5000;
export const DISCONNECT_TIMEOUT_MS = 50;

export const retryDelay = (attempts: number): number => Math.min(attempts * 50, 500);

/** With these, ioredis neither holds a command back for a connection nor sends it twice. */
const NODE_OPTIONS = {
  maxRetriesPerRequest: 0,
  autoResendUnfulfilledCommands: false,
  enableAutoPipelining: false,
  connectTimeout: 2000,
  disconnectTimeout: DISCONNECT_TIMEOUT_MS,
  // Timers that fire after a stalled event loop would call a healthy Redis dead.
  commandTimeout: undefined,
  socketTimeout: undefined,
  // Our own probe sees that a server is loading, and asks more often than ioredis would.
  enableReadyCheck: false,
  keyPrefix: '',
  stringNumbers: false,
  replyMapping: 'legacy',
  // A proxy may hang up on HELLO and CLIENT.
  protocol: 2,
  disableClientInfo: true,
  maintNotifications: 'disabled',
} as const;

const SINGLE_OPTIONS = {
  ...NODE_OPTIONS,
  lazyConnect: true,
  enableOfflineQueue: false,
  autoResubscribe: false,
  role: 'master',
  sentinelRetryStrategy: retryDelay,
  sentinelReconnectStrategy: () => 1000,
  sentinelCommandTimeout: 1000,
  failoverDetector: true,
} satisfies RedisOptions;

/** Tests the shape, because `instanceof` misses a client from another copy of ioredis. */
export function isClient(source: unknown): source is Client {
  return typeof (source as Client | undefined)?.defineCommand === 'function';
}

export function isCluster(source: unknown): source is Cluster {
  return isClient(source) && source.isCluster;
}

/** Whether an error is the server's own reply, and not a failure of the connection. */
export function isReplyError(error: unknown): boolean {
  return (error as Error | undefined)?.name === 'ReplyError';
}

/**
 * Creates a client that fails fast, for the same server as `source`. It always comes from our own
 * copy of ioredis, because `BatchCommand` extends that copy's `Command`.
 */
export function createClient(source: RedisSource, reconnection: RedisOptions): Client {
  if (isCluster(source)) {
    const cluster = Cluster.prototype.duplicate.call(source, [], {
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
      clusterRetryStrategy: reconnection.retryStrategy,
      clusterNodeRetryStrategy: null,
      shardedSubscribers: false,
      redisOptions: { ...source.options.redisOptions, ...NODE_OPTIONS, reconnectOnError: null },
    });
    if ((source.options as OwnClusterOptions).withoutMap) skipMapOfSlots(cluster);
    return cluster;
  }
  const options = { ...reconnection, ...SINGLE_OPTIONS };
  if (isClient(source)) return Redis.prototype.duplicate.call(source, options);
  return new Redis({ ...source, ...options });
}

/** Fakes the refresh that a Cluster client waits for. The client then learns the hash slots from MOVED. */
function skipMapOfSlots(cluster: Cluster): void {
  cluster.refreshSlotsCache = (done): void =>
    process.nextTick(() => {
      if (cluster.status === 'connecting') cluster.emit('refresh');
      done?.(null);
    });
}

/** Describes the Cluster of which `entry` is a node, or the only endpoint. */
export function clusterBehind(entry: Redis, hasMap: boolean): Cluster {
  const { host, port, path, tls, ...shared } = entry.options as OwnOptions;
  // Nodes are often announced by address, while their certificate names the service.
  const nodeTls: ConnectionOptions = {
    checkServerIdentity: (node, certificate) =>
      checkServerIdentity(node, certificate) && checkServerIdentity(String(host), certificate),
    ...(tls as ConnectionOptions),
  };
  const options: OwnClusterOptions = {
    lazyConnect: true,
    withoutMap: !hasMap,
    natMap: shared.natMap ?? undefined,
    // Keep the host name: TLS needs it, and each new connection should look it up again.
    dnsLookup: (name, done) => done(null, name),
    slotsRefreshTimeout:
      NODE_OPTIONS.connectTimeout + (shared.credentials ? CREDENTIALS_TIMEOUT_MS : 0),
    redisOptions: tls ? { ...shared, tls: nodeTls } : shared,
  };
  return new Cluster([{ host, port, ...(path && { path }) }], options);
}

/** The app's own `keyPrefix`, which the key layout applies to channels and patterns too. */
export function keyPrefixOf(source: RedisSource): string {
  const options = isClient(source) ? source.options : source;
  if (!isCluster(source)) return options.keyPrefix || '';
  const prefix = options.keyPrefix || source.options.redisOptions?.keyPrefix || '';
  if (!/^[^{]*\{\}/.test(prefix)) return prefix;
  throw mistake(
    "The Cluster client's keyPrefix",
    prefix,
    'its empty braces turn hash tags off, which a script needs. Take them out.',
  );
}
