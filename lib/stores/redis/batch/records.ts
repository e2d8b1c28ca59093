import { randomBytes } from 'node:crypto';

/** A batch beyond this many that are unanswered at once goes without a record. */
const MAX_RECORDS = 1024;

/** A batch's number, and the key in which Redis keeps its reply. See lua/read.lua. */
export interface Ticket {
  readonly number: number;
  /** After the queue's prefix. */
  readonly key: string;
}

/**
 * Hands out the keys in which Redis records what it made of a queue's batches. A key is used again as
 * soon as its batch's fate is known, so there are only as many as batches in flight.
 */
export class Records {
  readonly keys: string[] = [];
  private readonly owner = randomBytes(8).toString('hex');
  private readonly free: string[] = [];
  private batches = 0;

  take(): Ticket | undefined {
    const { keys, free } = this;
    if (free.length === 0 && keys.length < MAX_RECORDS)
      free.push((keys[keys.length] = `batch.${this.owner}.${keys.length}`));
    const key = free.pop();
    return key === undefined ? undefined : { number: ++this.batches, key };
  }

  giveBack(ticket: Ticket | undefined): void {
    if (ticket) this.free.push(ticket.key);
  }
}
