import type { AlgorithmCatalog } from '../algorithms/algorithm-catalog.js';
import type { Clock } from '../util/clock.js';
import type { Fleet } from '../model/fleet.js';
import { occasionalWarning, type Log } from '../util/log.js';
import { MemoryFleet } from './memory/memory-fleet.js';
import { MemoryStore } from './memory/memory-store.js';
import { RedisStore } from './redis/redis-store.js';
import { Channel } from './redis/fleet/channel.js';
import {
  isCluster,
  isOneAddress,
  keyPrefixOf,
  type RedisSource,
} from './redis/connection/client.js';
import { Connection } from './redis/connection/connection.js';
import { Deadlines } from './redis/connection/deadlines.js';
import { KeyLayout } from './redis/key-layout.js';
import { BatchQueues } from './redis/batch/batch-queues.js';
import { RedisFleet } from './redis/fleet/redis-fleet.js';
import { Topology } from './redis/connection/topology.js';
import type { Store, StoreObserver } from './store.js';
import { CounterTable } from './counters/counter-table.js';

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
  /** The app is closing, so the calls that are left must end soon. */
  hurry?(): void;
  /** The entries that the journal has yet to write back. */
  owed?(): number;
}

function memoryBackend({ maxKeys, testClock }: BackendConfig): Backend {
  const fleet = new MemoryFleet(testClock ?? ((): number => Date.now()));
  const counters = new CounterTable(maxKeys, fleet.clock);
  // The cap on counters must never cost anybody credits.
  counters.rules = { isPinned: ({ lots }) => lots !== undefined };
  return {
    counters,
    store: new MemoryStore(counters, fleet.clock, (key, wasReset) =>
      fleet.announceFreed(key, wasReset),
    ),
    fleet,
    description: 'the in-process store. Set the redis option to share limits between instances',
  };
}

export function createBackend(
  settings: BackendConfig,
  catalog: AlgorithmCatalog,
  observer: StoreObserver,
  log: Log,
): Backend {
  const { redis: source, timeoutMs, testClock } = settings;
  if (source === undefined) return memoryBackend(settings);

  const layout = new KeyLayout(
    keyPrefixOf(source) + settings.prefix,
    isCluster(source) ? settings.hashTags : undefined,
  );
  const topology = isOneAddress(source) ? new Topology(layout, settings.hashTags, log) : undefined;
  const connection = new Connection(source, timeoutMs, topology);
  const deadlines = new Deadlines(timeoutMs);
  const channel = new Channel(layout.channel, connection, deadlines);
  const link = { connection, channel, layout, deadlines, testClock, log };
  const queues = new BatchQueues(link, catalog, observer);
  const fleet = new RedisFleet(link, queues);
  const counters = new CounterTable(settings.maxKeys, fleet.clock);
  const warn = occasionalWarning(log);
  const store = new RedisStore(counters, queues, link, fleet, (policies, reason) => {
    for (const policy of policies) observer.entryDropped(policy);
    const names = [...new Set(policies)].slice(0, 10).join("', '");
    warn(
      `Redis will not hear of some usage under '${names}'. The journal has dropped ${policies.length} of its entries, because ${reason}.`,
      reason,
    );
  });
  queues.onBack((everywhere) => everywhere && observer.reconnected());
  return {
    counters,
    store,
    fleet,
    description: connection.description,
    owed: () => store.writeBack.size,
    hurry: () => queues.hurry(),
  };
}
