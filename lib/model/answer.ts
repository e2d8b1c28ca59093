import type { LimitStatus } from './algorithm.js';
import type { Credits } from './credits.js';
import type { LimitOutcome } from './decision.js';
import type { Limit, Rule } from './limit.js';

/** The generation of a charge that is not in any counter yet. */
export const NO_GENERATION = -1;

/** What a store needs to find a charge in its counter again. */
export interface ChargeRef {
  /** On the counter's clock, which is the store's clock plus any skew. */
  readonly chargedAt: number;
  /** Changes when the counter is reset, so that an older charge is not refunded from it. */
  readonly generation: number;
  readonly credits: Credits | undefined;
  /** Shows whether the counter's account has seen this charge. It is 0 without credits or past usage. */
  readonly stamp: number;
}

/** What a store says of one check. */
export interface Answer extends ChargeRef {
  /** Whether this check would pass. It was charged only if the whole request did. */
  readonly fits: boolean;
  /** In the order of the rule's limits. */
  readonly outcomes: readonly LimitOutcome[];
  readonly blockedMs: number;
  /** On the store's clock. */
  readonly at: number;
  /** Who counted the check: the store, the outage fallback, or nobody. Undefined until it is answered. */
  readonly source: 'store' | 'fallback' | 'none' | undefined;
}

/** A change of usage that is never refused. It mostly corrects a charge. A negative figure is a refund. */
export interface Settlement {
  readonly cost: number;
  readonly slots: number;
  /** Write-back only: when the use was made, on the store's clock. */
  readonly madeAt?: number;
  /** Blocks the caller until this time. */
  readonly blockedUntil?: number;
  /** Write-back only: the part of the cost that credits have already paid for. */
  readonly paid?: number;
  /** Makes the block a pause, which applies even if the rule has no `block` option. */
  readonly pauses?: boolean;
  /**
   * The time on Redis's clock and the cost of each use in a write-back. The limits take only the uses that came
   * after the latest reset, and so nothing if the list is empty. The account takes the whole cost.
   */
  readonly uses?: readonly (readonly [at: number, cost: number])[];
  readonly id?: SettlementId;
}

/** Of the settlements with one id, only the first counts. */
export interface SettlementId {
  /** The idempotency key. It starts with the key of the counter. */
  readonly key: string;
  readonly ttlMs: number;
}

export function refOf({ chargedAt, generation, credits, stamp }: ChargeRef): ChargeRef {
  return { chargedAt, generation, credits, stamp };
}

export function outcomeOf(
  rule: Rule,
  limit: Limit,
  at: number,
  { retryAfterMs, remaining, resetMs, refillMs }: LimitStatus,
): LimitOutcome {
  return {
    policy: rule.policy,
    name: limit.name,
    // A client is told the most that it can take at once. Only a token bucket's rate differs from that.
    quota: limit.burst,
    rate: limit.quota,
    windowMs: limit.concurrent ? 0 : limit.window,
    remaining: remaining > 0 ? remaining : 0,
    used: limit.burst - remaining,
    refillMs,
    resetMs,
    resetAt: at + resetMs,
    retryAfterMs,
  };
}
