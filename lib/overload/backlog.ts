/** Requests have to be late for this long before it can be more than a burst. */
const GRACE_MS = 1000;
/** A queue is not draining while it is at this share of its peak length. */
const NEAR_PEAK = 0.98;
/** A queue is stuck if it reaches no new minimum for this long, as when each answered client sends again. */
const STUCK_MS = 1500;
/** An overload is over once no request has been late for this long. */
const CALM_MS = 750;

/** As in CoDel, tells a standing queue, which is an overload, from a burst that drains by itself. */
export class Backlog {
  overloaded = false;
  overloadedAt = 0;
  /** When requests began to wait too long. It is unset while none does. */
  since: number | undefined;
  /** Requests whose clients gave up. A queue that is kept short by those is not draining. */
  abandoned = 0;
  private lateAt = 0;
  private peak = 0;
  /** The shortest that the queue has been since its peak, and when. */
  private low = { unserved: 0, at: 0 };

  /**
   * @param isLate Whether a request has waited too long.
   * @param isOnTrial Whether the wait may be caused by the trial of an in-flight limit.
   */
  observe(now: number, length: number, isLate: boolean, isOnTrial: boolean): void {
    if (isLate) this.lateAt = now;
    if (this.overloaded) {
      if (now - this.lateAt > CALM_MS) this.reset();
      return;
    }
    if (!isLate) return this.reset();
    this.since ??= now;
    const unserved = length + this.abandoned;
    if (unserved > this.peak || unserved < this.low.unserved) this.low = { unserved, at: now };
    this.peak = Math.max(this.peak, unserved);
    const isStanding = unserved >= this.peak * NEAR_PEAK || now - this.low.at > STUCK_MS;
    this.overloaded = isStanding && !isOnTrial && now - this.since >= GRACE_MS;
    if (this.overloaded) this.overloadedAt = now;
  }

  reset(): void {
    this.overloaded = false;
    this.since = undefined;
    this.peak = 0;
    this.abandoned = 0;
  }
}
