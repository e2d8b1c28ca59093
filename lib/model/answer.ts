import type { LimitStatus } from './algorithm.js';
import type { Credits } from './credits.js';
import type { LimitOutcome } from './decision.js';
import type { Limit, Rule } from './limit.js';

/** For a charge that no counter holds yet. */
export const NO_GENERATION = -1;

/** What a store needs to find a charge in its counter again. */
export interface ChargeRef {
  /** On its counter's clock, which runs ahead of the store's once that has stepped back. */
  readonly chargedAt: number;
  /** Changes when the counter is reset, so that an older charge is not refunded from it. */
  readonly generation: number;
  /** Nothing for a caller who has none. */
  readonly credits: Credits | undefined;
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
  /** Who has counted it. Nothing until the store has been asked. */
  readonly source: 'store' | 'fallback' | 'none' | undefined;
}

/** A correction to a charge: below zero gives back, above zero takes without asking. */
export interface Settlement {
  readonly cost: number;
  readonly slots: number;
  /** For one that is written back: when it was made, on the store's clock. */
  readonly madeAt?: number;
  /** The end of a block that it brings. */
  readonly blockedUntil?: number;
  /** For one that is written back: the part of its cost that credits have paid for already. */
  readonly paid?: number;
  /** That block is a pause, which holds also under a rule that has no block. */
  readonly pauses?: boolean;
}

export function refOf({ chargedAt, generation, credits }: ChargeRef): ChargeRef {
  return { chargedAt, generation, credits };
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
