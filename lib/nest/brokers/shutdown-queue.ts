import { memoize } from '../../util/caches.js';
import type { EventRun } from './event-run.js';

/** Runs, one at a time, the events that a shutdown would otherwise lose. */
export class ShutdownQueue {
  size = 0;
  startAll!: () => void;
  private readonly allStart = new Promise<void>((resolve) => (this.startAll = resolve));
  private lastEnd = Promise.resolve();

  /** The handlers of one event share its turn. */
  readonly turnOf = memoize((run: EventRun): Promise<void> => {
    const turn = Promise.race([this.lastEnd, this.allStart]);
    this.size++;
    this.lastEnd = run.ended.finally(() => this.size--);
    return turn;
  });
}
