import { randomInt } from 'node:crypto';
import { EventEmitter } from 'node:events';
import type { FleetEvents } from '../../../model/fleet.js';
import { causeOf } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';
import { outsideRequests, runAfter } from '../../../util/time.js';
import { isCluster, isReplyError } from '../connection/client.js';
import { Connection } from '../connection/connection.js';
import { Timeout } from '../connection/deadlines.js';
import { CHANGED, FREED, MANY_FREED, Outbox, RESET, type Message } from './outbox.js';

/** What is announced within this time of a message waits, and then leaves together. */
const THROTTLE_MS = 25;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 60_000;
/** A refresh is sent as a reset of the key '?' + the caller's id. No counter's key starts with '?'. */
const REFRESH = '?';
/** Likewise for a caller that is being erased. */
const FORGET = '*';

/** The publish and subscribe channel between instances. A lost message only delays its news. */
export class Channel extends EventEmitter<FleetEvents> {
  /** Whether this instance is subscribed. */
  live = false;
  private subscriber: Connection | undefined;
  private nextMaster = randomInt(2 ** 16);
  /** A proxy hangs up on a command that it does not know, so a PUBLISH could cut off decisions. */
  private serverKnowsChannels = false;
  private retryDelayMs = FIRST_RETRY_MS;
  private retryAt = 0;
  private subscribeFailure: string | undefined;
  private publishFailure: string | undefined;
  private isClosed = false;
  private throttle: NodeJS.Timeout | undefined;
  private readonly outbox = new Outbox();
  private readonly sender = Math.random().toString(36).slice(2);

  constructor(
    private readonly name: string,
    private readonly publisher: Connection,
  ) {
    super();
  }

  /** Why the latest attempt to subscribe or to publish failed. */
  get failure(): string | undefined {
    return this.subscribeFailure ?? this.publishFailure;
  }

  /** Subscribes. To call it regularly repairs a lost subscription, and reveals a frozen one. */
  async keepAlive(): Promise<void> {
    await this.publisher.open();
    if (this.isClosed || !this.publisher.ready) return;
    this.subscriber ??= this.createSubscriber();
    if (this.subscriber && performance.now() >= this.retryAt) await this.subscribe(this.subscriber);
    await this.flush();
  }

  announceFreed(key: string, wasReset = false): void {
    this.emitFreed(key, wasReset);
    this.outbox.addFreed(key, wasReset);
    this.flushSoon();
  }

  announceRefresh(callerId: string): void {
    this.announceFreed(REFRESH + callerId, true);
  }

  announceForgetting(callerId: string): void {
    this.announceFreed(FORGET + callerId, true);
  }

  /** Tells the others that the live settings, or the set of instances, may have changed. */
  announceChange(): void {
    this.outbox.changed = true;
    this.flushSoon();
  }

  /** Announces a change, and sends all that is left whatever the rate limit. */
  announceLeaving(): Promise<void> {
    this.outbox.changed = true;
    return this.flush(true);
  }

  close(): void {
    this.isClosed = true;
    this.subscriber?.close();
  }

  private flushSoon(): void {
    if (this.throttle || this.isClosed) return;
    // The keys that one batch frees leave in one message.
    process.nextTick(() => void this.flush());
    this.throttle = runAfter(THROTTLE_MS, () => {
      this.throttle = undefined;
      if (!this.outbox.isEmpty && this.live && !this.failure) this.flushSoon();
    });
  }

  private async flush(all = false): Promise<void> {
    if (!this.publisher.ready || !this.serverKnowsChannels) return;
    const messages = this.outbox.take(performance.now(), all);
    await Promise.all(messages.map((message) => this.publish(message)));
  }

  private async publish(message: Message): Promise<void> {
    this.publishFailure = await this.publisher
      .run((client) => client.publish(this.name, [this.sender, ...message].join('\n')))
      .then(ignore, (error: unknown) => `PUBLISH: ${causeOf(error)}`);
    // Idle instances rely on this message. Retrying it also shows when publishing works again.
    if (this.publishFailure) this.outbox.changed = true;
  }

  private async subscribe(subscriber: Connection): Promise<void> {
    await subscriber.open();
    const wasReady = subscriber.ready;
    const error = await subscriber.deadlines
      .race(async () => {
        if (!wasReady) throw new Error('not connected');
        await subscriber.client.subscribe(this.name);
      })
      .then(ignore, (thrown: unknown) => thrown);
    if (subscriber !== this.subscriber) return;

    const wasLive = this.live;
    this.live = !error;
    this.subscribeFailure = error ? `SUBSCRIBE: ${subscriber.explain(error).message}` : undefined;
    this.serverKnowsChannels ||= !error || isReplyError(error);
    if (!error) {
      this.retryDelayMs = FIRST_RETRY_MS;
      // Whatever was published until now has been missed.
      if (!wasLive) for (const kind of [CHANGED, MANY_FREED]) this.receive([kind]);
    } else if (wasReady && !(error instanceof Timeout)) {
      this.retryAt = performance.now() + this.retryDelayMs;
      this.retryDelayMs = Math.min(2 * this.retryDelayMs, MAX_RETRY_MS);
    } else if (isCluster(this.publisher.client)) {
      // The node is dead or frozen, so the next attempt goes to another.
      subscriber.close();
      this.subscriber = undefined;
    }
  }

  /** A Cluster client's own subscriber would stay on a frozen node, and hold up the process's exit. */
  private createSubscriber(): Connection | undefined {
    const { masters, deadlines } = this.publisher;
    if (masters.length === 0) return undefined;
    const subscriber = new Connection(masters[this.nextMaster++ % masters.length], deadlines);
    subscriber.on('lost', () => {
      if (subscriber !== this.subscriber) return;
      this.live = false;
      this.subscribeFailure ??= 'SUBSCRIBE: the connection was lost';
    });
    subscriber.on('ready', () => {
      if (this.subscribeFailure) void this.keepAlive();
    });
    subscriber.client.on('message', (_channel: string, text: string) => {
      const [sender, ...message] = text.split('\n');
      if (sender !== this.sender) outsideRequests(() => this.receive(message));
    });
    return subscriber;
  }

  private receive([kind, ...keys]: Message): void {
    if (kind === CHANGED) this.emit('changed');
    if (kind === MANY_FREED) this.emit('manyFreed');
    if (kind !== FREED) return;
    let wasReset = false;
    for (const key of keys) {
      if (key === RESET) wasReset = true;
      else this.emitFreed(key, wasReset);
    }
  }

  private emitFreed(key: string, wasReset: boolean): void {
    if (key.startsWith(REFRESH)) this.emit('refreshed', key.slice(REFRESH.length));
    else if (key.startsWith(FORGET)) this.emit('forgotten', key.slice(FORGET.length));
    else this.emit('freed', key, wasReset);
  }
}
