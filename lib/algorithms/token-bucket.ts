import type { StoreAlgorithm } from '../model/algorithm.js';
import { LUA } from '../generated/lua.js';
import { MAX_COUNT, MAX_MS, mulDiv } from './arithmetic.js';

/** The time that `tokens` take to refill, if `part` of the first one has refilled already. */
function refillTime(tokens: number, part: number, rate: number, window: number): number {
  const [ms, rest] = mulDiv(tokens, window, rate);
  return Math.min(ms + Math.ceil((rest - part) / rate), MAX_MS);
}

/**
 * Refills the quota each window, up to the burst. The state is the time of the last change and the
 * whole tokens missing then. `data` is the refilled part of the next token, in units of 1/window.
 */
export const tokenBucket: StoreAlgorithm = {
  name: 'token-bucket',
  lua: LUA['token-bucket'],

  decide(state, now, limit, cost, taken) {
    const { burst, window } = limit;
    const rate = Math.max(1, limit.quota);
    const savedPart = state.data.length > 0 ? state.data[0] : 0;
    let used = state.count;
    let at = used > 0 ? state.time : now;
    let part = savedPart;
    if (now > at) {
      const [tokens, rest] = mulDiv(now - at, rate, window);
      at = now;
      used -= tokens;
      part += rest;
      if (part >= window) {
        used -= 1;
        part -= window;
      }
    }

    if (taken && cost < 0) {
      // Tokens that have refilled since the charge are not refunded again.
      const held = taken.cost - mulDiv(Math.max(0, at - taken.at), rate, window)[0];
      used -= Math.max(0, Math.min(-cost, held));
    }
    if (used <= 0) {
      used = 0;
      part = 0;
    }

    let retryAfterMs = 0;
    if (!taken && used + cost > burst) {
      retryAfterMs =
        cost > burst ? Infinity : at - now + refillTime(used + cost - burst, part, rate, window);
    } else if (cost > 0 && used + cost <= MAX_COUNT) {
      // An older write-back counts from the last change, unless it would have refilled by then.
      if (!taken || at - now < refillTime(Math.max(burst, cost), 0, rate, window)) used += cost;
    }

    const resetMs = used > 0 ? at - now + refillTime(used, part, rate, window) : 0;
    const needed = Math.max(0, used - burst) + 1;
    const refillMs = used > 0 && burst > 0 ? at - now + refillTime(needed, part, rate, window) : 0;
    const data = part === savedPart ? state.data : [part];
    return {
      retryAfterMs,
      remaining: burst - used,
      resetMs,
      refillMs,
      time: at,
      count: used,
      data,
    };
  },
};
