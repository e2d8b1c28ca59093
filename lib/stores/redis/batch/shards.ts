import type { AlgorithmCatalog } from '../../../algorithms/algorithm-catalog.js';
import type { BatchLog } from '../../../telemetry/batch-stats.js';
import type { StoreObserver, StoreStatus } from '../../../model/fleet.js';
import { RateLimitConfigError } from '../../../util/errors.js';
import type { Counter } from '../../counters/counter.js';
import type { Call } from './call.js';
import { Timeout } from '../connection/deadlines.js';
import { decisionScript } from './decision-script.js';
import { Lane, type LaneContext } from './shard.js';
import type { RedisLink } from '../link.js';
import { StoreHealth } from './store-health.js';

/** The way to Redis: one lane for a single server, and one for each hash tag on Cluster. A call fails rather than waits. */
export class Lanes {
  readonly batches: BatchLog;
  private readonly health: StoreHealth;
  private lanes: Lane[];
  private lanePrefixes: readonly string[];
  private readonly backListeners: ((everywhere: boolean) => void)[] = [];
  private flushing = false;

  constructor(
    private readonly link: RedisLink,
    catalog: AlgorithmCatalog,
    observer: StoreObserver,
  ) {
    this.batches = observer.batches;
    this.health = new StoreHealth(link.connection.description, link.log, observer.statusChanged);
    const context: LaneContext = {
      ...link,
      script: decisionScript(catalog),
      health: this.health,
      submit: (call) => this.submit(call),
      batches: this.batches,
      breakerChanged: () => this.updateStatus(),
      recovered: () => this.tellBack(),
    };
    this.lanePrefixes = link.layout.lanePrefixes;
    this.lanes = this.lanePrefixes.map((prefix) => new Lane(prefix, context));
    link.connection.onReady(() => {
      if (this.lanePrefixes !== link.layout.lanePrefixes) this.replaceLanes(context);
      for (const { breaker } of this.lanes) if (breaker.failure) void breaker.probe();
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
    await Promise.all(this.lanes.map((lane) => lane.start()));
    if (this.status.cause?.includes('Error compiling script')) {
      throw new RateLimitConfigError(
        `algorithms holds Lua that Redis cannot compile: ${this.status.cause}`,
      );
    }
  }

  /** Finds out whether Redis still works, for when there is no traffic to show it. */
  examine(): void {
    for (const { breaker } of this.lanes) if (!breaker.failure) void breaker.probe();
  }

  /** For a closing instance: learns the fate of unconfirmed calls, and says if more are worth making. */
  async lastChance(): Promise<boolean> {
    const doubtful = this.lanes.filter((lane) => lane.isInDoubt);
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
    return this.lanes[0].clock.now();
  }

  of({ spread }: Counter): Lane {
    return this.lanes[spread % this.lanes.length];
  }

  /** Whether it is known that Redis cannot take a call about this counter. */
  isDown(counter: Counter): boolean {
    return this.of(counter).breaker.failure !== undefined;
  }

  /** Its checks share a lane. The calls of one turn of the event loop leave together. */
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
    await Promise.all(this.lanes.map((lane) => lane.removeRecords()));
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
    for (const { breaker } of this.lanes) breaker.close();
    this.health.close();
  }

  /** The server has turned out to be sharded. */
  private replaceLanes(context: LaneContext): void {
    const retired = this.lanes;
    this.lanePrefixes = this.link.layout.lanePrefixes;
    this.lanes = this.lanePrefixes.map((prefix) => new Lane(prefix, context));
    for (const lane of retired) lane.retire();
    void Promise.all(this.lanes.map((lane) => lane.start())).then(() => this.updateStatus());
  }

  /** On Cluster, the batches for one master leave in one write, and so come back in one read. */
  private readonly flush = (): void => {
    this.flushing = false;
    if (this.lanes.length === 1) return this.lanes[0].flush();
    const sockets = this.link.connection.masters.flatMap(({ stream }) => stream ?? []);
    for (const socket of sockets) socket.cork();
    for (const lane of this.lanes) lane.flush();
    for (const socket of sockets) socket.uncork();
  };

  private tellBack(): void {
    const everywhere = this.lanes.every(({ breaker }) => !breaker.failure);
    for (const listener of this.backListeners) listener(everywhere);
  }

  private updateStatus(): void {
    const failing = this.lanes.find(({ breaker }) => breaker.failure);
    this.health.setOutage(failing?.breaker.failure?.message);
  }
}
