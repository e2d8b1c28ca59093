import type { Algorithm, StoreAlgorithm } from '../model/algorithm.js';

/** Adapts an app's algorithm to the stores' interface. Its state is kept as `data`. Twin of lua/custom.lua. */
export function adapted(algorithm: Algorithm): StoreAlgorithm {
  return {
    name: algorithm.name,
    lua: algorithm.lua,
    decide(state, now, limit, cost, taken) {
      const parameters = { ...limit, slots: limit.maxEntries };
      const step = algorithm.decide([...state.data], now, parameters, cost, taken);
      const { retryAfterMs, remaining, resetMs } = step;
      // Copying makes an invalid state throw here, before the counter has changed.
      const data = retryAfterMs > 0 && !taken ? state.data : [...step.state];
      let refillMs = 0;
      if (resetMs > 0 && remaining < limit.burst) {
        const oneMore = algorithm.decide([...data], now, parameters, Math.max(0, remaining) + 1);
        refillMs = Math.min(oneMore.retryAfterMs, resetMs);
      }
      return { retryAfterMs, remaining, resetMs, refillMs, time: 0, count: 0, data };
    },
  };
}
