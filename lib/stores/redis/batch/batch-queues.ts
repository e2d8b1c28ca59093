import type { AlgorithmCatalog } from '../../../algorithms/algorithm-catalog.js';
import type { BatchStats } from '../../../telemetry/batch-stats.js';
import type { StoreStatus } from '../../../model/fleet.js';
import type { StoreObserver } from '../../store.js';
import { RateLimitConfigError } from '../../../util/errors.js';
import type { Counter } from '../../counters/counter.js';
import type { Call } from './call.js';
import { Timeout } from '../connection/deadlines.js';
import { decisionScript } from './decision-script.js';
import { BatchQueue, type QueueContext } from './batch-queue.js';
import type { RedisLink } from '../link.js';
import { StoreHealth } from './store-health.js';

/** The way to Redis: one queue for a single server, and one for each hash tag on Cluster. A call fails rather than waits. */
export class BatchQueues {
  readonly batches: BatchStats;
  private readonly health: StoreHealth;
  private queues: BatchQueue[];
  private tagPrefixes: readonly string[];
  private readonly backListeners: ((everywhere: boolean) => void)[] = [];
  private flushing = false;

  constructor(
    private readonly link: RedisLink,
    catalog: AlgorithmCatalog,
    observer: StoreObserver,
  ) {
    this.batches = observer.batches;
    this.health = new StoreHealth(link.connection.description, link.log, observer.statusChanged);
    const context: QueueContext = {
      ...link,
      script: decisionScript(catalog),
      health: this.health,
      submit: (call) => this.submit(call),
      batches: this.batches,
      breakerChanged: () => this.updateStatus(),
      recovered: () => this.tellBack(),
    };
    this.tagPrefixes = link.layout.tagPrefixes;
    this.queues = this.tagPrefixes.map((prefix) => new BatchQueue(prefix, context));
    link.connection.onReady(() => {
      if (this.tagPrefixes !== link.layout.tagPrefixes) this.replaceQueues(context);
      for (const { breaker } of this.queues) if (breaker.failure) void breaker.probe();
      // A restart can be over before any call has failed.
      this.tellBack();
    });
    // The regular poll reaches one shard only.
    link.connection.onNodeLost(() => {
      if (link.connection.ready && this.status.state === 'up') this.examine();
    });
  }

  get status(): StoreStatus {
    return this.health.status;
  }

  async start(): Promise<void> {
    await this.link.connection.open();
    await Promise.all(this.queues.map((queue) => queue.start()));
    if (this.status.cause?.includes('Error compiling script')) {
      throw new RateLimitConfigError(
        `algorithms holds Lua that Redis cannot compile: ${this.status.cause}`,
      );
    }
  }

  /** Finds out whether Redis still works, for when there is no traffic to show it. */
  examine(): void {
    for (const { breaker } of this.queues) if (!breaker.failure) void breaker.probe();
  }

  /** For a closing instance: learns the fate of unconfirmed calls, and says if more are worth making. */
  async lastChance(): Promise<boolean> {
    const doubtful = this.queues.filter((queue) => queue.isInDoubt);
    await Promise.all(doubtful.map(({ breaker }) => breaker.probe()));
    const isHopeless = doubtful.some(
      ({ breaker: { failure } }) => failure && !(failure instanceof Timeout),
    );
    return !isHopeless && this.link.deadlines.isTimeLeftToEnd;
  }

  /** Hears that Redis, or a shard of it, is no longer down. */
  onBack(listener: (everywhere: boolean) => void): void {
    this.backListeners.push(listener);
  }

  now(): number {
    return this.queues[0].clock.now();
  }

  of({ hashSlot }: Counter): BatchQueue {
    return this.queues[hashSlot % this.queues.length];
  }

  /** Whether it is known that Redis cannot take a call about this counter. */
  isDown(counter: Counter): boolean {
    return this.of(counter).breaker.failure !== undefined;
  }

  /** Its checks share a queue. The calls of one turn of the event loop leave together. */
  submit(call: Call): void {
    this.of(call.checks[0].counter).submit(call);
    if (this.flushing) return;
    this.flushing = true;
    // While checks come one at a time, waiting for the end of the turn would gather no others.
    const isAlone = this.batches.latestSize === 1 && this.link.deadlines.pending.length === 0;
    if (isAlone) process.nextTick(this.flush);
    else setImmediate(this.flush);
  }

  /** The app is closing, so the calls that are left must end soon. */
  hurry(): void {
    this.link.deadlines.endAll();
  }

  async removeRecords(): Promise<void> {
    await Promise.all(this.queues.map((queue) => queue.removeRecords()));
  }

  async deleteCounters(): Promise<void> {
    const { connection, layout } = this.link;
    await connection.open();
    for (const master of connection.masters) {
      for await (const keys of master.scanStream({ match: layout.pattern, count: 500 })) {
        await Promise.all(
          (keys as string[])
            .filter((key) => layout.isCounter(key))
            .map((key) => connection.client.del(key)),
        );
      }
    }
  }

  close(): void {
    for (const { breaker } of this.queues) breaker.close();
    this.health.close();
  }

  /** The server has turned out to be sharded. */
  private replaceQueues(context: QueueContext): void {
    const retired = this.queues;
    this.tagPrefixes = this.link.layout.tagPrefixes;
    this.queues = this.tagPrefixes.map((prefix) => new BatchQueue(prefix, context));
    for (const queue of retired) queue.retire();
    void Promise.all(this.queues.map((queue) => queue.start())).then(() => this.updateStatus());
  }

  /** On Cluster, the batches for one master leave in one write, and so come back in one read. */
  private readonly flush = (): void => {
    this.flushing = false;
    if (this.queues.length === 1) return this.queues[0].flush();
    const sockets = this.link.connection.masters.flatMap(({ stream }) => stream ?? []);
    for (const socket of sockets) socket.cork();
    for (const queue of this.queues) queue.flush();
    for (const socket of sockets) socket.uncork();
  };

  private tellBack(): void {
    const everywhere = this.queues.every(({ breaker }) => !breaker.failure);
    for (const listener of this.backListeners) listener(everywhere);
  }

  private updateStatus(): void {
    const failing = this.queues.find(({ breaker }) => breaker.failure);
    this.health.setOutage(failing?.breaker.failure?.message);
  }
}
