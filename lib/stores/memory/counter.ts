// Applies one order to one counter. Twin of lua/counter.lua.
import type { Taken } from '../../core/algorithm.js';
import type { LimitOutcome } from '../../core/decision.js';
import type { Limit } from '../../core/limit.js';
import {
  outcomeOf,
  receiptOf,
  type Check,
  type Receipt,
  type Settlement,
} from '../../core/store.js';

/** A generation, then a segment for each limit: id, expiry time, length, state. */
export type Counter = number[];

export interface Order extends Settlement {
  readonly check: Check;
  readonly taken?: Taken & { readonly generation: number };
}

/** The figures after an order, and what to store if the whole request is allowed. */
export interface Applied {
  readonly receipt: Receipt;
  readonly states: number[][];
  readonly blockedMs: number;
}

const FIRST_SEGMENT = 1;
const HEADER = 3;
const BLOCK_ID = 0;

function segmentEnd(counter: Counter, from: number): number {
  return from + HEADER + counter[from + 2];
}

function isOwn(limits: readonly Limit[], id: number): boolean {
  return limits.some((limit) => limit.id === id);
}

/**
 * A copy of a limit's state. Without a segment of its own, the longest of the shorter windows
 * under the same algorithm holds usage that certainly falls in this window too.
 */
function stateOf(counter: Counter, limit: Limit, limits: readonly Limit[], now: number): number[] {
  let bestId = limit.id - limit.window;
  let best = 0;
  for (let from = FIRST_SEGMENT; from < counter.length; from = segmentEnd(counter, from)) {
    const id = counter[from];
    if (counter[from + 1] <= now || id <= bestId || id > limit.id) continue;
    if (id === limit.id || !isOwn(limits, id)) {
      bestId = id;
      best = from;
    }
  }
  return best === 0 ? [] : counter.slice(best + HEADER, segmentEnd(counter, best));
}

function blockedFor(counter: Counter, now: number): number {
  for (let from = FIRST_SEGMENT; from < counter.length; from = segmentEnd(counter, from)) {
    if (counter[from] === BLOCK_ID) return Math.max(0, counter[from + 1] - now);
  }
  return 0;
}

/** A dry run gives the figures as they stand, and still says whether the cost would fit. */
export function apply(counter: Counter, order: Order, now: number, dry: boolean): Applied {
  const { check, taken } = order;
  const { rule } = check;
  const { limits } = rule;
  let { cost, slots } = order;
  let blockedMs = blockedFor(counter, now);
  if (taken && taken.generation !== counter[0]) {
    // The counter was reset since, so it holds nothing to give back.
    cost = Math.max(0, cost);
    slots = Math.max(0, slots);
  } else if (taken && blockedMs > 0 && cost < 0 && cost === -taken.cost) {
    // If the refusal that began the block counted this charge, it should never have happened.
    const age = now + blockedMs - rule.blockMs - taken.at;
    if (limits.every((limit) => age < limit.window)) blockedMs = 0;
  }

  const outcomes = new Array<LimitOutcome>(limits.length);
  const states = new Array<number[]>(limits.length);
  for (let position = 0; position < limits.length; position++) {
    const limit = limits[position];
    const state = stateOf(counter, limit, limits, now);
    const step = limit.algorithm.decide(state, now, limit, limit.concurrent ? slots : cost, taken);
    const { remaining, resetMs } =
      dry && step.retryAfterMs === 0
        ? limit.algorithm.decide(stateOf(counter, limit, limits, now), now, limit, 0)
        : step;
    outcomes[position] = outcomeOf(rule, limit, now, step.retryAfterMs, remaining, resetMs);
    states[position] = step.state;
  }
  const receipt = receiptOf(check, outcomes, rule.blockMs > 0 ? blockedMs : 0, now, counter[0]);
  return { receipt, states, blockedMs };
}

/** Overwrites a counter whose layout stays the same, which is the usual case. */
function updateInPlace(counter: Counter, { receipt, states }: Applied): boolean {
  const { limits } = receipt.check.rule;
  let from = FIRST_SEGMENT;
  for (let position = 0; position < limits.length; position++) {
    const sameLayout =
      counter[from] === limits[position].id && counter[from + 2] === states[position].length;
    if (!sameLayout || receipt.outcomes[position].resetMs === 0) return false;
    from = segmentEnd(counter, from);
  }
  if (from !== counter.length) return false;

  from = FIRST_SEGMENT;
  for (let position = 0; position < limits.length; position++) {
    const state = states[position];
    counter[from + 1] = receipt.outcomes[position].resetAt;
    from += HEADER;
    for (let index = 0; index < state.length; index++) counter[from++] = state[index];
  }
  return true;
}

/** The live segments of limits that are not among `limits`, then a block if there is one. */
function otherSegments(
  counter: Counter,
  limits: readonly Limit[],
  now: number,
  blockedMs: number,
): number[] {
  const others: number[] = [];
  for (let from = FIRST_SEGMENT; from < counter.length; from = segmentEnd(counter, from)) {
    if (counter[from + 1] > now && counter[from] !== BLOCK_ID && !isOwn(limits, counter[from])) {
      others.push(...counter.slice(from, segmentEnd(counter, from)));
    }
  }
  if (blockedMs > 0) others.push(BLOCK_ID, now + blockedMs, 0);
  return others;
}

/** The counter as it is stored after an order. It may be the same array. */
export function updated(counter: Counter, applied: Applied): Counter {
  if (updateInPlace(counter, applied)) return counter;
  const { check, outcomes, at, generation } = applied.receipt;
  const segments = [generation];
  check.rule.limits.forEach((limit, position) => {
    const { resetMs } = outcomes[position];
    const state = applied.states[position];
    if (resetMs > 0) segments.push(limit.id, at + resetMs, state.length, ...state);
  });
  // Unlike push, concat leaves no spare capacity in an array that is kept.
  return segments.concat(otherSegments(counter, check.rule.limits, at, applied.blockedMs));
}

export function withBlock(counter: Counter, now: number, blockMs: number): Counter {
  return [counter[0]].concat(otherSegments(counter, [], now, blockMs));
}

export function expiryOf(counter: Counter): number {
  let latest = 0;
  for (let from = FIRST_SEGMENT; from < counter.length; from = segmentEnd(counter, from)) {
    latest = Math.max(latest, counter[from + 1]);
  }
  return latest;
}
