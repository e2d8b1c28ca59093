import type { TrackedDecision } from '../request/tracked-decision.js';

const FIRST_GUESS = 32;
const MAX_ATTEMPTS = 1024;
/** Below zero, so that not even a cost of 0 fits. */
const NO_ROOM = -1;

export interface Wait {
  readonly policy: string;
  readonly key: string;
  /** A waiter with no known cost gets a round to itself. */
  readonly cost?: number;
  readonly maxWaitMs: number;
  readonly signal: AbortSignal | undefined;
  /** Tries to take the quota. */
  attempt(): Promise<TrackedDecision>;
  /** Refunds an attempt, if the waiter has left meanwhile or an earlier waiter was refused. */
  undo(decision: TrackedDecision): void;
}

export interface Waiter {
  readonly wait: Wait;
  deadline: number;
  /** `resolve` and `reject` also take the waiter out of its queue. */
  resolve(decision: TrackedDecision): void;
  reject(error: unknown): void;
}

/**
 * The waiters from the front of a queue that share one round trip to the store. It takes as many as
 * the last answer had room for, and a few more in case there is more room by now.
 */
export class Round {
  /** In queue order. An attempt that throws rejects its waiter, and gives no decision. */
  readonly attempts = new Map<Waiter, Promise<TrackedDecision | void>>();
  private open = true;
  private lastCost = 0;
  private served = 0;
  private remaining = 0;

  /**
   * @param guess How many waiters may try although no room is known for them.
   * @param room The quota that was left at the last answer, less the costs in this round.
   */
  constructor(
    private readonly guess = FIRST_GUESS,
    private room = NO_ROOM,
  ) {}

  /** Starts the waiter's attempt. Gives false if the round is full, and then takes no later waiter. */
  add(waiter: Waiter): boolean {
    const { cost } = waiter.wait;
    this.open &&= this.attempts.size === 0 || (cost !== undefined && this.hasPlaceFor(cost));
    if (!this.open) return false;
    if (cost === undefined) this.close();
    this.lastCost = cost ?? 0;
    this.room -= this.lastCost;
    this.attempts.set(waiter, waiter.wait.attempt().catch(waiter.reject));
    return true;
  }

  close(): void {
    this.open = false;
  }

  noteServed({ remaining }: TrackedDecision): void {
    this.remaining = remaining;
    this.served++;
  }

  next(wasBlocked: boolean): Round {
    return new Round(2 * this.served + 1, wasBlocked ? NO_ROOM : this.remaining);
  }

  private hasPlaceFor(cost: number): boolean {
    const { size } = this.attempts;
    const mayOvertake = this.room < 0 && cost < this.lastCost;
    return size < MAX_ATTEMPTS && (cost <= this.room || size < this.guess) && !mayOvertake;
  }
}
