/** One message from a broker, before its handler has seen it. */
export interface Delivery {
  /** Whether the sender expects no reply, even if the handler has `@MessagePattern()`. */
  readonly isEvent: boolean;
  /** Where the broker keeps the message, for the log. */
  readonly position?: string;
  /** Keeps a waiting message alive, or calls `interrupt` if it cannot. Returns a function to stop. */
  keep?(interrupt: (cause?: unknown) => void): () => void;
  /**
   * Asks the broker to deliver the message again, and resolves to false if it cannot. Rejects if the
   * broker needs the handler to fail. With `closing`, this process also stops consuming.
   */
  giveBack?(closing: boolean, cause: unknown): Promise<boolean>;
  acknowledge?(): void;
  reject?(): void;
}
