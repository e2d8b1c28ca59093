import { performance } from 'node:perf_hooks';
import calculateSlot from 'cluster-key-slot';
import type { Command } from 'ioredis';
import type { BatchStats } from '../../../telemetry/batch-stats.js';
import type { Clock } from '../../../util/clock.js';
import { causeOf, RateLimitStoreError } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';
import { asBytes, BatchCommand } from './batch-command.js';
import { Batch, MAX_LOAD } from './batch.js';
import { Breaker } from './breaker.js';
import { Action, SlotMoving, type Call } from './call.js';
import { command } from '../connection/command.js';
import { isLost, type Connection } from '../connection/connection.js';
import type { Deadline, Deadlines } from '../connection/deadlines.js';
import { packBatch } from './packing.js';
import { Records } from './records.js';
import { RedisClock } from './redis-clock.js';
import { Reply } from './reply.js';
import { isMissingScript, type Script } from '../connection/script.js';
import type { StoreHealth } from './store-health.js';

/** How long calls go one by one after Cluster has said that the queue's hash slot is moving. */
const MIGRATION_MS = 500;
const CONNECTION_POLL_MS = 5;
/** No policy's name can produce this key. */
const PROBE_KEY = 'probe';

export interface QueueContext {
  readonly connection: Connection;
  readonly script: Script;
  readonly deadlines: Deadlines;
  readonly testClock: Clock | undefined;
  readonly health: StoreHealth;
  readonly batches: BatchStats;
  /** Hands a call to the queue that it belongs to by now. */
  submit(call: Call): void;
  breakerChanged(): void;
  recovered(): void;
}

/** Gathers the calls for one hash slot, and sends them as a batch. */
export class BatchQueue {
  readonly clock = new RedisClock();
  readonly breaker: Breaker;
  private readonly records = new Records();
  private readonly prefixBytes: string;
  private readonly hashSlot: number;
  /** The batches that were sent and not answered, and how to tell whether their fate is known. */
  private readonly unconfirmed = new Map<Batch, (known: boolean) => void>();
  private batch: Batch | undefined;
  private migratingUntil = 0;
  /** Until then, a batch that was given up on could still arrive in time to run. */
  private strayUntil = 0;
  private firstProbe: Promise<void> | undefined;
  private probed = false;
  private retired = false;

  constructor(
    private readonly keyPrefix: string,
    private readonly context: QueueContext,
  ) {
    this.breaker = new Breaker(
      () => this.probe(),
      () => {
        context.breakerChanged();
        if (!this.breaker.failure) context.recovered();
      },
    );
    this.prefixBytes = asBytes(keyPrefix);
    this.hashSlot = calculateSlot(keyPrefix + PROBE_KEY);
  }

  /** Whether it is down, or has yet to learn what became of a batch. */
  get isInDoubt(): boolean {
    return this.breaker.failure !== undefined || this.unconfirmed.size > 0;
  }

  /** Connects, and resolves when it is known whether Redis works. */
  start(): Promise<void> {
    return (this.firstProbe ??= this.context.connection
      .open()
      .then(() => this.breaker.probe())
      .then(() => void (this.probed = true)));
  }

  /** The call leaves with the next `flush`, or sooner. */
  submit(call: Call): void {
    if (this.breaker.failure) return this.turnAway(call, this.breaker.failure);
    if (this.migratingUntil > 0) {
      if (performance.now() < this.migratingUntil) return this.sendAlone(call);
      this.migratingUntil = 0;
    }
    while (!(this.batch ??= new Batch()).add(call)) this.flush();
    if (this.batch.load >= MAX_LOAD) this.flush();
  }

  flush(): void {
    const { batch } = this;
    this.batch = undefined;
    if (!batch) return;
    batch.ticket = this.records.take();
    this.send(batch);
  }

