import calculateSlot from 'cluster-key-slot';
import type { Command } from 'ioredis';
import { performance } from 'node:perf_hooks';
import { causeOf, RateLimitStoreError } from '../../../util/errors.js';
import type { Counter } from '../../counters/counter.js';
import { CONNECTION_LOST } from '../connection/connection.js';
import { Timeout, type Deadline } from '../connection/deadlines.js';
import type { RedisLink } from '../link.js';
import { asBytes, BatchCommand, PROBE_KEY, type EncodedScript } from './batch-command.js';
import { Batch, MAX_LOAD } from './batch.js';
import { Breaker } from './breaker.js';
import { SlotMoving, type Operation } from './operation.js';
import { packBatch } from './packing.js';
import { Records } from './records.js';
import { RedisClock } from './redis-clock.js';
import { Reply } from './reply.js';
import type { StoreHealth } from './store-health.js';

const SLOT_MOVING = /TRYAGAIN|Too many Cluster redirections|non local key/;
/** How long operations go one by one after the Cluster has said that the queue's hash slot is moving. */
const MIGRATION_MS = 500;
const CONNECTION_POLL_MS = 5;
const MAX_UNFILED = 1_000_000;

/** Gathers the operations for one hash slot, and sends them in batches. */
export class BatchQueue {
  readonly clock = new RedisClock();
  readonly breaker: Breaker;
  readonly records: Records;
  /** The counters that were charged while the hash slot moved, and may be missing from reports. */
  readonly unfiled = new Set<Counter>();
  migratingUntil = 0;
  private readonly prefixBytes: string;
  private readonly hashSlot: number;
  private batch: Batch | undefined;
  private isAbandoned = false;

  constructor(
    readonly keyPrefix: string,
    private readonly link: RedisLink,
    private readonly script: EncodedScript,
    private readonly health: StoreHealth,
  ) {
    this.breaker = new Breaker((batch) => this.send(batch), health);
    this.records = new Records(link.connection, keyPrefix);
    this.prefixBytes = asBytes(keyPrefix);
    this.hashSlot = calculateSlot(keyPrefix + PROBE_KEY);
  }

  /** The operation leaves with the next `flush`, or sooner if its batch fills up. */
  submit(operation: Operation): void {
    if (this.breaker.failure) return operation.failSoon(this.breaker.failure);
    if (this.migratingUntil > 0) {
      if (performance.now() < this.migratingUntil) return this.sendAlone(operation);
      this.migratingUntil = 0;
    }
    while (!(this.batch ??= new Batch()).add(operation)) this.flush();
    if (this.batch.load >= MAX_LOAD) this.flush();
  }

  flush(): void {
    const { batch } = this;
    this.batch = undefined;
    if (!batch) return;
    batch.record = this.records.take();
    this.send(batch);
  }

  /** Fails all that is left, because the server has turned out to be sharded and needs other keys. */
  abandon(): void {
    this.isAbandoned = true;
    this.flush();
    for (const resolve of this.breaker.unconfirmed.values()) resolve(false);
  }

  /** While a hash slot moves, only a script with a single key is sure to run. So it gets no record. */
  private sendAlone(operation: Operation): void {
    if (operation.checks.length > 1) return operation.failSoon(new SlotMoving());
    const batch = new Batch();
    batch.add(operation);
    if (batch.filed?.length && this.unfiled.size < MAX_UNFILED) this.unfiled.add(batch.counters[0]);
    batch.filed = undefined;
    this.send(batch);
  }

  private send(batch: Batch): void {
    const now = performance.now();
    const { deadlines } = this.link.connection;
    const deadline = deadlines.start((error) => this.fail(batch, error), now);
    const dueAt = batch.operations[0]?.dueAt;
    if (dueAt) deadlines.shorten(deadline, dueAt);
    this.transmit(batch, deadline, false, now);
  }

