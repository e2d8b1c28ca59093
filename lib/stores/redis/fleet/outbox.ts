/** This bounds what Redis has to buffer, from each instance, for a subscriber that has frozen. */
const BYTES_PER_SECOND = 4096;
/** Redis's framing, the channel's name and the sender's, roughly. */
const ENVELOPE_BYTES = 80;
const MAX_REFUNDED = 200;
const MAX_RESET = 10_000;

export const FREED = 'freed';
export const MANY_FREED = 'many freed';
export const CHANGED = 'changed';
/** In a `FREED` message, the keys after this line were reset. */
export const RESET = '!';

/** The lines of a message: its kind, and then any keys. */
export type Message = string[];

/**
 * Merges what an instance has to tell the others, and lets it out at a bounded rate. Resets wait
 * their turn. Refunds that do not fit become one `MANY_FREED` message.
 */
export class Outbox {
  changed = false;
  private readonly reset = new Set<string>();
  private readonly refunded = new Set<string>();
  private overflowed = false;
  private bytesLeft = 0;
  private secondEndsAt = 0;

  get isEmpty(): boolean {
    return !this.changed && !this.overflowed && this.reset.size + this.refunded.size === 0;
  }

  addFreed(key: string, wasReset: boolean): void {
    if (wasReset && this.reset.size < MAX_RESET) this.reset.add(key);
    else if (this.refunded.size < MAX_REFUNDED) this.refunded.add(key);
    else if (!this.refunded.has(key)) this.overflowed = true;
  }

  /** Takes out the messages that may leave now, or all of them. */
  take(now: number, all: boolean): Message[] {
    const messages: Message[] = [];
    if (all || now >= this.secondEndsAt) {
      this.secondEndsAt = now + 1000;
      this.bytesLeft = all ? Infinity : BYTES_PER_SECOND;
      if (this.overflowed) messages.push([MANY_FREED]);
      this.overflowed = false;
    }
    if (this.changed) messages.push([CHANGED]);
    this.changed = false;

    const reset = [...this.takeKeys(this.reset)];
    const keys = [...this.takeKeys(this.refunded)];
    if (reset.length > 0) keys.push(RESET, ...reset);
    this.overflowed ||= this.refunded.size > 0;
    this.refunded.clear();
    if (keys.length > 0) messages.push([FREED, ...keys]);
    this.bytesLeft -= ENVELOPE_BYTES * messages.length;
    return messages;
  }

  private *takeKeys(keys: Set<string>): Iterable<string> {
    for (const key of keys) {
      if (this.bytesLeft <= 0) return;
      this.bytesLeft -= key.length + 1;
      keys.delete(key);
      yield key;
    }
  }
}
