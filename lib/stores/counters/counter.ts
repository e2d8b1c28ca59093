import type { Answer, ChargeRef } from '../../model/answer.js';
import type { Lot } from '../../model/credits.js';
import type { Rule } from '../../model/limit.js';
import { expiryOf, type State } from '../memory/segments.js';
import type { PendingWrite } from '../redis/write-back/pending-write.js';
import { expiryOfAnswer, type LastAnswer } from './last-answer.js';

/** The counters whose keys start alike: one policy's, for one kind of caller. */
export interface CounterGroup {
  readonly prefix: string;
  /** By the rest of their keys. */
  readonly counters: Map<string, Counter>;
}

/** One check's part in a refusal that Redis has given. */
export interface CachedAnswer {
  readonly rule: Rule;
  readonly cost: number;
  readonly answer: Answer;
  readonly receivedAt: number;
  readonly validUntil: number;
}

/** Quota that a lease has paid for in one call. */
export interface Portion extends ChargeRef {
  readonly size: number;
  readonly endsAt: number;
  left: number;
}

/** What a lease holds of a counter under one rule. */
export interface Prepaid {
  readonly rule: Rule;
  portions: Portion[];
  lastAnswer: LastAnswer | undefined;
  /** The latest answer was not from Redis, so no portion can be had. */
  degraded: boolean;
  fetching: Promise<unknown> | undefined;
  nextSize: number;
  usedAt: number;
}

/** `used` is `listed` and recently looked up. A `pinned` one was due for eviction, but holds something. */
export const Listing = { none: 0, listed: 1, used: 2, pinned: 3 } as const;

/** All that this instance knows of one caller under one policy. It holds no secret. */
export class Counter {
  listing: (typeof Listing)[keyof typeof Listing] = Listing.none;
  /** For an id that is hashed though it is no secret: the text under which it is also found. */
  alias: { readonly group: CounterGroup; readonly text: string } | undefined = undefined;
  /** What is counted in the process: always without Redis, and with it during an outage. */
  state: State | undefined = undefined;
  /** The credits that go with `state`. */
  lots: readonly Lot[] | undefined = undefined;
  lastAnswer: LastAnswer | undefined = undefined;
  /** The rule that `lastAnswer` is for. */
  lastRule: Rule | undefined = undefined;
  /** Set while `lastAnswer` may lack a use that Redis has got: when that use stops counting. */
  staleUntil: number | undefined = undefined;
  /** The latest first. */
  cachedAnswers: CachedAnswer[] | undefined = undefined;
  /** The first of what Redis has yet to confirm, in the order in which it should get it. */
  owed: PendingWrite | undefined = undefined;
  /** One for each tier that spends from it. */
  prepaid: Prepaid[] | undefined = undefined;
  /** The caller's plan, as it was last looked up. */
  lookup: { readonly mattersUntil: number } | undefined = undefined;

  /** @param hashSlot The same for all of a caller's counters, so that on Cluster they share a script call. */
  constructor(
    readonly group: CounterGroup,
    readonly name: string,
    readonly hashSlot: number,
  ) {}

  /** Its key in Redis, after the app's prefix and any hash tag. */
  get key(): string {
    return this.group.prefix + this.name;
  }

  /** The id of its caller. */
  get callerId(): string {
    return this.group.prefix.slice(-2) + this.name;
  }

  /** When its figures no longer matter. */
  get expiresAt(): number {
    const { state, lastAnswer, staleUntil = 0 } = this;
    const answerEnds = lastAnswer ? expiryOfAnswer(lastAnswer) : 0;
    return Math.max(state ? expiryOf(state) : 0, answerEnds, staleUntil);
  }
}
