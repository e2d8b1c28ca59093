import { randomUUID } from 'node:crypto';
import type { Cluster, Redis } from 'ioredis';
import { causeOf } from '../../../util/errors.js';
import type { Log } from '../../../util/log.js';
import { carryOver } from './key-migration.js';
import { clusterBehind, isCluster, isReplyError, type Client } from './client.js';
import type { Survey } from './connection.js';
import type { KeyLayout } from '../key-layout.js';

const SLOT_ERROR = /CROSSSLOT|same slot|^(MOVED|CLUSTERDOWN)/;
/** Refusals after which the connection ends. */
const HANGS_UP = /READONLY|unauthenticated/;
/** So many that a proxy would hardly ever send them all to one server by chance. */
const TEST_KEYS = 24;
const WRITE = "for _, key in ipairs(KEYS) do redis.call('PSETEX', key, 10000, '') end";
const DELETE = "return redis.call('DEL', unpack(KEYS))";
const RETRY_MS = 1000;

/**
 * Whether a script's keys are lost to other commands. A sharding proxy runs a script where its first
 * key lives, whatever the others are. A server that enforces slots rejects with an error instead.
 */
async function scatters(client: Redis, prefix: string): Promise<boolean> {
  const keys = Array.from({ length: TEST_KEYS }, () => `${prefix}probe-${randomUUID()}`);
  await client.eval(WRITE, keys.length, ...keys);
  const [values, written] = await Promise.all([
    client.mget(keys),
    client.eval(DELETE, keys.length, ...keys),
  ]);
  const found = values.filter((value) => value !== null).length;
  return found > 0 && found < Number(written);
}

/** Whether the server names other nodes. If it will not, its redirections lead to them. */
async function listsOtherNodes(client: Redis): Promise<boolean> {
  const ranges = await client.cluster('SLOTS').catch(() => []);
  const nodes = ranges.flatMap(([, , ...owners]) =>
    owners.map(([host, port]) => `${host}:${port}`),
  );
  return new Set(nodes).size > 1;
}

/** Finds out what stands behind one address by what it does, since INFO may be refused. */
export class Topology implements Survey {
  private isSharded = false;
  private dueAt = Infinity;
  private carrying: Promise<void> | undefined;

  constructor(
    private readonly layout: KeyLayout,
    private readonly hashTags: number,
    private readonly log: Log,
  ) {}

  get isDue(): boolean {
    return !this.isSharded && performance.now() >= this.dueAt;
  }

  /** A managed service can turn clustering on under a running app. */
  noteFailure(cause: string): void {
    if (SLOT_ERROR.test(cause)) this.dueAt = Math.min(this.dueAt, performance.now());
  }

  async run(client: Client): Promise<Cluster | undefined> {
    if (isCluster(client)) await (this.carrying ??= carryOver(client, this.layout, this.log));
    if (isCluster(client) || this.isSharded) return undefined;
    this.dueAt = performance.now() + RETRY_MS;
    try {
      if (await scatters(client, this.layout.root)) await this.useProxy(client);
      this.dueAt = Infinity;
    } catch (error) {
      if (SLOT_ERROR.test(causeOf(error))) return this.useCluster(client);
      // A full Redis still answers reads, and the probe will report its fault.
      if (!isReplyError(error) || HANGS_UP.test(causeOf(error))) throw error;
    }
    return undefined;
  }

  private async useProxy(client: Redis): Promise<void> {
    if (await scatters(client, `${this.layout.root}{fleet}`))
      throw new Error('the proxy spreads keys over its servers without regard to hash tags');
    this.spread('a proxy to several servers');
  }

  private async useCluster(client: Redis): Promise<Cluster> {
    if (this.layout.ownTag === '')
      throw new Error('the empty braces in keyPrefix turn off the hash tags that a Cluster needs');
    const cluster = clusterBehind(client, await listsOtherNodes(client));
    this.spread('clustered');
    return cluster;
  }

  private spread(kind: string): void {
    this.isSharded = true;
    // A tag in the app's keyPrefix keeps all keys together already.
    if (this.layout.ownTag) return;
    this.layout.spreadOver(this.hashTags);
    this.log.log(`Redis is ${kind}, so callers are spread over ${this.hashTags} hash tags.`);
  }
}
