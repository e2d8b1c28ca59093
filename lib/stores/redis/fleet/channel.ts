import type { FreedListener } from '../../../model/fleet.js';
import { causeOf } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';
import { outsideRequests } from '../../../util/outside-requests.js';
import { isCluster, isReplyError } from '../connection/client.js';
import { command } from '../connection/command.js';
import type { Connection } from '../connection/connection.js';
import { Timeout, type Deadlines } from '../connection/deadlines.js';
import { CHANGED, FREED, MANY_FREED, Outbox, RESET, type Message } from './outbox.js';

/** What is announced within this time of a message waits, and leaves together. */
const GAP_MS = 25;
/** On Cluster, this many failed subscriptions in a row move the subscriber to another node. */
const MISSES_TO_MOVE = 2;
const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 60_000;

/** The publish and subscribe channel between instances. A lost message only delays its news. */
export class Channel {
  private subscriber: Connection | undefined;
  private subscribed = false;
  /** A proxy hangs up on a command that it does not know, and PUBLISH would take decisions with it. */
  private serverKnowsChannels = false;
  private misses = 0;
  private refusals = 0;
  private retryAt = 0;
  private subscribeFailure: string | undefined;
  private publishFailure: string | undefined;
  private closed = false;
  private readonly outbox = new Outbox();
  private gap: NodeJS.Timeout | undefined;
  private readonly freedListeners: FreedListener[] = [];
  private readonly manyFreedListeners: (() => void)[] = [];
  private changeListener: (() => void) | undefined;
  private readonly sender = Math.random().toString(36).slice(2);

  constructor(
    private readonly name: string,
    private readonly publisher: Connection,
    private readonly deadlines: Deadlines,
  ) {}

  get live(): boolean {
    return this.subscribed;
  }

  /** Why the latest attempt to subscribe or to publish failed. */
  get failure(): string | undefined {
    return this.subscribeFailure ?? this.publishFailure;
  }

  /** Subscribes if need be. Called regularly, it also shows up a subscription that has frozen. */
  async keepAlive(): Promise<void> {
    await this.publisher.open();
    if (this.closed || !this.publisher.ready) return;
    if (performance.now() >= this.retryAt) await this.subscribe();
    await this.flush();
  }

  onFreed(listener: FreedListener): void {
    this.freedListeners.push(listener);
  }

  onManyFreed(listener: () => void): void {
    this.manyFreedListeners.push(listener);
  }

  /** Hears that live settings, or the set of instances, may have changed. */
  onChanged(listener: () => void): void {
    this.changeListener = listener;
  }

  /** Tells this instance's listeners alone. */
  notifyFreed(key: string, wasReset = false): void {
    for (const listener of this.freedListeners) listener(key, wasReset);
  }

  announceFreed(key: string, wasReset = false): void {
    this.notifyFreed(key, wasReset);
    this.outbox.addFreed(key, wasReset);
    this.flushSoon();
  }

  announceChange(): void {
    this.outbox.changed = true;
    this.flushSoon();
  }

  /** Sends all that is left to tell, and that the set of instances changes. */
  announceLeaving(): Promise<void> {
    this.outbox.changed = true;
    this.outbox.liftBound();
    return this.flush();
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.gap);
    this.subscriber?.close();
  }

  private async flush(): Promise<void> {
    if (!this.publisher.ready || !this.serverKnowsChannels) return;
    await Promise.all(this.outbox.take(performance.now()).map((message) => this.publish(message)));
  }

  private flushSoon(): void {
    if (this.gap || this.closed) return;
    // The keys that one batch frees leave in one message.
    process.nextTick(() => void this.flush());
    const afterGap = (): void => {
      this.gap = undefined;
      if (!this.outbox.isEmpty && this.live && !this.failure) this.flushSoon();
    };
    this.gap = outsideRequests(() => setTimeout(afterGap, GAP_MS).unref());
  }

  private async publish(message: Message): Promise<void> {
    const link = { connection: this.publisher, deadlines: this.deadlines };
    this.publishFailure = await command(link, (client) =>
      client.publish(this.name, [this.sender, ...message].join('\n')),
    ).then(ignore, (error: unknown) => `PUBLISH: ${causeOf(error)}`);
    // Idle instances count on this message. Its next try also shows whether publishing works again.
    if (this.publishFailure) this.outbox.changed = true;
  }

  private async subscribe(): Promise<void> {
    const subscriber = this.currentSubscriber();
    if (!subscriber) return;
    await subscriber.open();
    const wasReady = subscriber.ready;
    const error = await this.deadlines
      .race(() =>
        wasReady
          ? subscriber.client.subscribe(this.name)
          : Promise.reject(new Error('not connected')),
      )
      .then(ignore, (thrown: unknown) => thrown);
    if (subscriber !== this.subscriber) return;

    const isNew = !error && !this.subscribed;
    this.subscribed = !error;
    this.subscribeFailure = error ? `SUBSCRIBE: ${subscriber.explain(error).message}` : undefined;
    this.serverKnowsChannels ||= !error || isReplyError(error);
    this.misses = error ? this.misses + 1 : 0;
    if (!error) this.refusals = 0;
    else if (wasReady && !(error instanceof Timeout))
      this.retryAt =
        performance.now() + Math.min(MAX_RETRY_MS, FIRST_RETRY_MS * 2 ** this.refusals++);
    // Whatever was published until now has been missed.
    if (isNew) for (const kind of [CHANGED, MANY_FREED]) this.receive([kind]);
  }

  /** Not Cluster's own subscriber, which stays on a frozen node and holds up the process's exit. */
  private currentSubscriber(): Connection | undefined {
    const moves = this.misses >= MISSES_TO_MOVE && isCluster(this.publisher.client);
    if (this.subscriber && !moves) return this.subscriber;
    this.subscriber?.close();
    this.misses = 0;
    const subscriber = (this.subscriber = this.publisher.another(this.subscriber));
    subscriber?.onClosed(() => {
      if (subscriber !== this.subscriber) return;
      this.subscribed = false;
      this.subscribeFailure ??= 'SUBSCRIBE: the connection was lost';
    });
    subscriber?.onReady(() => this.subscribeFailure && void this.keepAlive());
    subscriber?.client.on('message', (_channel: string, text: string) => {
      const [sender, ...message] = text.split('\n');
      if (sender !== this.sender) outsideRequests(() => this.receive(message));
    });
    return subscriber;
  }

  private receive([kind, ...keys]: Message): void {
    if (kind === CHANGED) this.changeListener?.();
    if (kind === MANY_FREED) for (const listener of this.manyFreedListeners) listener();
    if (kind !== FREED) return;
    let wasReset = false;
    for (const key of keys) {
      if (key === RESET) wasReset = true;
      else this.notifyFreed(key, wasReset);
    }
  }
}
