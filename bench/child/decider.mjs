import { setImmediate as nextTurn } from 'node:timers/promises';
import { BUSIEST, drawCallers, nameOf } from '../callers.mjs';
import { expectCharged, expectEqual, PROBE, USUAL_WORK } from '../work.mjs';
import { cpuMicroseconds, heapMegabytes } from './usage.mjs';

/** Calls a library's limiter from code. */
export default class Decider {
  callsByBusiest = 0;

  constructor(library, work) {
    this.library = library;
    this.work = work;
    this.draw = drawCallers(work);
  }

  async start() {
    this.limiter = await this.library.createLimiter(this.work);
    this.startedAt = performance.now();
  }

  nameFor(caller) {
    if (caller === BUSIEST) this.callsByBusiest++;
    return nameOf(caller, this.work);
  }

  /** Makes `count` calls, `inFlight` at a time. */
  async call(count, inFlight, nameAt) {
    const { limiter } = this;
    const { callsPerTurn } = this.work;
    let next = 0;
    const lane = async () => {
      for (let made = 1; next < count; made++) {
        const answer = await limiter.consume(nameAt(next++));
        if (!limiter.allowed(answer)) throw new Error('A call within the quota was refused');
        // A limiter that answers from memory would otherwise starve timers and sockets.
        if (made % callsPerTurn === 0) await nextTurn();
      }
    };
    await Promise.all(Array.from({ length: inFlight }, lane));
  }

  callOnceEach(first, end) {
    return this.call(end - first, this.work.inFlight, (index) => this.nameFor(first + index));
  }

  /** As many draws as there are callers. That misses many, so the rounds still meet new ones. */
  warmUp() {
    return this.call(this.work.callers, USUAL_WORK.inFlight, () => this.nameFor(this.draw()));
  }

  /** The names are made first, so that only the library is timed. */
  async round() {
    const { calls, inFlight } = this.work;
    const names = Array.from({ length: calls }, () => this.nameFor(this.draw()));
    const [cpu, start] = [cpuMicroseconds(), performance.now()];
    await this.call(calls, inFlight, (index) => names[index]);
    return { elapsedMs: performance.now() - start, cpu: cpuMicroseconds() - cpu };
  }

  heap() {
    return heapMegabytes();
  }

  /** Throws unless the library counted the calls so far, and refuses what is over a quota. */
  async verify() {
    const { library, limiter, work } = this;
    const answer = await limiter.consume(this.nameFor(BUSIEST));
    expectCharged(work, {
      calls: this.callsByBusiest,
      remaining: limiter.remaining(answer),
      elapsedMs: performance.now() - this.startedAt,
    });

    // The windows are long, so that the count is exact.
    const small = { quota: PROBE.quota, windows: work.windows.map((seconds) => seconds * 60) };
    const probe = await library.createLimiter({ ...work, ...small });
    expectEqual(await countAdmitted(probe, work), PROBE.quota, 'Admitted by the probe');
  }
}

async function countAdmitted(limiter, work) {
  // rate-limiter-flexible refuses by rejecting with something that is not an Error.
  const refused = (reason) => (reason instanceof Error ? Promise.reject(reason) : false);
  let admitted = 0;
  for (let call = 0; call < PROBE.calls; call++)
    if (await limiter.consume(nameOf(PROBE.caller, work)).then(limiter.allowed, refused))
      admitted++;
  return admitted;
}
