// The argument of lua/driver.lua.
import { Buffer } from 'node:buffer';
import { NO_GENERATION, type Settlement } from '../../../model/answer.js';
import { afterRefund, type Lot } from '../../../model/credits.js';
import type { Limit, Rule } from '../../../model/limit.js';
import type { Check } from '../../check.js';
import type { Batch } from './batch.js';
import type { Call } from './call.js';

const HEAD_SIZE = 29;
const CHECK_SIZE = 7;
const LimitKind = { plain: 0, monthly: 1, concurrent: 2, withEdges: 3, soft: 4, provisional: 8 };
const OrderKind = { plain: 0, settlement: 1, pause: 2 };
const NO_TEST_TIME = -1;
const NO_LOTS: readonly Lot[] = [];

/** The bound on a batch's weight keeps it within this, and so within the two bytes of a position. */
const scratch = Buffer.alloc(2 ** 16);
const view = new DataView(scratch.buffer, scratch.byteOffset, scratch.length);

// Each of these writes at `at`, and gives the position after what it has written.

function limit(limit: Limit, now: number, at: number): number {
  const { periods, monthly, concurrent, soft, provisional } = limit;
  view.setFloat64(at, limit.id, true);
  view.setFloat64(at + 8, limit.quota, true);
  view.setFloat64(at + 16, limit.burst, true);
  view.setFloat64(at + 24, limit.maxEntries, true);
  view.setFloat64(at + 32, limit.slice, true);
  const withoutEdges = monthly
    ? LimitKind.monthly
    : concurrent
      ? LimitKind.concurrent
      : LimitKind.plain;
  const marks = (soft ? LimitKind.soft : 0) + (provisional ? LimitKind.provisional : 0);
  scratch[at + 40] = (periods ? LimitKind.withEdges : withoutEdges) + marks;
  return periods ? doubles(periods.around(now), at + 41) : at + 41;
}

function rule({ limits, blockMs, credited }: Rule, now: number, at: number): number {
  view.setFloat64(at, blockMs, true);
  scratch[at + 8] = credited + 1;
  scratch[at + 9] = limits.length;
  at += 10;
  for (const each of limits) at = limit(each, now, at);
  return at;
}

function order(cost: number, time: number, kind: number, at: number): number {
  view.setFloat64(at, cost, true);
  view.setFloat64(at + 8, time, true);
  scratch[at + 16] = kind;
  return at + 17;
}

function doubles(numbers: readonly number[], at: number): number {
  for (let index = 0; index < numbers.length; index++, at += 8)
    view.setFloat64(at, numbers[index], true);
  return at;
}

function lots(returned: readonly Lot[], at: number): number {
  view.setUint16(at, 12 * returned.length, true);
  at += 2;
  for (const { expiresAt, amount } of returned)
    at = scratch.writeUIntLE(amount, scratch.writeUIntLE(expiresAt, at, 6), 6);
  return at;
}

function correction(settlement: Settlement, charge: Check | undefined, at: number): number {
  const { cost, slots, madeAt = Infinity, blockedUntil = 0, paid = 0, pauses } = settlement;
  at = order(cost, madeAt, pauses ? OrderKind.pause : OrderKind.settlement, at);
  view.setFloat64(at, slots, true);
  view.setFloat64(at + 8, blockedUntil, true);
  view.setFloat64(at + 16, paid, true);
  view.setFloat64(at + 24, charge ? charge.chargedAt : madeAt, true);
  view.setFloat64(at + 32, charge ? charge.cost : 0, true);
  view.setFloat64(at + 40, charge ? charge.generation : NO_GENERATION, true);
  return lots(charge?.credits ? afterRefund(charge.credits, cost)[1] : NO_LOTS, at + 48);
}

function ownOrder(own: NonNullable<Call['order']>, charge: Check | undefined, at: number): number {
  return 'amount' in own
    ? order(own.amount, own.expiresAt, OrderKind.plain, at)
    : correction(own, charge, at);
}

function isSameLimit(one: Limit, other: Limit): boolean {
  return (
    one.quota === other.quota &&
    one.id === other.id &&
    one.burst === other.burst &&
    one.maxEntries === other.maxEntries &&
    one.periods === other.periods &&
    one.monthly === other.monthly &&
    one.soft === other.soft &&
    one.provisional === other.provisional
  );
}

/** The index of a rule, which is added if it is new. Policies with the same limits share one. */
function indexAmong(rules: Rule[], wanted: Rule): number {
  const { limits, blockMs, credited } = wanted;
  for (let index = 0; index < rules.length; index++) {
    const known = rules[index];
    if (known === wanted) return index;
    let isSame =
      known.blockMs === blockMs &&
      known.credited === credited &&
      known.limits.length === limits.length;
    for (let position = 0; isSame && position < limits.length; position++)
      isSame = isSameLimit(known.limits[position], limits[position]);
    if (isSame) return index;
  }
  return rules.push(wanted) - 1;
}

/**
 * Gives a view that the next call overwrites.
 * @param now Near enough to Redis's time to tell which periods to send.
 */
export function packBatch(
  { ticket, calls, keyIndexes }: Batch,
  now: number,
  deadline: number,
  testTime = NO_TEST_TIME,
): Uint8Array {
  const ordersAt = HEAD_SIZE + keyIndexes.length * CHECK_SIZE;
  const rules: Rule[] = [];
  let at = HEAD_SIZE;
  let end = ordersAt;
  let checkCount = 0;
  let latestCost: number | undefined;
  let orderAt = 0;
  for (const { action, checks, repeats, order: own, charge } of calls) {
    for (let index = 0; index < checks.length; index++, at += CHECK_SIZE) {
      const { rule, cost } = checks[index];
      if (own || cost !== latestCost) {
        // Lua counts from 1.
        orderAt = end + 1;
        end = own ? ownOrder(own, charge, end) : order(cost, Infinity, OrderKind.plain, end);
        latestCost = own ? undefined : cost;
      }
      scratch[at] = action;
      scratch[at + 1] = checks.length - index - 1;
      scratch[at + 2] = repeats?.length ?? 1;
      scratch[at + 3] = keyIndexes[checkCount++] + 1;
      scratch[at + 4] = indexAmong(rules, rule) + 1;
      view.setUint16(at + 5, orderAt);
    }
  }

  view.setFloat64(0, ticket?.number ?? 0, true);
  view.setFloat64(8, deadline, true);
  view.setFloat64(16, testTime, true);
  scratch[24] = rules.length;
  view.setUint16(25, ordersAt, true);
  view.setUint16(27, end + 1, true);
  for (const each of rules) end = rule(each, testTime < 0 ? now : testTime, end);
  return new Uint8Array(scratch.buffer, scratch.byteOffset, end);
}
