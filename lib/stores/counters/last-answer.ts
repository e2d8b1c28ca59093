// Redis's last answer about a counter. It is overwritten for every decision, so it is an array of
// numbers: objects that outlive a request would each cost the garbage collector a copy.
import type { Answer } from '../../model/answer.js';

export type LastAnswer = number[];

export const AT = 0;
export const GENERATION = 1;
export const BLOCKED_MS = 2;
export const CREDITS = 3;
/** Then come these three for each limit. */
export const USED = 4;
export const RESET_MS = 5;
export const REFILL_MS = 6;
export const LIMIT_SIZE = 3;

/** How long a balance is kept after the caller's limits are whole again. */
const CREDITS_MS = 86_400_000;

/** Overwrites the previous one if that has the right size. */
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
  let lifeMs = last[BLOCKED_MS];
  for (let index = RESET_MS; index < last.length; index += LIMIT_SIZE)
    lifeMs = Math.max(lifeMs, last[index]);
  return last[AT] + lifeMs + (last[CREDITS] > 0 ? CREDITS_MS : 0);
}
