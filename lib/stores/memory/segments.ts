// How a counter is laid out. Twin of lua/segments.lua.
import type { Step } from '../../core/algorithm.js';
import type { Limit } from '../../core/limit.js';

/** A generation, then a segment for each limit: id, expiry time, length, and the algorithm's state. */
export type Counter = number[];

export const FIRST_SEGMENT = 1;
const EXPIRY = 1;
const LENGTH = 2;
const STATE = 3;
const TEXT = 5;
const BLOCK_ID = 0;

export function stateStart(from: number): number {
  return from + STATE;
}

export function segmentEnd(counter: Counter, from: number): number {
  return from + counter[from + LENGTH];
}

/** Whether it holds a live segment for each limit, in order, and nothing else. It usually does. */
export function isArranged(counter: Counter, limits: readonly Limit[], now: number): boolean {
  let from = FIRST_SEGMENT;
  for (let position = 0; position < limits.length; position++) {
    if (from === counter.length || counter[from] !== limits[position].id) return false;
    if (counter[from + EXPIRY] <= now) return false;
    from = segmentEnd(counter, from);
  }
  return from === counter.length;
}

function isOwn(limits: readonly Limit[], id: number): boolean {
  return limits.some((limit) => limit.id === id);
}

/**
 * Where a limit's live segment starts, or 0. Without one of its own, the longest of the shorter
 * windows under the same algorithm holds usage that certainly falls in this window too.
 */
function segmentFor(counter: Counter, limit: Limit, limits: readonly Limit[], now: number): number {
  let bestId = limit.id - limit.window;
  let best = 0;
  for (let from = FIRST_SEGMENT; from < counter.length; from = segmentEnd(counter, from)) {
    const id = counter[from];
    if (counter[from + EXPIRY] <= now || id <= bestId || id > limit.id) continue;
    if (id === limit.id || !isOwn(limits, id)) {
      bestId = id;
      best = from;
    }
  }
  return best;
}

/** A copy with a segment for each limit, then the live ones of other limits, then any block. */
export function arranged(
  counter: Counter,
  limits: readonly Limit[],
  now: number,
  blockedMs: number,
): Counter {
  const copy = [counter[0]];
  for (const limit of limits) {
    const from = segmentFor(counter, limit, limits, now);
    if (from === 0) copy.push(limit.id, 0, TEXT, 0, 0);
    else copy.push(limit.id, ...counter.slice(from + EXPIRY, segmentEnd(counter, from)));
  }
  for (let from = FIRST_SEGMENT; from < counter.length; from = segmentEnd(counter, from)) {
    if (counter[from + EXPIRY] > now && counter[from] !== BLOCK_ID && !isOwn(limits, counter[from]))
      copy.push(...counter.slice(from, segmentEnd(counter, from)));
  }
  if (blockedMs > 0) copy.push(BLOCK_ID, now + blockedMs, STATE);
  return copy;
}

/** Writes a step to the segment at `from`. The counter is a new one if that changes its length. */
export function withStep(counter: Counter, from: number, step: Step, now: number): Counter {
  counter[from + EXPIRY] = step.resetMs > 0 ? now + step.resetMs : 0;
  counter[from + STATE] = step.time;
  counter[from + STATE + 1] = step.count;
  return step.text ? withText(counter, from, step.text) : counter;
}

function withText(counter: Counter, from: number, text: readonly number[]): Counter {
  const length = TEXT + text.length;
  if (length !== counter[from + LENGTH]) {
    const end = segmentEnd(counter, from);
    counter = counter.slice();
    counter.splice(from + TEXT, end - from - TEXT, ...text);
    counter[from + LENGTH] = length;
  } else {
    for (let index = 0; index < text.length; index++) counter[from + TEXT + index] = text[index];
  }
  return counter;
}

export function blockedFor(counter: Counter, now: number): number {
  for (let from = FIRST_SEGMENT; from < counter.length; from = segmentEnd(counter, from)) {
    if (counter[from] === BLOCK_ID) return Math.max(0, counter[from + EXPIRY] - now);
  }
  return 0;
}

export function expiryOf(counter: Counter): number {
  let latest = 0;
  for (let from = FIRST_SEGMENT; from < counter.length; from = segmentEnd(counter, from)) {
    latest = Math.max(latest, counter[from + EXPIRY]);
  }
  return latest;
}
