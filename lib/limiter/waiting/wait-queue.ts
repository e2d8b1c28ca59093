import { isConcurrency } from '../../model/decision.js';
import type { Clock } from '../../util/time.js';
import { TrackedDecision } from '../request/tracked-decision.js';
import { Round, type Wait, type Waiter } from './wait-round.js';

const BUSY_RETRY_MS = 1000;
const MAX_TIMER_MS = 2 ** 31 - 1;

/** The first waiter that was refused and keeps waiting. No waiter behind it may pass. */
interface Blocker {
  readonly waiter: Waiter;
  readonly refusal: TrackedDecision;
}

/** Whether waiting would change nothing. */
export function isFinal({ allowed, reason, retryAfterMs }: TrackedDecision): boolean {
  return allowed || reason === 'denied' || retryAfterMs === Infinity;
}

/** When a refusal ends, on the store's clock. For a slot or an outage, that is not known. */
function certainEnd({ checks, limits, reason, retryAfterMs }: TrackedDecision): number | undefined {
  const onSlots = limits.some(
    (limit) => isConcurrency(limit) && limit.retryAfterMs === retryAfterMs,
  );
  const at = checks[0]?.source && checks[0].at;
  return reason === 'limit' && !onSlots && at !== undefined ? at + retryAfterMs : undefined;
}

/** The refusal for a call that never reached the store, because too many were ahead of it. */
export function queueTooLong({ policy }: Wait): TrackedDecision {
  return TrackedDecision.tryLater(policy, BUSY_RETRY_MS);
}

/** The calls that wait for one counter. It asks the store in rounds, and sleeps after a refusal. */
export class WaitQueue {
  private readonly waiters = new Set<Waiter>();
  /** Waiters whose `maxWait` ended during a round. They get one more round at most. */
  private readonly overdue = new Set<Waiter>();
  private round = new Round();
  private sleep: (Blocker & { readonly wake: () => void }) | undefined;
  private roomMade = false;

  constructor(
    private readonly clock: Clock,
    private readonly onLeft: () => void,
  ) {}

  join(wait: Wait): Promise<TrackedDecision> {
    const { signal, maxWaitMs } = wait;
    return new Promise((resolve, reject) => {
      const leaving =
        <Value>(finish: (value: Value) => void) =>
        (value: Value): void => {
          if (!this.waiters.delete(waiter)) return;
          this.overdue.delete(waiter);
          this.onLeft();
          clearTimeout(timer);
          signal?.removeEventListener('abort', onAbort);
          if (this.sleep?.waiter === waiter) this.sleep.wake();
          finish(value);
        };
      const waiter: Waiter = {
        wait,
        deadline: this.clock() + maxWaitMs,
        resolve: leaving(resolve),
        reject: leaving(reject),
      };
      const onAbort = (): void => waiter.reject(signal?.reason);
      const timer =
        maxWaitMs > MAX_TIMER_MS ? undefined : setTimeout(() => this.timeOut(waiter), maxWaitMs);
      signal?.addEventListener('abort', onAbort);
      this.waiters.add(waiter);
      this.round.add(waiter);
    });
  }

  /** Runs rounds until the queue is empty. Call it once, after the first `join`. */
  async serve(onEmpty: () => void): Promise<void> {
    for (;;) {
      let blocker: Blocker | undefined;
      for (const [waiter, answer] of this.round.attempts) {
        const decision = await answer;
        if (!decision || this.answer(waiter, decision, blocker !== undefined) || blocker) continue;
        blocker = { waiter, refusal: decision };
        this.round.close();
      }
      this.round.close();
      if (blocker) await this.sleepOut(blocker);
      if (this.waiters.size === 0) return onEmpty();
      this.start(this.round.next(blocker !== undefined));
    }
  }

  wake(): void {
    this.roomMade = true;
    this.sleep?.wake();
  }

  timeOutAll(): void {
    for (const waiter of this.waiters) this.timeOut(waiter);
  }

  private timeOut(waiter: Waiter): void {
    waiter.deadline = -Infinity;
    if (this.sleep) waiter.resolve(this.sleep.refusal);
    else this.overdue.add(waiter);
  }

  private start(round: Round): void {
    this.roomMade = false;
    this.round = round;
    for (const waiter of this.waiters) if (!round.add(waiter)) break;
    for (const waiter of this.overdue)
      if (!round.attempts.has(waiter)) waiter.resolve(queueTooLong(waiter.wait));
  }

  /** Gives true if the waiter has left the queue. */
  private answer(waiter: Waiter, decision: TrackedDecision, isBlocked: boolean): boolean {
    const hasLeft = !this.waiters.has(waiter);
    if (hasLeft || (decision.allowed && isBlocked)) {
      waiter.wait.undo(decision);
      return hasLeft;
    }
    const isTooLate = (certainEnd(decision) ?? this.clock()) > waiter.deadline;
    if (!isFinal(decision) && !isTooLate) return false;
    this.round.noteServed(decision);
    waiter.resolve(decision);
    return true;
  }

  private async sleepOut({ waiter, refusal }: Blocker): Promise<void> {
    for (const late of this.overdue) late.resolve(refusal);
    if (this.roomMade || !this.waiters.has(waiter)) return;
    const endsAt = certainEnd(refusal);
    const sleepMs = endsAt === undefined ? refusal.retryAfterMs : endsAt - this.clock();
    await new Promise<void>((wake) => {
      const timer = setTimeout(wake, Math.min(Math.max(sleepMs, 0), MAX_TIMER_MS));
      this.sleep = { waiter, refusal, wake: () => wake(clearTimeout(timer)) };
    });
    this.sleep = undefined;
  }
}
