/** The number of the caller that `drawCallers` gives most often. */
export const BUSIEST = 0;

/**
 * Gives a function that draws the next caller's number. The same seed gives the same callers.
 * The skew makes 1% of them send a sixth to a fifth of the calls, and leaves most of them rare.
 */
export function drawCallers({ callers, skew, seed }) {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return Math.floor(callers * (state / 2 ** 32) ** skew);
  };
}

/** A new string each time, as a socket gives, so that V8 has not hashed it yet. */
export function addressOf(caller) {
  return [11, caller >> 16, (caller >> 8) & 255, caller & 255].join('.');
}

/** What a row's callers are counted by. */
export function nameOf(caller, { by }) {
  return by === 'user' ? ['acct', caller].join('_') : addressOf(caller);
}
