import { setImmediate as nextTurn } from 'node:timers/promises';
import { callerText, expectCharged, expectEqual, PROBE } from '../work.mjs';
import { cpuMicroseconds, heapMegabytes } from './usage.mjs';

const CALLS_PER_CLOCK_READ = 64;
const CALLS_PER_TURN = 256;

/** Calls a library's limiter from code. */
export default class Decider {
  /** How many calls have been made. It also says whose turn it is. */
  calls = 0;

  constructor(library, work) {
    this.library = library;
    this.work = work;
  }

  async start() {
    this.limiter = await this.library.createLimiter(this.work);
    this.startedAt = performance.now();
  }

  /** Keeps `inFlight` calls going, for the callers in turn, while `goOn` says so. */
  async drive(textOf, goOn) {
    const { limiter, work } = this;
    const lane = async () => {
      for (let made = 1; goOn(); made++) {
        const caller = this.calls++ % work.callers;
        const answer = await limiter.consume(textOf(caller), caller);
        if (!limiter.allowed(answer)) throw new Error('A call within the quota was refused');
        // A limiter that answers from memory would otherwise starve timers and sockets.
        if (made % CALLS_PER_TURN === 0) await nextTurn();
      }
    };
    await Promise.all(Array.from({ length: work.inFlight }, lane));
  }

  /** Makes a number of calls. It keeps no caller's text, so the heap holds only the library's. */
  async fill(count) {
    const end = this.calls + count;
    await this.drive(
      (caller) => callerText(this.work, caller),
      () => this.calls < end,
    );
  }

  /** Makes calls for a time, which bounds a library that slows down as hits pile up. */
  async run(durationMs) {
    const texts = (this.texts ??= Array.from({ length: this.work.callers }, (_, caller) =>
      callerText(this.work, caller),
    ));
    const [calls, cpu, start] = [this.calls, cpuMicroseconds(), performance.now()];
    await this.drive(
      (caller) => texts[caller],
      () => this.calls % CALLS_PER_CLOCK_READ !== 0 || performance.now() - start < durationMs,
    );
    return {
      count: this.calls - calls,
      elapsedMs: performance.now() - start,
      cpu: cpuMicroseconds() - cpu,
    };
  }

  heap() {
    return heapMegabytes();
  }

  /** From now on, times every callback of `setTimeout`, which is what a sweep runs in. */
  watchTimers() {
    const { setTimeout } = globalThis;
    globalThis.setTimeout = (callback, ...rest) =>
      setTimeout(
        (...args) => {
          const start = performance.now();
          callback(...args);
          this.longestTimerMs = Math.max(this.longestTimerMs, performance.now() - start);
        },
        ...rest,
      );
  }

  /** In an otherwise idle event loop, the longest timer and the longest gap between two turns. */
  async longestStall(durationMs) {
    let gapMs = (this.longestTimerMs = 0);
    const start = performance.now();
    for (let last = start; last - start < durationMs;) {
      await nextTurn();
      const now = performance.now();
      gapMs = Math.max(gapMs, now - last);
      last = now;
    }
    return { longestMs: this.longestTimerMs, gapMs };
  }

  /** Waits for `count` turns at once, and gives when each was granted on the store's clock. */
  acquire(count, caller) {
    const text = callerText(this.work, caller);
    return Promise.all(Array.from({ length: count }, () => this.limiter.acquire(text)));
  }

  /** Throws unless the library counted the calls so far, and refuses what is over a quota. */
  async verify() {
    const { library, limiter, work } = this;
    const answer = await limiter.consume(callerText(work, 0), 0);
    expectCharged(work, {
      calls: this.calls,
      remaining: limiter.remaining(answer) + 1,
      elapsedMs: performance.now() - this.startedAt,
    });
    if (work.outage) return;

    // Nothing is given back, and the windows are long, so that the count is exact.
    const small = { quota: PROBE.quota, windows: work.windows.map((seconds) => seconds * 60) };
    const probe = await library.createLimiter({ ...work, ...small, call: undefined, overrides: 0 });
    const text = callerText(work, PROBE.caller);
    const admitted = await countAdmitted(probe, text);
    const mode = work.policy?.mode;
    expectEqual(admitted, mode ? PROBE.calls : PROBE.quota, 'Admitted by the probe');
    if (mode === 'shadow') expectEqual(await probe.peek(text), 0, 'Quota left in shadow mode');
  }
}

async function countAdmitted(limiter, text) {
  // rate-limiter-flexible refuses by rejecting with something that is not an Error.
  const refused = (reason) => (reason instanceof Error ? Promise.reject(reason) : false);
  let admitted = 0;
  for (let call = 0; call < PROBE.calls; call++)
    if (await limiter.consume(text, 0).then(limiter.allowed, refused)) admitted++;
  return admitted;
}
