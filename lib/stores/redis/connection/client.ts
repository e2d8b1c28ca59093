import { checkServerIdentity, type ConnectionOptions } from 'node:tls';
import { Cluster, Redis, type ClusterOptions, type RedisOptions } from 'ioredis';
import { mistake } from '../../../util/errors.js';
import { CREDENTIALS_TIMEOUT_MS } from './credentials.js';
import { untraced } from './untraced.js';

export type Client = Redis | Cluster;
export type RedisSource = OwnOptions | Client;

export interface Credentials {
  /** Default: the one in the URL or the options. */
  username?: string;
  password: string;
}

/** ioredis hands options that it does not know on to each copy and node. */
export interface OwnOptions extends RedisOptions {
  /** Asked at each connection, for a password that rotates. */
  credentials?: () => Credentials | Promise<Credentials>;
}

interface OwnClusterOptions extends ClusterOptions {
  /** Whether to learn the slots from redirections alone. */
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

export const retrySoon = (attempts: number): number => Math.min(attempts * 50, 500);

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
  sentinelRetryStrategy: retrySoon,
  sentinelReconnectStrategy: () => 1000,
  sentinelCommandTimeout: 1000,
  failoverDetector: true,
} satisfies RedisOptions;

/** By shape, because `instanceof` misses a client from another copy of ioredis. */
export function isClient(source: unknown): source is Client {
  return typeof (source as Client | undefined)?.defineCommand === 'function';
}

export function isCluster(source: unknown): source is Cluster {
  return isClient(source) && source.isCluster;
}

/** Whether it leaves open what kind of server is there. */
export function isOneAddress(source: RedisSource): boolean {
  return !isCluster(source) && !(isClient(source) ? source.options : source).sentinels;
}

/** Whether the server itself said no, so that the connection is not at fault. */
export function isReplyError(error: unknown): boolean {
  return (error as Error | undefined)?.name === 'ReplyError';
}

/**
 * A client of our own, set to fail at once, that leads where `source` does. It comes from our copy
 * of ioredis whichever `source` is from, since it has to take our copy's commands.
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

/** ioredis takes a Cluster to be ready once it has refreshed, and follows MOVED in any case. */
function skipMapOfSlots(cluster: Cluster): void {
  cluster.refreshSlotsCache = (done): void =>
    process.nextTick(() => {
      if (cluster.status === 'connecting') cluster.emit('refresh');
      done?.(null);
    });
}

/** Nodes are often announced by address, while their certificate names the service. */
function tlsForNodes(tls: ConnectionOptions, service: string): ConnectionOptions {
  return {
    checkServerIdentity: (node, certificate) =>
      checkServerIdentity(node, certificate) && checkServerIdentity(service, certificate),
    ...tls,
  };
}

/** A source for the Cluster that `entry` is a node or the only endpoint of. */
export function clusterBehind(entry: Redis, hasMap: boolean): Cluster {
  const { host, port, path, tls, ...shared } = entry.options as OwnOptions;
  const options: OwnClusterOptions = {
    lazyConnect: true,
    withoutMap: !hasMap,
    natMap: shared.natMap ?? undefined,
    // The name stays a name, which TLS needs, and is looked up at each connection.
    dnsLookup: (name, done) => done(null, name),
    slotsRefreshTimeout:
      NODE_OPTIONS.connectTimeout + (shared.credentials ? CREDENTIALS_TIMEOUT_MS : 0),
    redisOptions: {
      ...shared,
      ...(tls && { tls: tlsForNodes(tls as ConnectionOptions, String(host)) }),
    },
  };
  return new Cluster([{ host, port, ...(path && { path }) }], options);
}

/** ioredis has no option for this, and a frozen Sentinel would keep the process alive for 2 s. */
export function dropSentinelsPromptly(client: Client): void {
  type Connect = (address: object, options?: RedisOptions) => Redis;
  const { connector } = client as unknown as { connector?: { connectToSentinel?: Connect } };
  const connect = connector?.connectToSentinel?.bind(connector);
  if (!connector || !connect) return;
  const { disconnectTimeout } = NODE_OPTIONS;
  connector.connectToSentinel = (address, options): Redis =>
    untraced(connect(address, { ...options, disconnectTimeout, lazyConnect: true }));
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
