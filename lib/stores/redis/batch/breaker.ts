import { Batch } from './batch.js';
import type { StoreHealth } from './store-health.js';

/**
 * The circuit breaker of one queue. It closes again only when a probe has passed and Redis has said,
 * of every batch whose reply was lost, whether it ran.
 */
export class Breaker {
  /** Set while the breaker is open. */
  failure: Error | undefined = undefined;
  /** The batches that were sent and not answered. Each callback hears whether Redis told its outcome. */
  readonly unconfirmed = new Map<Batch, (isKnown: boolean) => void>();
  private probing: Promise<void> | undefined;

  constructor(
    private readonly send: (batch: Batch) => void,
    private readonly health: StoreHealth,
  ) {}

  /** Tests Redis, and opens or closes the breaker. It never rejects. */
  probe(): Promise<void> {
    return (this.probing ??= this.test());
  }

  private async test(): Promise<void> {
    // For an empty batch without a record, the script tries every kind of write.
    let failure = await this.run(new Batch());
    while (!failure && this.unconfirmed.size > 0) {
      const inquiries = [...this.unconfirmed.keys()].map((lost) => this.inquireAbout(lost));
      failure = (await Promise.all(inquiries)).find(Boolean);
    }
    const hasRecovered = this.failure !== undefined && !failure;
    this.probing = undefined;
    this.failure = failure;
    this.health.probed(!failure);
    if (hasRecovered) this.health.announceRecovery();
  }

  private async inquireAbout(lost: Batch): Promise<Error | undefined> {
    const failure = await this.run(new Batch(lost));
    if (failure) return failure;
    this.unconfirmed.get(lost)?.(true);
    this.unconfirmed.delete(lost);
  }

  /** Resolves to the batch's failure, if it has one. */
  private run(batch: Batch): Promise<Error | undefined> {
    return new Promise((resolve) => {
      batch.onEnd = resolve;
      this.send(batch);
    });
  }
}