  /** The key layout has changed. Waiting calls go to the new queues, and nobody can ask about lost ones. */
  retire(): void {
    this.retired = true;
    this.breaker.close();
    this.flush();
    for (const tell of this.unconfirmed.values()) tell(false);
    this.unconfirmed.clear();
  }

  /** For a closing instance. A record stays for as long as it may have to stop a stray batch. */
  async removeRecords(): Promise<void> {
    if (this.breaker.failure || this.records.keys.length === 0) return;
    const keptMs = Math.max(0, Math.ceil(this.strayUntil - performance.now()));
    await command(this.context, (client) =>
      Promise.all(this.records.keys.map((key) => client.pexpire(this.keyPrefix + key, keptMs))),
    ).catch(ignore);
  }

  private turnAway(call: Call, failure: Error): void {
    call.failure = failure;
    queueMicrotask(() => call.end());
  }

  /** While a hash slot moves, only a script with a single key is sure to run, so it has no record. */
  private sendAlone(call: Call): void {
    if (call.checks.length > 1) return this.turnAway(call, new SlotMoving());
    const batch = new Batch();
    batch.add(call);
    this.send(batch);
  }

  private sendAndWait(batch: Batch): Promise<void> {
    return new Promise((resolve) => {
      batch.onEnd = resolve;
      this.send(batch);
    });
  }

  /** An empty batch without a record finds out whether Redis takes every kind of write. */
  private async probe(): Promise<void> {
    // Asking a frozen Cluster for its map would keep a closing process alive.
    if (this.breaker.failure && !this.context.deadlines.isEnding)
      this.context.connection.refreshTopology();
    const batch = new Batch();
    await this.sendAndWait(batch);
    this.context.health.probed(!batch.failure);
    if (batch.failure) throw batch.failure;
    while (this.unconfirmed.size > 0)
      await Promise.all([...this.unconfirmed.keys()].map((lost) => this.inquireAbout(lost)));
  }

  private async inquireAbout(lost: Batch): Promise<void> {
    const inquiry = new Batch(lost);
    await this.sendAndWait(inquiry);
    if (inquiry.failure) throw inquiry.failure;
    this.unconfirmed.get(lost)?.(true);
    if (this.unconfirmed.delete(lost)) this.records.giveBack(lost.ticket);
  }

  private send(batch: Batch): void {
    const now = performance.now();
    const deadline = this.context.deadlines.start((error) => this.fail(batch, error), now);
    if (this.probed || batch.size === 0) this.transmit(batch, deadline, false, now);
    else void this.start().then(() => this.transmit(batch, deadline));
  }

  private transmit(
    batch: Batch,
    deadline: Deadline,
    withSource = false,
    sentAt = performance.now(),
  ): void {
    const { connection, deadlines, script, testClock } = this.context;
    const msLeft = deadline.over ? 0 : deadline.dueAt - deadlines.now(sentAt);
    if (msLeft <= 0) return;
    if (this.retired) return this.leaveToNewQueues(batch, deadline);
    if (!connection.ready) return this.withoutConnection(batch, deadline);

    const now = this.clock.at(sentAt);
    const { counters, ticket, size } = batch;
    const last = ticket?.key ?? (size === 0 ? PROBE_KEY : undefined);
    const start = withSource ? script.encodedSource : script.encodedDigest;
    const argument = packBatch(batch, now, Math.floor(now + msLeft) - 1, testClock?.());
    const sent = new BatchCommand(
      start,
      this.prefixBytes,
      counters,
      last,
      argument,
      this.hashSlot,
      this.receive.bind(this, batch, deadline),
      this.onError.bind(this, batch, deadline),
    );
    batch.sentAt = sentAt;
    connection.client.sendCommand(sent as unknown as Command);
  }

  /** One that may have run under the old layout must not run again under the new. */
  private leaveToNewQueues(batch: Batch, deadline: Deadline): void {
    this.context.deadlines.finish(deadline);
    if (batch.isResent) return this.fail(batch, new RateLimitStoreError('the connection was lost'));
    this.takeApart(batch);
  }

