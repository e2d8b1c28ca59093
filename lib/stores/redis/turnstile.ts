const RESOLVED = Promise.resolve();

/**
 * Runs each piece of work only when the promises that the one before resolved have run their course.
 * Of replies that arrive together, the first then leads to the next batch while the rest wait, and
 * Redis has work meanwhile.
 */
export class Turnstile {
  /** No longer than the number of batches under way. */
  private readonly waiting: (() => void)[] = [];
  private busy = false;

  pass(work: () => void): void {
    if (this.busy) this.waiting.push(work);
    else this.run(work);
  }

  private run(work: () => void): void {
    this.busy = true;
    void RESOLVED.then(this.admitNext);
    work();
  }

  /** A tick that is asked for from a microtask comes after the last of them. */
  private readonly admitNext = (): void => {
    const work = this.waiting.shift();
    if (work) process.nextTick(() => this.run(work));
    else this.busy = false;
  };
}
