import { ignore } from '../../util/maybe-promise.js';
import type { Delivery } from './delivery.js';

/** RabbitMQ closes a channel that leaves a message unacknowledged, by default for 30 minutes. */
const MAX_UNACKNOWLEDGED_MS = 600_000;

interface Message {
  readonly content: Buffer;
  readonly fields: { readonly consumerTag: string };
  readonly properties: { readonly replyTo?: string };
}

type Settle = (message: Message, ...flags: boolean[]) => void;

/** A confirm channel of amqplib. */
interface Channel extends Record<'ack' | 'nack' | 'reject', Settle> {
  once(event: 'close', listener: () => void): unknown;
  cancel(consumerTag: string): Promise<unknown>;
  sendToQueue(
    queue: string,
    content: Buffer,
    options: object,
    done: (error: unknown) => void,
  ): void;
}

interface RmqContext {
  getMessage(): Message;
  getChannelRef(): Channel;
}

export interface QueueSettings {
  readonly queue: string;
  readonly noAck: boolean;
}

const consumers = new WeakMap<object, Consumer>();
/** What is to be said of a message once all of its handlers have finished, if none has said more. */
const shared = new WeakMap<object, { lastWord?: () => void }>();

/** One channel's messages. To settle one twice would close the channel. */
class Consumer {
  private readonly settledBy = new WeakMap<Message, 'app' | 'limiter'>();
  private readonly onClose = new Set<() => void>();
  private closed = false;
  private cancelled: Promise<unknown> | undefined;

  constructor(
    private readonly channel: Channel,
    private readonly settings: QueueSettings,
  ) {
    channel.once('close', () => {
      this.closed = true;
      for (const listener of this.onClose) listener();
    });
    for (const method of ['ack', 'nack', 'reject'] as const) {
      const settle = channel[method].bind(channel);
      channel[method] = (message, ...flags): void => {
        if (this.settledBy.get(message) === 'limiter') return;
        settle(message, ...flags);
        this.settledBy.set(message, 'app');
      };
    }
  }

  deliveryOf(message: Message): Delivery {
    const { channel } = this;
    return {
      isEvent: !message.properties.replyTo,
      keep: (interrupt) => this.keep(message, interrupt),
      giveBack: (closing) => this.giveBack(message, closing),
      acknowledge: () => this.settleLast(message, () => channel.ack(message)),
      reject: () => this.settleLast(message, () => channel.nack(message, false, false)),
    };
  }

  /** Whether the broker still has the message. */
  private isOpen(message: Message): boolean {
    return !this.settings.noAck && !this.settledBy.has(message);
  }

  private keep(message: Message, interrupt: () => void): () => void {
    if (!this.isOpen(message)) return ignore;
    const leave = (): void => void (this.isOpen(message) && interrupt());
    const timer = setTimeout(leave, this.closed ? 0 : MAX_UNACKNOWLEDGED_MS);
    this.onClose.add(leave);
    return () => {
      clearTimeout(timer);
      this.onClose.delete(leave);
    };
  }

  private async giveBack(message: Message, closing: boolean): Promise<boolean> {
    if (this.settledBy.get(message) === 'limiter') return true;
    if (!this.isOpen(message)) return this.publishAgain(message, closing);
    // A channel that closes gives back all of its open messages, in their order.
    this.settle(message, closing ? ignore : () => this.channel.nack(message, false, true));
    return true;
  }

  private async publishAgain(message: Message, closing: boolean): Promise<boolean> {
    const { content, fields, properties } = message;
    const { queue } = this.settings;
    if (!queue) return false;
    this.settledBy.set(message, 'limiter');
    try {
      if (closing) await (this.cancelled ??= this.channel.cancel(fields.consumerTag));
      // The broker accepts no user id but our own.
      const options = { ...properties, userId: undefined };
      await new Promise<void>((resolve, reject) =>
        this.channel.sendToQueue(queue, content, options, (error) =>
          error ? reject(error) : resolve(),
        ),
      );
      return true;
    } catch {
      this.settledBy.set(message, 'app');
      return false;
    }
  }

  private settleLast(message: Message, send: () => void): void {
    const handlers = shared.get(message);
    if (handlers) handlers.lastWord = () => this.settle(message, send);
    else this.settle(message, send);
  }

  private settle(message: Message, send: () => void): void {
    if (!this.isOpen(message)) return;
    if (!this.closed) send();
    this.settledBy.set(message, 'limiter');
  }
}

/** To be called before any handler sees a message of the channel. */
export function followChannel(channel: object, settings: QueueSettings): void {
  if (!consumers.has(channel)) consumers.set(channel, new Consumer(channel as Channel, settings));
}

/** For a message with several handlers. Gives the function to call when all have finished. */
export function shareMessage(message: object): () => void {
  // The first handler finishes last, since it waits for the others.
  if (shared.has(message)) return ignore;
  shared.set(message, {});
  return () => {
    const lastWord = shared.get(message)?.lastWord;
    shared.delete(message);
    lastWord?.();
  };
}

export function rabbitDelivery(context: RmqContext): Delivery | undefined {
  return consumers.get(context.getChannelRef?.())?.deliveryOf(context.getMessage());
}
