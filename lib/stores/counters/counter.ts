import { DAY_MS } from '../../calendar/time-zone.js';
import type { Answer } from '../../model/answer.js';
import type { Rule } from '../../model/limit.js';
import type { AccountState } from '../memory/account.js';
import { expiryOf, type Segments } from '../memory/segments.js';
import type { PendingWrite } from '../redis/write-back/pending-write.js';
import { expiryOfAnswer, type LastAnswer, type LastCredits } from './last-answer.js';

/** The counters of one policy for one kind of caller. Their keys share a prefix. */
export interface CounterGroup {
  readonly prefix: string;
  /** By the rest of the key. */
  readonly counters: Map<string, Counter>;
}

/** The answer to one check of a request that Redis refused. */
export interface CachedAnswer {
  readonly answer: Answer & { readonly rule: Rule; readonly cost: number };
  readonly receivedAt: number;
  readonly validUntil: number;
}

/** All that this instance knows of one caller under one policy. It holds no secret. */
export class Counter {
  /** `used` means looked up since eviction last passed it. `pinned` means due for eviction, but kept. */
  status: 'unlisted' | 'idle' | 'used' | 'pinned' = 'unlisted';
  /** If the key holds a hash of the caller's name: the name itself, so that a look-up need not hash it. */
  alias: { readonly group: CounterGroup; readonly name: string } | undefined = undefined;
  /** If the key holds a hash and usage is kept: the caller's name, for reports. */
  label: string | undefined = undefined;
  /** The share of its longest limit that was used when an alert was last considered, in millionths. */
  lastShare = -1;
  /** Where the caller's present window began, for each sliding limit. Only `whatIf` uses it. */
  windowMarks: number[] | undefined = undefined;
  /** The caller's plan, as it was last looked up. */
  lookup: { readonly neededUntil: number } | undefined = undefined;

  // The in-process count. With Redis, it exists only during an outage.
  segments: Segments = undefined;
  generation = 0;
  account: AccountState | undefined = undefined;

  // The rest is used only with Redis.
  lastAnswer: LastAnswer | undefined = undefined;
  lastCredits: LastCredits | undefined = undefined;
  /** The rule that `lastAnswer` is for. */
  lastRule: Rule | undefined = undefined;
  /** Set if `lastAnswer` may lack a use that Redis has counted. It is the time when that use expires. */
  staleUntil: number | undefined = undefined;
  /** The refusal cache's entries, newest first. */
  cachedAnswers: CachedAnswer[] | undefined = undefined;
  /** The writes that Redis has not confirmed, in the order in which to send them. Never empty. */
  pending: PendingWrite[] | undefined = undefined;

  /** @param hashSlot The same for all of a caller's counters, so that on Cluster they share a script call. */
  constructor(
    readonly group: CounterGroup,
    readonly name: string,
    readonly hashSlot: number,
  ) {}

  /** The key in Redis, after the app's prefix and any hash tag. */
  get key(): string {
    return this.group.prefix + this.name;
  }

  get callerId(): string {
    return this.group.prefix.slice(-2) + this.name;
  }

  /** When the usage that it knows of has expired. A balance of credits is remembered a day longer. */
  get expiresAt(): number {
    const { segments, lastAnswer, lastCredits, staleUntil = 0 } = this;
    const answerEnd = lastAnswer ? expiryOfAnswer(lastAnswer) + (lastCredits ? DAY_MS : 0) : 0;
    return Math.max(expiryOf(segments), answerEnd, staleUntil);
  }
}
