import { causeOf, RateLimitStoreError } from '../../core/errors.js';
import type { Check, Clock, Receipt } from '../../core/store.js';
import { Action, Batch, MAX_BATCH_CHECKS, type Job } from './batch.js';
import { Breaker } from './breaker.js';
import type { Connection } from './connection.js';
import type { Deadline, Deadlines } from './deadlines.js';
import { RedisClock } from './redis-clock.js';
import { readClock } from './reply.js';
import type { Script } from './script.js';

/** How long jobs go one by one after Cluster has said that the lane's slot is moving. */
const MIGRATION_MS = 500;

export interface LaneContext {
  readonly connection: Connection;
  readonly script: Script;
  readonly deadlines: Deadlines;
  readonly testClock: Clock | undefined;
  /** A check that always writes, since a full or read-only Redis still answers PING. */
  readonly probeCheck: Check;
  flushAtEndOfTurn(): void;
  consumeKeyByKey(checks: readonly Check[]): Promise<Receipt[]>;
  batchAnswered(checks: number, latencyMs: number): void;
  algorithmFailed(error: Error): void;
  breakerChanged(): void;
}

/** Gathers the jobs of one turn of the event loop for one hash slot, and sends them as a batch. */
export class Lane {
  readonly clock = new RedisClock();
  readonly breaker: Breaker;
  private batch: Batch | undefined;
  private migratingUntil = 0;
  private firstProbe: Promise<void> | undefined;
  private probed = false;

  constructor(
    private readonly keyPrefix: string,
    private readonly context: LaneContext,
  ) {
    this.breaker = new Breaker(() => this.probe(), context.breakerChanged);
  }

  /** Connects, and resolves when it is known whether Redis works. */
  start(): Promise<void> {
    return (this.firstProbe ??= this.context.connection
      .open()
      .then(() => this.breaker.probe())
      .then(() => void (this.probed = true)));
  }

  submit(
    action: Job['action'],
    checks: readonly Check[],
    settling?: Job['settling'],
  ): Promise<Receipt[]> {
    if (this.breaker.failure) return Promise.reject(this.breaker.failure);
    return new Promise((resolve, reject) =>
      this.enqueue({ action, checks, settling, resolve, reject }),
    );
  }

  private enqueue(job: Job): void {
    if (this.migratingUntil > 0) {
      if (performance.now() < this.migratingUntil) return this.sendAlone(job);
      this.migratingUntil = 0;
    }
    if (this.batch && this.batch.size + job.checks.length > MAX_BATCH_CHECKS) this.flush();
    (this.batch ??= new Batch(this.keyPrefix)).add(job);
    if (this.batch.size === MAX_BATCH_CHECKS) this.flush();
    else this.context.flushAtEndOfTurn();
  }

  flush(): void {
    const { batch } = this;
    this.batch = undefined;
    if (batch) this.send(batch);
  }

  /** While a slot moves, only a script with a single key is sure to run. */
  private sendAlone(job: Job): void {
    if (job.checks.length > 1) job.resolve(this.context.consumeKeyByKey(job.checks));
    else this.send(this.batchOf(job));
  }

  private batchOf(job: Job): Batch {
    const batch = new Batch(this.keyPrefix);
    batch.add(job);
    return batch;
  }

  private probe(): Promise<Receipt[]> {
    if (this.breaker.failure) this.context.connection.refreshTopology();
    return new Promise((resolve, reject) => {
      const job = {
        action: Action.consume,
        checks: [this.context.probeCheck],
        settling: undefined,
        resolve,
        reject,
      };
      this.send(this.batchOf(job), true);
    });
  }

  private send(batch: Batch, isProbe = false): void {
    const deadline = this.context.deadlines.start((error) => this.fail(batch, error));
    if (this.probed || isProbe) this.transmit(batch, deadline, isProbe);
    else void this.start().then(() => this.transmit(batch, deadline, false));
  }

  private transmit(batch: Batch, deadline: Deadline, isProbe: boolean): void {
    const { connection, script, deadlines, testClock } = this.context;
    const msLeft = deadlines.msLeft(deadline);
    if (msLeft <= 0) return;
    if (!connection.ready)
      return this.onError(batch, deadline, new RateLimitStoreError('not connected'));

    const sentAt = performance.now();
    const args = batch.encode(
      Math.floor(this.clock.now() + msLeft) - 1,
      isProbe ? undefined : testClock?.(),
    );
    script.run<Buffer>(connection.client, batch.keyCount, args, 'Buffer').then(
      (reply) => {
        const { redisTime, late } = readClock(reply);
        this.clock.observe(redisTime, sentAt);
        // Nothing was charged. If time is left, the clocks had drifted or this process had stalled.
        if (late) return this.transmit(batch, deadline, isProbe);
        if (!deadlines.finish(deadline)) return;
        this.breaker.succeeded();
        if (!isProbe) this.context.batchAnswered(batch.size, performance.now() - sentAt);
        const failure = batch.answer(reply);
        if (failure) this.context.algorithmFailed(failure);
      },
      (error: unknown) => this.onError(batch, deadline, error),
    );
  }

  private onError(batch: Batch, deadline: Deadline, error: unknown): void {
    if (!this.context.deadlines.finish(deadline)) return;
    if (
      batch.keyCount > 1 &&
      /TRYAGAIN|Too many Cluster redirections|non local key/.test(causeOf(error))
    ) {
      this.migratingUntil = performance.now() + MIGRATION_MS;
      for (const job of batch.jobs) this.sendAlone(job);
    } else {
      this.fail(batch, error);
    }
  }

  private fail(batch: Batch, error: unknown): void {
    const explained = this.context.connection.explain(error);
    this.breaker.failed(explained);
    batch.fail(explained);
  }
}