  /**
   * A server or a proxy hangs up on a process that is frozen, which is no outage. A closing instance
   * waits too, since it has no later chance to write back.
   */
  private withoutConnection(batch: Batch, deadline: Deadline): void {
    const { connection, deadlines } = this.context;
    const waits = this.breaker.failure ? deadlines.isEnding : connection.isRedialling;
    if (waits) setTimeout(() => this.transmit(batch, deadline), CONNECTION_POLL_MS);
    else this.onError(batch, deadline, new RateLimitStoreError('not connected'));
  }

  private receive(batch: Batch, deadline: Deadline, packed: unknown): void {
    const receivedAt = performance.now();
    try {
      const reply = new Reply(packed, batch.ticket?.number ?? 0);
      // A recorded reply has the time of its first run.
      if (reply.late || !(batch.inquiresAbout || batch.isResent))
        this.clock.observe(reply.redisTime, batch.sentAt, receivedAt);
      // Nothing was charged. If time is left, the clocks had drifted or this process had stalled.
      if (reply.late) return this.transmit(batch, deadline);
      if (deadline.over) return;
      batch.read(reply);
    } catch (error) {
      return this.onError(batch, deadline, error);
    }
    this.context.deadlines.finish(deadline);
    this.breaker.failures = 0;
    if (batch.size === 0) return batch.end();
    this.records.giveBack(batch.ticket);
    if (this.context.deadlines.isEnding) this.context.deadlines.postponeEnd();
    this.context.batches.add(batch.size, receivedAt - batch.sentAt);
    batch.end();
    if (batch.failure || this.context.health.isWatching) this.report(batch, true);
  }

  private onError(batch: Batch, deadline: Deadline, error: unknown): void {
    if (isMissingScript(error)) return this.transmit(batch, deadline, true);
    if (isLost(error) && !batch.isResent && (batch.ticket || batch.size === 0)) {
      batch.isResent = true;
      this.noteStray();
      return this.transmit(batch, deadline);
    }
    if (!this.context.deadlines.finish(deadline)) return;
    if (
      !batch.isResent &&
      batch.counters.length + (batch.ticket ? 1 : 0) > 1 &&
      /TRYAGAIN|Too many Cluster redirections|non local key/.test(causeOf(error))
    ) {
      this.migratingUntil = performance.now() + MIGRATION_MS;
      this.takeApart(batch);
    } else {
      this.fail(batch, error);
    }
  }

  private noteStray(): void {
    this.strayUntil = performance.now() + this.context.connection.timeoutMs;
  }

  private takeApart(batch: Batch): void {
    this.records.giveBack(batch.ticket);
    for (const call of batch.allCalls) {
      call.repeats = undefined;
      this.context.submit(call);
    }
    batch.onEnd?.();
  }

  private report(batch: Batch, wasAnswered: boolean): void {
    const { health } = this.context;
    for (const { action, checks, failure } of batch.calls) {
      if (action !== Action.consume) continue;
      for (const { rule } of checks) {
        if (failure) health.failed(rule.policy, failure.message, wasAnswered);
        else health.decided(rule.policy);
      }
    }
  }

  /** The breaker hears first, so that whatever the calls do next finds the queue as it is. */
  private fail(batch: Batch, error: unknown): void {
    const explained = this.context.connection.explain(error);
    const inquiry = batch.size === 0 ? undefined : this.inquiryFor(batch);
    this.breaker.failed(explained);
    batch.fail(explained, inquiry);
    this.report(batch, false);
  }

  /** The next probe that gets through asks what became of it. */
  private inquiryFor(batch: Batch): Promise<boolean> | undefined {
    if (batch.sentAt < 0) return void this.records.giveBack(batch.ticket);
    if (!batch.ticket || this.retired) return Promise.resolve(false);
    this.noteStray();
    return new Promise((resolve) => this.unconfirmed.set(batch, resolve));
  }
}
