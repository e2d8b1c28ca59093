import type { TrackedDecision } from '../request/tracked-decision.js';

const FIRST_GUESS = 32;
const MAX_ATTEMPTS = 1024;
/** Not even for a cost of 0. */
const NO_ROOM = -1;

export interface Wait {
  readonly policy: string;
  readonly key: string;
  /** Without it, the attempt shares its round with no other. */
  readonly cost?: number;
  readonly maxWaitMs: number;
  readonly signal: AbortSignal | undefined;
  /** Tries to take the quota. */
  attempt(): Promise<TrackedDecision>;
  /** Gives it back, when the waiter has left meanwhile, or one ahead of it was refused. */
  undo(decision: TrackedDecision): void;
}

export interface Waiter {
  readonly wait: Wait;
  deadline: number;
  /** Each takes the waiter out of its queue. */
  resolve(decision: TrackedDecision): void;
  reject(error: unknown): void;
}

/**
 * Waiters from the front of a queue who ask the store side by side, and so share a round trip: those
 * for whom there was room at the last answer, and a few more in case it has grown since.
 */
export class Round {
  /** In the order of the queue. One that fails rejects its waiter, and gives nothing. */
  readonly attempts = new Map<Waiter, Promise<TrackedDecision | void>>();
  private open = true;
  private lastCost = 0;
  private served = 0;
  private remaining = 0;

  /**
   * @param guess How many may ask although there is no room for them.
   * @param room What is known to be left, less the costs of this round.
   */
  constructor(
    private readonly guess = FIRST_GUESS,
    private room = NO_ROOM,
  ) {}

  /** Starts the waiter's attempt, unless it has to wait for a later round, as all after it then do. */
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

  /** Hears an answer that has ended its waiter's wait. */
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
