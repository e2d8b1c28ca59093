// Redis's last answer about a counter. Every decision overwrites it, so it is one array of numbers.
// Objects would take twice the memory, and the garbage collector would have to copy them.
import type { Answer } from '../../model/answer.js';
import type { Segment } from '../memory/segments.js';

interface Streaks {
  streaks?: readonly Segment[];
}

export type LastAnswer = number[] & Streaks;
export type LastCredits = Record<'left' | 'used' | 'debt', number>;

/** The index of each field. The last three are the first limit's, and repeat for each further limit. */
export const Field = { at: 0, generation: 1, blockedMs: 2, used: 3, resetMs: 4, refillMs: 5 };
export const LIMIT_SIZE = 3;

/** Reuses `previous` if it has the right length. */
export function lastAnswerOf(
  answer: Answer & Streaks,
  previous: LastAnswer | undefined,
): LastAnswer {
  const { outcomes } = answer;
  const length = Field.used + outcomes.length * LIMIT_SIZE;
  const last: LastAnswer = previous?.length === length ? previous : new Array<number>(length);
  last[Field.at] = answer.at;
  last[Field.generation] = answer.generation;
  last[Field.blockedMs] = answer.blockedMs;
  if (answer.streaks ?? last.streaks) last.streaks = answer.streaks;
  for (let position = 0; position < outcomes.length; position++) {
    const { used, resetMs, refillMs } = outcomes[position];
    last[Field.used + position * LIMIT_SIZE] = used;
    last[Field.resetMs + position * LIMIT_SIZE] = resetMs;
    last[Field.refillMs + position * LIMIT_SIZE] = refillMs;
  }
  return last;
}

/** Likewise reuses `last`. */
export function lastCreditsOf(
  credits: LastCredits,
  last = { left: 0, used: 0, debt: 0 },
): LastCredits {
  last.left = credits.left;
  last.used = credits.used;
  last.debt = credits.debt;
  return last;
}

export function expiryOfAnswer(last: LastAnswer): number {
  let ttlMs = last[Field.blockedMs];
  for (let index = Field.resetMs; index < last.length; index += LIMIT_SIZE)
    ttlMs = Math.max(ttlMs, last[index]);
  const end = last[Field.at] + ttlMs;
  return last.streaks?.reduce((latest, { expiresAt }) => Math.max(latest, expiresAt), end) ?? end;
}
