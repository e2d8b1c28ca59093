import { randomBytes } from 'node:crypto';
import { ignore } from '../../../util/maybe-promise.js';
import type { Connection } from '../connection/connection.js';

/** With more batches than this in flight, the next one goes without a record. */
const MAX_RECORDS = 1024;

/** A batch's number, and the key in which Redis keeps its reply. It makes the batch idempotent. */
export interface BatchRecord {
  readonly number: number;
  /** Without the queue's prefix. */
  readonly key: string;
}

/** The record keys of one queue. A key is reused as soon as the outcome of its batch is known. */
export class Records {
  private readonly keys: string[] = [];
  private readonly free: string[] = [];
  private readonly owner = randomBytes(8).toString('hex');
  private batches = 0;
  private strayUntil = 0;

  constructor(
    private readonly connection: Connection,
    private readonly keyPrefix: string,
  ) {}

  take(): BatchRecord | undefined {
    let key = this.free.pop();
    if (key === undefined) {
      if (this.keys.length === MAX_RECORDS) return undefined;
      key = `batch.${this.owner}.${this.keys.length}`;
      this.keys.push(key);
    }
    return { number: ++this.batches, key };
  }

  release(record: BatchRecord | undefined): void {
    if (record) this.free.push(record.key);
  }

  /** Makes `removeAll` keep the keys for one more timeout, so that a delayed batch cannot run twice. */
  noteStray(): void {
    this.strayUntil = performance.now() + this.connection.deadlines.timeoutMs;
  }

  async removeAll(): Promise<void> {
    if (this.keys.length === 0) return;
    const ttl = Math.max(0, Math.ceil(this.strayUntil - performance.now()));
    await this.connection
      .run((client) =>
        Promise.all(this.keys.map((key) => client.pexpire(this.keyPrefix + key, ttl))),
      )
      .catch(ignore);
  }
}
