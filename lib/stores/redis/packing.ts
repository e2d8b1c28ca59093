// The parts of lua/driver.lua's argument, as strings with one character for each byte.
import type { Rule } from '../../core/limit.js';
import { MAX_CHECKS_PER_REQUEST } from '../../core/store.js';

const DOUBLE = 8;
const MONTHLY = 1;
const CONCURRENT = 2;
/** Under these, charges made at one moment differ in nothing but what remains after each. */
const REPEATABLE = ['sliding-log', 'sliding-window', 'fixed-window', 'concurrent'];

export interface PackedRule {
  readonly bytes: string;
  readonly repeatable: boolean;
}

/** Room for a batch of nothing but settlements. */
const scratch = Buffer.alloc(MAX_CHECKS_PER_REQUEST * 5 * DOUBLE);
const packedRules = new WeakMap<Rule, PackedRule>();

export function packDoubles(numbers: readonly number[]): string {
  let length = 0;
  for (const number of numbers) length = scratch.writeDoubleLE(number, length);
  return scratch.toString('latin1', 0, length);
}

function pack({ limits, blockMs }: Rule): PackedRule {
  let bytes = packDoubles([blockMs]) + String.fromCharCode(limits.length);
  for (const limit of limits) {
    const { algorithm, id, quota, window, burst, slots, slice } = limit;
    const kind = limit.monthly ? MONTHLY : limit.concurrent ? CONCURRENT : 0;
    bytes += `${algorithm.name}\0${packDoubles([id, quota, window, burst, slots, slice])}${String.fromCharCode(kind)}`;
  }
  return {
    bytes,
    repeatable: limits.every(({ algorithm }) => REPEATABLE.includes(algorithm.name)),
  };
}

export function packRule(rule: Rule): PackedRule {
  let packed = packedRules.get(rule);
  if (!packed) packedRules.set(rule, (packed = pack(rule)));
  return packed;
}
