import { performance } from 'node:perf_hooks';
import type { AlgorithmCatalog } from '../../../algorithms/algorithm-catalog.js';
import { ignore } from '../../../util/maybe-promise.js';
import type { Counter } from '../../counters/counter.js';
import { isCluster } from '../connection/client.js';
import { Timeout } from '../connection/deadlines.js';
import type { RedisLink } from '../link.js';
import { encodeScript, type EncodedScript } from './batch-command.js';
import { BatchQueue } from './batch-queue.js';
import type { Breaker } from './breaker.js';
import { decisionScript } from './decision-script.js';
import { SlotMoving, type Operation } from './operation.js';
import { StoreHealth } from './store-health.js';

/** Sends operations to Redis: through one queue for a single server, or one for each hash tag on Cluster. */
export class Dispatcher {
  readonly health: StoreHealth;
  queues: readonly BatchQueue[];
  private readonly script: EncodedScript;
  private starting: Promise<void> | undefined;
  private isStarted = false;
  private isFlushScheduled = false;

  constructor(
    private readonly link: RedisLink,
    catalog: AlgorithmCatalog,
  ) {
    const { connection, layout } = link;
    this.health = new StoreHealth(link, () => this.openBreakers[0]?.failure);
    this.script = encodeScript(decisionScript(catalog));
    this.queues = this.createQueues();

    connection.on('tick', () => this.retryOpenBreakers());
    connection.on('ready', () => {
      if (layout.tagPrefixes[0] !== this.queues[0].keyPrefix) this.useHashTags();
      void this.probe();
      // A restart of Redis can be over before any operation has failed.
      this.health.announceRecovery();
    });
    // Housekeeping reaches only one shard, so it would not notice the loss of another.
    connection.on('lost', () => {
      this.health.lostTouchAt = performance.now();
      if (this.isUp) void this.probe();
    });
  }

  get isUp(): boolean {
    return this.link.connection.ready && this.health.status.state === 'up';
  }

  private get openBreakers(): Breaker[] {
    return this.queues.map(({ breaker }) => breaker).filter(({ failure }) => failure);
  }

  /** Connects, and resolves when it is known whether Redis works. */
  start(): Promise<void> {
    this.starting ??= this.link.connection.open().then(async () => {
      await this.probe();
      this.isStarted = true;
    });
    return this.starting;
  }

  /** Tests every queue, for when there is no traffic to show whether Redis works. */
  async probe(): Promise<void> {
    await Promise.all(this.queues.map(({ breaker }) => breaker.probe()));
  }

  /** For a closing instance: asks about unconfirmed operations, and returns whether to keep trying. */
  async probeWhileClosing(): Promise<boolean> {
    const breakers = this.queues
      .map(({ breaker }) => breaker)
      .filter(({ failure, unconfirmed }) => failure || unconfirmed.size > 0);
    await Promise.all(breakers.map((breaker) => breaker.probe()));
    const mayRecover = breakers.every(({ failure }) => !failure || failure instanceof Timeout);
    return mayRecover && this.link.connection.deadlines.hasTimeToClose;
  }

  /** Redis's time. */
  now(): number {
    return this.queues[0].clock.at(performance.now());
  }

  of({ hashSlot }: Counter): BatchQueue {
    return this.queues[hashSlot % this.queues.length];
  }

  isDown(counter: Counter): boolean {
    return this.of(counter).breaker.failure !== undefined;
  }

  /** The operation's checks must share a queue. The operations of one turn of the event loop leave together. */
  submit(operation: Operation): void {
    if (!this.isStarted) return void this.submitOnceStarted(operation);
    this.of(operation.checks[0].counter).submit(operation);
    if (this.isFlushScheduled) return;
    this.isFlushScheduled = true;
    // While checks come one at a time, waiting for the end of the turn would gather no others.
    const { observer, connection } = this.link;
    const isAlone = observer.batches.latestSize === 1 && connection.deadlines.pending.length === 0;
    if (isAlone) process.nextTick(this.flush);
    else setImmediate(this.flush);
  }

  async removeRecords(): Promise<void> {
    const working = this.queues.filter(({ breaker }) => !breaker.failure);
    await Promise.all(working.map(({ records }) => records.removeAll()));
  }

  async deleteCounters(): Promise<void> {
    const { connection, layout } = this.link;
    await connection.open();
    for (const master of connection.masters) {
      for await (const keys of master.scanStream({ match: layout.pattern, count: 500 })) {
        const counters = (keys as string[]).filter((key) => !key.startsWith(layout.shared('')));
        await Promise.all(counters.map((key) => connection.client.del(key)));
      }
    }
  }

  private createQueues(): BatchQueue[] {
    const { link, script, health } = this;
    return link.layout.tagPrefixes.map((prefix) => new BatchQueue(prefix, link, script, health));
  }

  /** An operation's queue is not known before the topology is. The wait for that counts toward its timeout. */
  private async submitOnceStarted(operation: Operation): Promise<void> {
    const waiting = this.link.connection.deadlines.race(({ dueAt }) => {
      operation.dueAt = dueAt;
      return this.start();
    });
    await waiting.catch(ignore);
    this.isStarted = true;
    // The store splits an operation whose checks turn out to need several queues.
    const queues = new Set(operation.checks.map(({ counter }) => this.of(counter)));
    if (queues.size > 1) operation.failSoon(new SlotMoving());
    else this.submit(operation);
  }

  /** On Cluster, the batches for one master leave in one write, and so come back in one read. */
  private readonly flush = (): void => {
    this.isFlushScheduled = false;
    if (this.queues.length === 1) return this.queues[0].flush();
    const sockets = this.link.connection.masters.flatMap(({ stream }) => stream ?? []);
    for (const socket of sockets) socket.cork();
    for (const queue of this.queues) queue.flush();
    for (const socket of sockets) socket.uncork();
  };

  /** The server has turned out to be sharded. Any outage goes on until the new queues' probes pass. */
  private useHashTags(): void {
    const [plain] = this.queues;
    this.queues = this.createQueues();
    for (const { breaker } of this.queues) breaker.failure = plain.breaker.failure;
    plain.abandon();
  }

  private retryOpenBreakers(): void {
    const { client, ready, deadlines } = this.link.connection;
    const { openBreakers } = this;
    // A slot may have a new master. But asking a frozen Cluster would keep a closing process alive.
    if (openBreakers.length > 0 && ready && isCluster(client) && !deadlines.isClosing)
      client.refreshSlotsCache();
    for (const breaker of openBreakers) void breaker.probe();
    this.health.update();
  }
}
