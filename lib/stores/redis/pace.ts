import { MAX_BATCH_CHECKS, type Batch } from './batch.js';

/** Below this, a second call costs more than working side by side gains. */
const MIN_CHECKS_TO_SPLIT = 6;

/**
 * Says when a batch leaves. Workers that ask again as soon as they are answered would all share one
 * batch, and Node and Redis would take turns waiting. So half of them go ahead.
 */
export class Pace {
  /** A batch of this size does not wait for the end of the turn. */
  fullSize = MAX_BATCH_CHECKS;
  private underWay = 0;

  sent({ size, ended }: Batch): void {
    this.relax();
    this.underWay += size;
    void ended.then(() => void (this.underWay -= size));
  }

  /** For the checks that follow from a reply. Says whether there is anything to relax afterwards. */
  quicken(): boolean {
    if (this.underWay < MIN_CHECKS_TO_SPLIT) return false;
    this.fullSize = Math.min(MAX_BATCH_CHECKS, Math.ceil(this.underWay / 2));
    return this.fullSize < MAX_BATCH_CHECKS;
  }

  readonly relax = (): void => {
    this.fullSize = MAX_BATCH_CHECKS;
  };
}
