/** What a broker needs to hear of one message that its handler has yet to see. */
export interface Delivery {
  /** Whether the message shows that nobody waits for a reply, whatever its handler is. */
  readonly isEvent: boolean;
  /** Where the broker keeps it, for the log. */
  readonly position?: string;
  /**
   * Keeps it while it waits, until the function that it gives is called.
   * @param interrupt Called when it has to be given back.
   */
  keep?(interrupt: (cause?: unknown) => void): () => void;
  /**
   * Has the broker deliver it again. Gives false if that cannot be done, and rejects if it takes a
   * failure of the handler.
   * @param closing Whether this process should get no more.
   */
  giveBack?(closing: boolean, cause: unknown): Promise<boolean>;
  acknowledge?(): void;
  reject?(): void;
}
