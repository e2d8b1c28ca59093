import { setTimeout as sleep } from 'node:timers/promises';
import { afterTest } from '../support/cleanup';

const TICK_MS = 5;
const LATE_TICK_MS = 10;

/** Milliseconds that stand still while this process is not being run. */
export function attentiveClock() {
  let elapsed = 0;
  let tickedAt = performance.now();
  const now = () => elapsed + Math.min(performance.now() - tickedAt, LATE_TICK_MS);
  const timer = setInterval(() => {
    elapsed = now();
    tickedAt = performance.now();
  }, TICK_MS);
  afterTest(() => clearInterval(timer));
  return now;
}

/** Starts a call at each interval, without waiting for the one before. */
export function startTraffic(call, intervalMs = 10) {
  const now = attentiveClock();
  const calls = [];
  const results = [];
  let slowestMs = 0;
  const timer = setInterval(async () => {
    const startedAt = now();
    const result = Promise.resolve(call(calls.length));
    calls.push(result);
    results.push(await result);
    slowestMs = Math.max(slowestMs, now() - startedAt);
  }, intervalMs);
  afterTest(() => clearInterval(timer));
  return {
    results,
    async more(count) {
      for (const target = results.length + count; results.length < target;) await sleep(TICK_MS);
    },
    async stop() {
      clearInterval(timer);
      await Promise.all(calls);
      return { results, slowestMs };
    },
  };
}

export function stall(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}
