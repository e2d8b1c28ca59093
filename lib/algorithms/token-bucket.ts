import type { LimitFigures, AlgorithmResult, StoreAlgorithm, Taken } from '../model/algorithm.js';
import { LUA } from '../generated/lua.js';
import { MAX_COUNT, MAX_MS, mulDiv } from './arithmetic.js';

function refillTime(tokens: number, part: number, rate: number, window: number): number {
  const [ms, rest] = mulDiv(tokens, window, rate);
  return Math.min(ms + Math.ceil((rest - part) / rate), MAX_MS);
}

/**
 * Refills the quota each window, up to the burst. The state is the time of the last change and the
 * whole tokens missing then. The text is the part of the next token already refilled, in 1/window of one.
 */
export class TokenBucket implements StoreAlgorithm {
  readonly name = 'token-bucket';
  readonly lua = LUA['token-bucket'];

  decide(
    counter: readonly number[],
    from: number,
    end: number,
    now: number,
    limit: LimitFigures,
    cost: number,
    taken?: Taken,
  ): AlgorithmResult {
    const { burst, window } = limit;
    const rate = Math.max(1, limit.quota);
    let used = counter[from + 1];
    let at = used > 0 ? counter[from] : now;
    let part = end > from + 2 ? counter[from + 2] : 0;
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
      // Tokens that have refilled since were given back already.
      const held = taken.cost - mulDiv(Math.max(0, at - taken.at), rate, window)[0];
      used -= Math.max(0, Math.min(-cost, held));
    }
    if (used <= 0) used = part = 0;

    let wait = 0;
    if (!taken && used + cost > burst) {
      wait =
        cost > burst ? Infinity : at - now + refillTime(used + cost - burst, part, rate, window);
    } else if (cost > 0 && used + cost <= MAX_COUNT) {
      // A charge from before the last change counts from that change, unless it is too old to matter.
      if (!taken || at - now < refillTime(Math.max(burst, cost), 0, rate, window)) used += cost;
    }

    const resetMs = used > 0 ? at - now + refillTime(used, part, rate, window) : 0;
    const needed = Math.max(0, used - burst) + 1;
    const refillMs = used > 0 && burst > 0 ? at - now + refillTime(needed, part, rate, window) : 0;
    return {
      retryAfterMs: wait,
      remaining: burst - used,
      resetMs,
      refillMs,
      time: at,
      count: used,
      text: [part],
    };
  }
}
