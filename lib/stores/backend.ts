import type { AlgorithmCatalog } from '../algorithms/algorithm-catalog.js';
import type { Fleet } from '../model/fleet.js';
import type { Log } from '../util/log.js';
import type { Clock } from '../util/time.js';
import { CounterTable } from './counters/counter-table.js';
import { isWorthKeeping } from './memory/account.js';
import { memoryFleet } from './memory/memory-fleet.js';
import { MemoryStore } from './memory/memory-store.js';
import { Dispatcher } from './redis/batch/dispatcher.js';
import { isClient, isCluster, keyPrefixOf, type RedisSource } from './redis/connection/client.js';
import { Connection } from './redis/connection/connection.js';
import { Deadlines } from './redis/connection/deadlines.js';
import { Topology } from './redis/connection/topology.js';
import { Channel } from './redis/fleet/channel.js';
import { RedisFleet } from './redis/fleet/redis-fleet.js';
import { KeyLayout } from './redis/key-layout.js';
import { RedisStore } from './redis/redis-store.js';
import type { Store, StoreObserver } from './store.js';

export interface BackendConfig {
  readonly redis: RedisSource | undefined;
  readonly prefix: string;
  readonly hashTags: number;
  readonly timeoutMs: number;
  readonly maxKeys: number;
  readonly testClock: Clock | undefined;
}

/** Where counters and live settings are kept. */
export interface Backend {
  readonly counters: CounterTable;
  readonly store: Store;
  readonly fleet: Fleet;
  /** For the line that start-up logs. */
  readonly description: string;
  /** Shortens the timeouts of the remaining calls, because the app is closing. */
  startClosing?(): void;
  /** How many writes wait for Redis to come back. */
  owed?(): number;
}

function memoryBackend({ maxKeys, testClock }: BackendConfig): Backend {
  const fleet = memoryFleet(testClock ?? ((): number => Date.now()));
  const counters = new CounterTable(maxKeys, fleet.clock);
  counters.eviction = { isPinned: ({ account }) => isWorthKeeping(account, fleet.clock()) };
  return {
    counters,
    store: new MemoryStore(counters, fleet),
    fleet,
    description: 'the in-process store. Set the redis option to share limits between instances',
  };
}

export function createBackend(
  config: BackendConfig,
  catalog: AlgorithmCatalog,
  observer: StoreObserver,
  log: Log,
): Backend {
  const { redis: source, timeoutMs, testClock } = config;
  if (source === undefined) return memoryBackend(config);

  const layout = new KeyLayout(
    keyPrefixOf(source) + config.prefix,
    isCluster(source) ? config.hashTags : undefined,
  );
  const isOneAddress =
    !isCluster(source) && !(isClient(source) ? source.options : source).sentinels;
  const topology = isOneAddress ? new Topology(layout, config.hashTags, log) : undefined;
  const connection = new Connection(source, new Deadlines(timeoutMs), topology);
  const channel = new Channel(layout.channel, connection);
  const link = { connection, channel, layout, testClock, observer, log };
  const dispatcher = new Dispatcher(link, catalog);
  const fleet = new RedisFleet(link, dispatcher);
  const counters = new CounterTable(config.maxKeys, fleet.clock);
  const store = new RedisStore(counters, dispatcher, link, fleet);
  return {
    counters,
    store,
    fleet,
    description: connection.description,
    owed: () => store.journal.overdue,
    startClosing: () => connection.deadlines.startClosing(),
  };
}
