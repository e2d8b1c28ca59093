import { ignore } from '../../core/maybe-promise.js';
import { isCluster, type Connection } from './connection.js';
import type { Deadlines } from './deadlines.js';

const FREED = 'freed';
const CHANGED = 'changed';

/** The publish and subscribe channel between instances. Nothing depends on a message arriving. */
export class Channel {
  private subscribed = false;
  private freedKeys = new Set<string>();
  private publishing: Promise<void> | undefined;
  private readonly freedListeners: ((key: string) => void)[] = [];
  private changeListener: (() => void) | undefined;
  private readonly sender = Math.random().toString(36).slice(2);

  constructor(
    private readonly name: string,
    private readonly publisher: Connection,
    private readonly subscriber: Connection,
    private readonly deadlines: Deadlines,
  ) {
    subscriber.client.on('close', () => (this.subscribed = false));
    subscriber.client.on('message', (_channel: string, message: string) => this.receive(message));
  }

  get live(): boolean {
    return this.subscribed;
  }

  /** Subscribes if need be. Called regularly, it also shows up a subscription that has frozen. */
  async keepAlive(): Promise<void> {
    await this.subscriber.open();
    const { client } = this.subscriber;
    // Cluster picks another node for its subscription by itself.
    if (!this.subscriber.ready || (this.subscribed && isCluster(client))) return;
    this.subscribed = await this.deadlines
      .race(() => client.subscribe(this.name))
      .then(
        () => true,
        () => false,
      );
  }

  onFreed(listener: (key: string) => void): void {
    this.freedListeners.push(listener);
  }

  /** Hears that live settings, or the set of instances, have changed. */
  onChanged(listener: () => void): void {
    this.changeListener = listener;
  }

  /** Tells this instance's listeners alone. */
  notifyFreed(key: string): void {
    for (const listener of this.freedListeners) listener(key);
  }

  /** The keys that one batch frees leave in one message. */
  announceFreed(key: string): Promise<void> {
    this.notifyFreed(key);
    this.freedKeys.add(key);
    return (this.publishing ??= Promise.resolve().then(() => {
      const keys = this.freedKeys;
      this.freedKeys = new Set();
      this.publishing = undefined;
      return this.publish([FREED, ...keys]);
    }));
  }

  announceChange(): Promise<void> {
    return this.publish([CHANGED]);
  }

  close(): void {
    this.subscriber.close();
  }

  private async publish(lines: string[]): Promise<void> {
    if (!this.publisher.ready) return;
    const message = [this.sender, ...lines].join('\n');
    await this.deadlines
      .race(() => this.publisher.client.publish(this.name, message))
      .catch(ignore);
  }

  private receive(message: string): void {
    const [sender, kind, ...keys] = message.split('\n');
    if (sender === this.sender) return;
    if (kind === CHANGED) this.changeListener?.();
    else if (kind === FREED) for (const key of keys) this.notifyFreed(key);
  }
}
