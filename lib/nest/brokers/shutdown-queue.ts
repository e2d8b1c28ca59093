/** Identifies a message by a listener's arguments: by the context, if the transport has one. */
export function messageIn([data, context]: readonly unknown[]): unknown {
  return context ?? data;
}

/** Runs, one at a time, the events that a shutdown would otherwise lose. */
export class ShutdownQueue {
  /** The function that starts each message, in order. The first message is running. */
  private readonly starts = new Map<unknown, () => void>();
  private startsAll = false;

  get size(): number {
    return this.starts.size;
  }

  turnOf(message: unknown): Promise<void> {
    // The handlers of one message share its turn.
    if (this.starts.has(message)) return Promise.resolve();
    return new Promise((start) => {
      this.starts.set(message, start);
      if (this.startsAll || this.starts.size === 1) start();
    });
  }

  finished(message: unknown): void {
    if (this.starts.delete(message)) this.starts.values().next().value?.();
  }

  startAll(): void {
    this.startsAll = true;
    for (const start of this.starts.values()) start();
  }
}
