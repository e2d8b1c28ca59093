// The figures of a check that is admitted in the process, from Redis's last answer.
import type { LimitStatus } from '../../../model/algorithm.js';
import { NO_GENERATION, outcomeOf } from '../../../model/answer.js';
import type { LimitOutcome } from '../../../model/decision.js';
import type { Limit } from '../../../model/limit.js';
import type { Check } from '../../check.js';
import {
  AT,
  CREDITS,
  LIMIT_SIZE,
  REFILL_MS,
  RESET_MS,
  USED,
  type LastAnswer,
} from '../../counters/last-answer.js';

/** An algorithm's state of a time and a count, in the kind of array that the in-process store has. */
const heard = Object.assign(new Array<number>(3), [0, 0, NaN]);

function withUse(
  limit: Limit,
  last: LastAnswer | undefined,
  offset: number,
  cost: number,
  now: number,
): LimitStatus {
  heard[0] = last ? last[AT] : 0;
  heard[1] = last ? last[USED + offset] : 0;
  const { remaining, resetMs, refillMs } = limit.algorithm.decide(heard, 0, 2, now, limit, cost);
  const soonerMs = last ? last[AT] + last[REFILL_MS + offset] - now : 0;
  const isSooner = soonerMs > 0 && soonerMs < refillMs;
  return { retryAfterMs: 0, remaining, resetMs, refillMs: isSooner ? soonerMs : refillMs };
}

function withUnspent(
  { burst }: Limit,
  last: LastAnswer,
  offset: number,
  left: number,
): LimitStatus {
  return {
    retryAfterMs: 0,
    remaining: Math.min(burst, burst - last[USED + offset] + left),
    resetMs: last[RESET_MS + offset],
    refillMs: last[REFILL_MS + offset],
  };
}

/**
 * Answers as if nobody else had used the counter since.
 * @param owed The use that Redis has not confirmed. Below 0, it is quota that is paid for and unspent.
 */
export function estimate(
  check: Check,
  last: LastAnswer | undefined,
  owed: number,
  now: number,
): void {
  const { rule } = check;
  const outcomes = new Array<LimitOutcome>(rule.limits.length);
  for (let position = 0; position < outcomes.length; position++) {
    const limit = rule.limits[position];
    const standing =
      last && rule.lease
        ? withUnspent(limit, last, position * LIMIT_SIZE, -owed)
        : withUse(limit, last, position * LIMIT_SIZE, owed, now);
    outcomes[position] = outcomeOf(rule, limit, now, standing);
  }
  const credits = last && last[CREDITS] > 0 ? { left: last[CREDITS], spent: [] } : undefined;
  check.answer(outcomes, 0, now, NO_GENERATION, now, credits);
}
