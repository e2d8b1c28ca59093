// Packs a batch into the script's one binary argument. lua/batch.lua describes the format.
import { Buffer } from 'node:buffer';
import type { Settlement } from '../../../model/answer.js';
import { afterRefund } from '../../../model/credits.js';
import { type Limit, type Rule } from '../../../model/limit.js';
import { billedIn, billingPeriodsOf } from '../../../model/usage-row.js';
import type { Check } from '../../check.js';
import type { Batch } from './batch.js';

const HEADER_SIZE = 39;
const CHECK_SIZE = 7;
const LOT_SIZE = 12;
const USE_SIZE = 16;
const LimitKind = { plain: 0, monthly: 1, concurrent: 2, withPeriods: 3, soft: 4, provisional: 8 };
const RuleKind = { keepsUsage: 1, unsure: 2, grows: 4 };
const OperandKind = { plain: 0, settlement: 1, pause: 2 };
const NO_TEST_TIME = -1;

/** The bound on a batch's weight keeps it within this size, so a position fits in two bytes. */
const buffer = Buffer.alloc(2 ** 16);
const view = new DataView(buffer.buffer, buffer.byteOffset, buffer.length);
/** Where the next field goes. */
let end = 0;

function appendDouble(value: number): void {
  view.setFloat64(end, value, true);
  end += 8;
}

function appendRule(rule: Rule, now: number): void {
  const { limits, keepMs, unsure, blocks } = rule;
  appendDouble(rule.blockMs);
  buffer[end++] = rule.credited + 1;
  buffer[end++] =
    (keepMs ? RuleKind.keepsUsage : 0) +
    (unsure ? RuleKind.unsure : 0) +
    (blocks ? RuleKind.grows : 0);
  buffer[end++] = limits.length;
  if (blocks) {
    buffer[end++] = blocks.length;
    blocks.forEach(appendDouble);
  }
  if (keepMs) {
    const periods = billingPeriodsOf(rule);
    appendDouble(keepMs);
    buffer[end++] = billedIn(rule) + 1;
    for (const boundary of periods.days.around(now)) appendDouble(boundary);
    for (const boundary of periods.around(now)) appendDouble(boundary);
  }
  for (const limit of limits) {
    appendDouble(limit.id);
    appendDouble(limit.quota);
    appendDouble(limit.burst);
    appendDouble(limit.maxEntries);
    appendDouble(limit.slice);
    let kind = limit.concurrent ? LimitKind.concurrent : LimitKind.plain;
    if (limit.monthly) kind = LimitKind.monthly;
    if (limit.periods) kind = LimitKind.withPeriods;
    if (limit.soft) kind += LimitKind.soft;
    if (limit.provisional) kind += LimitKind.provisional;
    buffer[end++] = kind;
    if (limit.periods) for (const boundary of limit.periods.around(now)) appendDouble(boundary);
  }
}

/** An operand is what a check's action works with: a cost, a grant, or the start of a settlement. */
function appendOperand(amount: number, time: number, kind = OperandKind.plain): void {
  appendDouble(amount);
  appendDouble(time);
  buffer[end++] = kind;
}

function appendSettlement(settlement: Settlement, charge: Check): void {
  const { cost, slots, madeAt = Infinity, blockedUntil = 0, paid = 0, pauses, id } = settlement;
  appendOperand(cost, madeAt, pauses ? OperandKind.pause : OperandKind.settlement);
  [slots, blockedUntil, paid, id?.ttlMs ?? 0].forEach(appendDouble);
  [charge.chargedAt, charge.cost, charge.generation, charge.stamp].forEach(appendDouble);

  const returnedLots = charge.credits ? afterRefund(charge.credits, cost)[1] : [];
  end = buffer.writeUInt16LE(LOT_SIZE * returnedLots.length, end);
  for (const { expiresAt, amount } of returnedLots) {
    end = buffer.writeUIntLE(expiresAt, end, LOT_SIZE / 2);
    end = buffer.writeUIntLE(amount, end, LOT_SIZE / 2);
  }
  const { uses = [[Infinity, cost]] } = settlement;
  end = buffer.writeUInt16LE(USE_SIZE * uses.length, end);
  for (const use of uses) use.forEach(appendDouble);
}

