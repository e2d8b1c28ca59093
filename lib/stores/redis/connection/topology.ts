import { randomUUID } from 'node:crypto';
import type { Cluster, Redis } from 'ioredis';
import { causeOf } from '../../../util/errors.js';
import type { Log } from '../../../util/log.js';
import type { KeyLayout } from '../key-layout.js';
import { clusterBehind, isCluster, isReplyError, type Client } from './client.js';
import { migrateKeys } from './key-migration.js';

const SLOT_ERROR = /CROSSSLOT|same slot|^(MOVED|CLUSTERDOWN)/;
/** Error replies after which the connection ends. */
const FATAL_ERROR = /READONLY|unauthenticated/;
/** So many that a proxy would hardly ever send them all to one server by chance. */
const TEST_KEYS = 24;
const WRITE = "for _, key in ipairs(KEYS) do redis.call('PSETEX', key, 10000, '') end";
const DELETE = "return redis.call('DEL', unpack(KEYS))";

/**
 * Whether a sharding proxy spreads keys with this prefix over several servers. Such a proxy runs a
 * script where its first key lives, so MGET finds only some of the keys that the script wrote.
 */
async function scattersKeys(client: Redis, prefix: string): Promise<boolean> {
  const keys = Array.from({ length: TEST_KEYS }, () => `${prefix}probe-${randomUUID()}`);
  await client.eval(WRITE, keys.length, ...keys);
  const [values, written] = await Promise.all([
    client.mget(keys),
    client.eval(DELETE, keys.length, ...keys),
  ]);
  const found = values.filter((value) => value !== null).length;
  return found > 0 && found < Number(written);
}

async function listsOtherNodes(client: Redis): Promise<boolean> {
  const ranges = await client.cluster('SLOTS').catch(() => []);
  const nodes = ranges.flatMap(([, , ...owners]) => owners);
  return new Set(nodes.map(([host, port]) => `${host}:${port}`)).size > 1;
}

/** Finds out what is behind a single address by trying, since a service may refuse or fake INFO. */
export class Topology {
  kind: 'unknown' | 'single' | 'proxy' | 'cluster' = 'unknown';
  private migration: Promise<void> | undefined;

  constructor(
    private readonly layout: KeyLayout,
    private readonly hashTags: number,
    private readonly log: Log,
  ) {}

  /** A managed service can turn clustering on without closing the connection. */
  isOutdatedBy(error: Error): boolean {
    return this.kind === 'single' && SLOT_ERROR.test(error.message);
  }

  /** Returns a Cluster to use in place of `client`, if need be. Rejects if the server is unusable. */
  async detect(client: Client): Promise<Cluster | undefined> {
    if (isCluster(client)) await (this.migration ??= migrateKeys(client, this.layout, this.log));
    if (isCluster(client) || this.kind === 'proxy') return undefined;
    this.kind = 'unknown';
    try {
      const isProxy = await scattersKeys(client, this.layout.root);
      if (isProxy && (await scattersKeys(client, this.layout.shared(''))))
        throw new Error('the proxy spreads keys over its servers without regard to hash tags');
      if (isProxy) this.useHashTags('proxy', 'a proxy to several servers');
      else this.kind = 'single';
    } catch (error) {
      if (SLOT_ERROR.test(causeOf(error))) return this.useCluster(client);
      // After any other error reply, use the connection: a full Redis still answers reads.
      if (!isReplyError(error) || FATAL_ERROR.test(causeOf(error))) throw error;
    }
  }

  private async useCluster(client: Redis): Promise<Cluster> {
    if (this.layout.ownTag === '')
      throw new Error('the empty braces in keyPrefix turn off the hash tags that a Cluster needs');
    const cluster = clusterBehind(client, await listsOtherNodes(client));
    this.useHashTags('cluster', 'clustered');
    return cluster;
  }

  private useHashTags(kind: 'proxy' | 'cluster', description: string): void {
    this.kind = kind;
    // A tag in the app's keyPrefix keeps all keys together already.
    if (this.layout.ownTag) return;
    this.layout.spreadOver(this.hashTags);
    this.log.log(`Redis is ${description}, so callers are spread over ${this.hashTags} hash tags.`);
  }
}
