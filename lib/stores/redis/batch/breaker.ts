import { ignore } from '../../../util/maybe-promise.js';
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

  open(failure: Error): void {
    this.failure = failure;
    this.health.update();
  }

  /** Tests Redis, and opens or closes the breaker. It never rejects. */
  probe(): Promise<void> {
    this.probing ??= this.test()
      .then(ignore, (error: Error) => error)
      .then((failure) => {
        const hasRecovered = this.failure !== undefined && !failure;
        this.probing = undefined;
        this.failure = failure;
        this.health.probed(!failure);
        if (hasRecovered) this.health.announceRecovery();
      });
    return this.probing;
  }

  private async test(): Promise<void> {
    // For an empty batch without a record, the script tries every kind of write.
    await this.run(new Batch());
    while (this.unconfirmed.size > 0) {
      const inquiries = [...this.unconfirmed.keys()].map((lost) => this.inquireAbout(lost));
      // Fail only when all have ended. A second inquiry about one batch would free its record twice.
      await Promise.allSettled(inquiries);
      await Promise.all(inquiries);
    }
  }

  private async inquireAbout(lost: Batch): Promise<void> {
    await this.run(new Batch(lost));
    this.unconfirmed.get(lost)?.(true);
    this.unconfirmed.delete(lost);
  }

  private run(batch: Batch): Promise<void> {
    return new Promise((resolve, reject) => {
      batch.onEnd = (): void => (batch.failure ? reject(batch.failure) : resolve());
      this.send(batch);
    });
  }
}
