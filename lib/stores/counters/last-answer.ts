// Redis's last answer about a counter. Every decision overwrites it, so it is one array of numbers.
// Objects would take twice the memory, and the garbage collector would have to copy them.
import type { Answer } from '../../model/answer.js';

export type LastAnswer = number[];

export const AT = 0;
export const GENERATION = 1;
export const BLOCKED_MS = 2;
export const CREDITS = 3;
/** The fields of the first limit. Those of each further limit are `LIMIT_SIZE` later. */
export const USED = 4;
export const RESET_MS = 5;
export const REFILL_MS = 6;
export const LIMIT_SIZE = 3;

/** How long a balance of credits is remembered after the caller's usage has expired. */
const CREDITS_TTL_MS = 86_400_000;

/** Reuses `previous` if it has the right length. */
export function lastAnswerOf(answer: Answer, previous: LastAnswer | undefined): LastAnswer {
  const { outcomes } = answer;
  const length = USED + outcomes.length * LIMIT_SIZE;
  const last = previous?.length === length ? previous : new Array<number>(length);
  last[AT] = answer.at;
  last[GENERATION] = answer.generation;
  last[BLOCKED_MS] = answer.blockedMs;
  last[CREDITS] = answer.credits?.left ?? 0;
  for (let position = 0; position < outcomes.length; position++) {
    const { used, resetMs, refillMs } = outcomes[position];
    last[USED + position * LIMIT_SIZE] = used;
    last[RESET_MS + position * LIMIT_SIZE] = resetMs;
    last[REFILL_MS + position * LIMIT_SIZE] = refillMs;
  }
  return last;
}

export function expiryOfAnswer(last: LastAnswer): number {
  let ttlMs = last[BLOCKED_MS];
  for (let index = RESET_MS; index < last.length; index += LIMIT_SIZE)
    ttlMs = Math.max(ttlMs, last[index]);
  return last[AT] + ttlMs + (last[CREDITS] > 0 ? CREDITS_TTL_MS : 0);
}