  private transmit(
    batch: Batch,
    deadline: Deadline,
    withSource = false,
    sentAt = performance.now(),
  ): void {
    const { connection, testClock } = this.link;
    const msLeft = deadline.dueAt - connection.deadlines.now(sentAt);
    if (deadline.over || msLeft <= 0) return;
    if (!connection.ready || this.isAbandoned) return this.awaitConnection(batch, deadline);

    const now = this.clock.at(sentAt);
    const lostTouchAt = now - Math.floor(sentAt - this.health.lostTouchAt);
    const command = new BatchCommand(
      withSource ? this.script.withSource : this.script.byDigest,
      this.prefixBytes,
      batch,
      packBatch(batch, now, Math.floor(now + msLeft) - 1, lostTouchAt, testClock?.()),
      this.hashSlot,
      this.receive.bind(this, batch, deadline),
      this.onError.bind(this, batch, deadline),
    );
    batch.sentAt = sentAt;
    connection.client.sendCommand(command as unknown as Command);
  }

  /**
   * A server or a proxy hangs up on a frozen process, and that is no outage, so the batch waits for
   * the new connection. A closing instance waits too: it has no later chance to write back.
   */
  private awaitConnection(batch: Batch, deadline: Deadline): void {
    const { connection } = this.link;
    const mayWait = this.breaker.failure
      ? connection.deadlines.isClosing
      : connection.isReconnecting;
    if (mayWait && !this.isAbandoned)
      setTimeout(() => this.transmit(batch, deadline), CONNECTION_POLL_MS);
    else this.onError(batch, deadline, new RateLimitStoreError('not connected'));
  }

  private receive(batch: Batch, deadline: Deadline, packed: unknown): void {
    const receivedAt = performance.now();
    try {
      const reply = new Reply(packed, batch.record?.number ?? 0);
      // A reply that may come from the record has the time of the first run.
      if (reply.late || !(batch.inquiresAbout || batch.isResent))
        this.clock.observe(reply.redisTime, batch.sentAt, receivedAt);
      // A late batch has charged nothing. If time is left, the clocks had drifted or we had stalled.
      if (reply.late) return this.transmit(batch, deadline);
      if (deadline.over) return;
      batch.read(reply);
    } catch (error) {
      return this.onError(batch, deadline, error);
    }
    const { connection, observer } = this.link;
    connection.deadlines.finish(deadline);
    this.records.release(batch.record);
    if (batch.size === 0) return batch.end();
    if (connection.deadlines.isClosing) connection.deadlines.extendClosing();
    observer.batches.add(batch.size, receivedAt - batch.sentAt);
    batch.end();
    if (batch.failure || this.health.failures.size > 0) this.health.observe(batch.operations);
  }

  private onError(batch: Batch, deadline: Deadline, error: unknown): void {
    const cause = causeOf(error);
    if (cause.startsWith('NOSCRIPT')) return this.transmit(batch, deadline, true);
    // A batch with a record is idempotent, and so is a probe.
    if (CONNECTION_LOST.test(cause) && !batch.isResent && (batch.record || batch.size === 0)) {
      batch.isResent = true;
      this.records.noteStray();
      return this.transmit(batch, deadline);
    }
    if (!this.link.connection.deadlines.finish(deadline)) return;
    const keyCount = batch.counters.length + (batch.record || batch.filed ? 1 : 0);
    if (batch.isResent || keyCount <= 1 || !SLOT_MOVING.test(cause)) return this.fail(batch, error);

    this.migratingUntil = performance.now() + MIGRATION_MS;
    this.records.release(batch.record);
    for (const operation of batch.allOperations) {
      operation.repeats = undefined;
      this.submit(operation);
    }
  }

  private fail(batch: Batch, error: unknown): void {
    const { connection } = this.link;
    const failure = connection.explain(error);
    if (batch.size === 0) return batch.fail(failure);

    const inquiry = batch.sentAt < 0 ? undefined : this.inquireLater(batch);
    if (!inquiry) this.records.release(batch.record);
    // Update the breaker first, since the failed operations may be retried at once. One timeout opens
    // it, because each further one would delay requests as long. An error reply only starts a probe.
    const isDisconnected = !connection.ready && !connection.isReconnecting;
    if (failure instanceof Timeout || isDisconnected) this.breaker.failure = failure;
    else if (!this.breaker.failure && !this.isAbandoned) void this.breaker.probe();
    batch.fail(failure, inquiry);
    this.health.observe(batch.operations);
  }

  /** Resolves to whether a later probe could find out if the batch has run. */
  private inquireLater(batch: Batch): Promise<boolean> {
    if (!batch.record || this.isAbandoned) return Promise.resolve(false);
    this.records.noteStray();
    return new Promise((resolve) => this.breaker.unconfirmed.set(batch, resolve));
  }
}
