import type { Algorithm, StoreAlgorithm } from '../model/algorithm.js';

/** Fits an app's algorithm, which takes and gives its whole state, to what the stores call. */
export function adapted(algorithm: Algorithm): StoreAlgorithm {
  return {
    name: algorithm.name,
    lua: algorithm.lua,
    decide(counter, from, end, now, limit, cost, taken) {
      // Its state is the text, which follows a time and a count that it does not use.
      const before = counter.slice(from + 2, end);
      const parameters = { ...limit, slots: limit.maxEntries };
      const { retryAfterMs, remaining, resetMs, state } = algorithm.decide(
        [...before],
        now,
        parameters,
        cost,
        taken,
      );
      // The copy makes a bad answer fail here, before the counter has changed.
      const text = retryAfterMs > 0 && !taken ? before : [...state];
      const wait =
        resetMs > 0 && remaining < limit.burst
          ? algorithm.decide([...text], now, parameters, Math.max(0, remaining) + 1).retryAfterMs
          : 0;
      const refillMs = Math.min(wait, resetMs);
      return { retryAfterMs, remaining, resetMs, refillMs, time: 0, count: 0, text };
    },
  };
}
