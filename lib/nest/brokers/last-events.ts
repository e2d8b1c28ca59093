/** What stands for one message among a listener's arguments: its context, if its transport has one. */
export function messageIn([data, context]: readonly unknown[]): unknown {
  return context ?? data;
}

/** Runs, one at a time, the events that a shutdown would otherwise lose. */
export class LastEvents {
  /** In order. The first is running. */
  private readonly starts = new Map<unknown, () => void>();
  private hurried = false;

  get size(): number {
    return this.starts.size;
  }

  turnOf(message: unknown): Promise<void> {
    // The handlers of one message share its turn.
    if (this.starts.has(message)) return Promise.resolve();
    return new Promise((start) => {
      this.starts.set(message, start);
      if (this.hurried || this.starts.size === 1) start();
    });
  }

  finished(message: unknown): void {
    if (this.starts.delete(message)) this.starts.values().next().value?.();
  }

  startAll(): void {
    this.hurried = true;
    for (const start of this.starts.values()) start();
  }
}