function appendNames({ counters }: Batch): void {
  counters.forEach(({ label }, index) => {
    if (label === undefined) return;
    buffer[end] = index + 1;
    const size = buffer.write(label, end + 3);
    end = buffer.writeUInt16LE(size, end + 1) + size;
  });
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

/** Returns the index of a rule, and adds the rule if it is new. Rules with equal limits share one. */
function indexAmong(rules: Rule[], wanted: Rule): number {
  const { limits, blockMs, credited, keepMs, unsure } = wanted;
  for (let index = 0; index < rules.length; index++) {
    const known = rules[index];
    if (known === wanted) return index;
    let isSame =
      known.blockMs === blockMs &&
      known.blocks === wanted.blocks &&
      known.credited === credited &&
      known.keepMs === keepMs &&
      known.billed === wanted.billed &&
      known.unsure === unsure &&
      known.limits.length === limits.length;
    for (let position = 0; isSame && position < limits.length; position++)
      isSame = isSameLimit(known.limits[position], limits[position]);
    if (isSame) return index;
  }
  return rules.push(wanted) - 1;
}

/**
 * Returns a view that the next call overwrites. Indexes and positions count from 1, as Lua does.
 * @param now Redis's time, near enough to choose the billing periods to send.
 * @param lostTouchAt When Redis may last have lost data, on its clock.
 */
export function packBatch(
  batch: Batch,
  now: number,
  deadline: number,
  lostTouchAt: number,
  testTime = NO_TEST_TIME,
): Uint8Array {
  const { record, operations, keyIndexes, isResent, counters, filed } = batch;
  const checksEnd = HEADER_SIZE + keyIndexes.length * CHECK_SIZE;
  const rules: Rule[] = [];
  let checkCount = 0;
  let latestCost: number | undefined;
  let operandAt = 0;
  end = checksEnd;
  for (const { action, checks, repeats, operand, charge } of operations) {
    for (let index = 0; index < checks.length; index++, checkCount++) {
      const { rule, cost } = checks[index];
      // Neighbouring checks with the same cost share an operand.
      if (operand ? index === 0 : cost !== latestCost) {
        operandAt = end + 1;
        latestCost = operand ? undefined : cost;
        if (!operand) appendOperand(cost, Infinity);
        else if ('amount' in operand) appendOperand(operand.amount, operand.expiresAt);
        else appendSettlement(operand, charge as Check);
      }
      let at = HEADER_SIZE + checkCount * CHECK_SIZE;
      buffer[at++] = action;
      buffer[at++] = checks.length - index - 1;
      buffer[at++] = repeats?.length ?? 1;
      buffer[at++] = keyIndexes[checkCount] + 1;
      buffer[at++] = indexAmong(rules, rule) + 1;
      view.setUint16(at, operandAt);
    }
  }
  const rulesAt = end + 1;
  for (const rule of rules) appendRule(rule, testTime < 0 ? now : testTime);
  if (filed) appendNames(batch);
  const packed = new Uint8Array(buffer.buffer, buffer.byteOffset, end);

  // The head is written last, since it says where the other parts are.
  end = 0;
  appendDouble(record?.number ?? 0);
  appendDouble(deadline);
  appendDouble(testTime);
  buffer[end++] = rules.length;
  end = buffer.writeUInt16LE(checksEnd, end);
  end = buffer.writeUInt16LE(rulesAt, end);
  buffer[end++] = Number(isResent);
  buffer[end++] = counters.length + (record || counters.length === 0 ? 1 : 0);
  appendDouble(lostTouchAt);
  return packed;
}
