import type { Periods } from '../calendar/periods.js';
import type { LimitOutcome } from './decision.js';

/** The figures of a limit, as an app's algorithm gets them in TypeScript and in Lua. */
export interface LimitParameters {
  readonly quota: number;
  /** In milliseconds. For a calendar month, the mean length of one. */
  readonly window: number;
  /** The most that can be taken at once. It is the quota unless the limit sets it. */
  readonly burst: number;
  /** The most entries that a log keeps besides its newest. */
  readonly slots: number;
  /** The span, in milliseconds, whose hits share one entry of a log. */
  readonly slice: number;
  /** Whether the window is a month of the UTC calendar. */
  readonly monthly: boolean;
}

/** A limit as the built-in algorithms see it. The public `slots` is called `maxEntries` here. */
export interface LimitFigures extends Omit<LimitParameters, 'slots'> {
  readonly maxEntries: number;
  /** The billing periods of a limit that has an anchor or a time zone. */
  readonly periods: Periods | undefined;
  /** True in shadow mode and while a plan look-up fails. The caller's real billing dates may then differ. */
  readonly provisional: boolean;
}

/** The earlier charge that a settlement corrects. */
export interface Taken {
  /** When it was made, in milliseconds since the epoch. */
  readonly at: number;
  readonly cost: number;
}

/** An algorithm's answer. All figures are whole numbers, or `Infinity` for the wait. */
export interface AlgorithmStep {
  /** 0 when the cost fits, else the shortest wait after which it does. */
  readonly retryAfterMs: number;
  readonly remaining: number;
  /** Until the full quota is available again. The store forgets the state then. */
  readonly resetMs: number;
  /** Kept only if the whole request is allowed. */
  readonly state: number[];
}

/** A provider that holds one way to count, as a Lua function and its TypeScript twin. */
export interface Algorithm {
  /** What a policy's `algorithm` calls it. */
  readonly name: string;
  /**
   * A chunk that returns `function(state, now, limit, cost, taken)`, which in turn returns the
   * wait, what remains, the reset time and the new state. The state is a string, or false at first.
   * A time and a count may follow it, and come back as two more arguments.
   */
  readonly lua: string;
  /**
   * @param state A copy that the algorithm may change and return. Empty at first.
   * @param cost 0 only reads. With `taken` it is never refused, and below 0 it is a refund.
   */
  decide(
    state: number[],
    now: number,
    limit: LimitParameters,
    cost: number,
    taken?: Taken,
  ): AlgorithmStep;
}

/** What a store keeps for one limit of one counter. A new state is all zeros, with no data. */
export interface AlgorithmState {
  readonly expiresAt: number;
  readonly time: number;
  readonly count: number;
  /** Any further numbers, such as the entries of a log. */
  readonly data: readonly number[];
}

/** An algorithm as the stores call it. */
export interface StoreAlgorithm {
  readonly name: string;
  readonly lua: string;
  /** A pure function. With `taken`, `now` is earlier than `state.time` if an old use is being written back. */
  decide(
    state: AlgorithmState,
    now: number,
    limit: LimitFigures,
    cost: number,
    taken?: Taken,
  ): AlgorithmResult;
  /** Recomputes an outcome's `refillMs` for a lower `used`. Needed only if the first depends on the second. */
  refillMsAt?(used: number, outcome: LimitOutcome): number;
}

/** Where a caller stands against a limit. `LimitOutcome` explains the fields. */
export interface LimitStatus {
  readonly retryAfterMs: number;
  /** Below 0 in debt. */
  readonly remaining: number;
  readonly resetMs: number;
  readonly refillMs: number;
}

/** A limit's status and its new state, which expires after `resetMs`. */
export type AlgorithmResult = LimitStatus & Omit<AlgorithmState, 'expiresAt'>;
