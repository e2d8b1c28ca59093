// Applies one check to one counter. Twin of lua/counter.lua.
import type { Taken } from '../../core/algorithm.js';
import type { LimitOutcome } from '../../core/decision.js';
import type { Rule } from '../../core/limit.js';
import {
  outcomeOf,
  receiptOf,
  type Check,
  type Receipt,
  type Settlement,
} from '../../core/store.js';
import {
  arranged,
  blockedFor,
  FIRST_SEGMENT,
  segmentEnd,
  stateStart,
  withStep,
  type Counter,
} from './segments.js';

/** What a check or a settlement asks of a counter. */
export interface Order extends Settlement {
  readonly taken: Taken | undefined;
}

export interface Settled {
  readonly counter: Counter;
  readonly receipt: Receipt;
}

/**
 * Charges an arranged counter under the limits from `position` on, and fills in their outcomes. Gives
 * the counter, which may be a new one, or changes nothing and gives nothing if a limit has to wait.
 */
export function charge(
  counter: Counter,
  rule: Rule,
  order: Order,
  now: number,
  outcomes: LimitOutcome[],
  position = 0,
  from = FIRST_SEGMENT,
): Counter | undefined {
  const limit = rule.limits[position];
  const { taken } = order;
  const end = segmentEnd(counter, from);
  const amount = limit.concurrent ? order.slots : order.cost;
  const step = limit.algorithm.decide(counter, stateStart(from), end, now, limit, amount, taken);
  if (step.retryAfterMs > 0 && !taken) return undefined;

  const isLast = position + 1 === rule.limits.length;
  const charged = isLast ? counter : charge(counter, rule, order, now, outcomes, position + 1, end);
  outcomes[position] = outcomeOf(rule, limit, now, step.retryAfterMs, step.remaining, step.resetMs);
  return charged && withStep(charged, from, step, now);
}

/** The figures as they stand, and whether the cost would fit. */
export function standing(stored: Counter, check: Check, now: number): Receipt {
  const { rule } = check;
  const counter = arranged(stored, rule.limits, now, 0);
  let end = FIRST_SEGMENT;
  const outcomes = rule.limits.map((limit) => {
    const from = stateStart(end);
    end = segmentEnd(counter, end);
    const step = limit.algorithm.decide(
      counter,
      from,
      end,
      now,
      limit,
      limit.concurrent ? 1 : check.cost,
    );
    const { remaining, resetMs } =
      step.retryAfterMs > 0 ? step : limit.algorithm.decide(counter, from, end, now, limit, 0);
    return outcomeOf(rule, limit, now, step.retryAfterMs, remaining, resetMs);
  });
  return receiptOf(check, outcomes, rule.blockMs > 0 ? blockedFor(stored, now) : 0, now, stored[0]);
}

/** Corrects an earlier charge in a copy of the counter. */
export function settled(
  stored: Counter,
  earlier: Pick<Receipt, 'check' | 'at' | 'generation'>,
  { cost, slots }: Settlement,
  now: number,
): Settled {
  const { check, at } = earlier;
  const { rule } = check;
  let blockedMs = blockedFor(stored, now);
  if (earlier.generation !== stored[0]) {
    // The counter was reset since, so it holds nothing to give back.
    cost = Math.max(0, cost);
    slots = Math.max(0, slots);
  } else if (blockedMs > 0 && cost < 0 && cost === -check.cost) {
    // If the refusal that began the block counted this charge, it should never have happened.
    const age = now + blockedMs - rule.blockMs - at;
    if (rule.limits.every((limit) => age < limit.window)) blockedMs = 0;
  }

  const order = { cost, slots, taken: { at, cost: check.cost } };
  const outcomes = new Array<LimitOutcome>(rule.limits.length);
  const copy = arranged(stored, rule.limits, now, blockedMs);
  return {
    counter: charge(copy, rule, order, now, outcomes) as Counter,
    receipt: receiptOf(check, outcomes, rule.blockMs > 0 ? blockedMs : 0, now, stored[0]),
  };
}
