import { splitSpending } from '../../../model/credits.js';
import { MAX_REQUEST_WEIGHT, type Limit } from '../../../model/limit.js';
import type { Counter } from '../../counters/counter.js';
import {
  Action,
  AlgorithmFailure,
  Unconfirmed,
  type Operation,
  type OperationResult,
} from './operation.js';
import type { BatchRecord } from './records.js';
import { malformed, ONE_BY_ONE, type Reply } from './reply.js';

/** Enough for any one request, and small enough that Node prepares one batch while Redis runs another. */
export const MAX_LOAD = 34;
/** A repeated check costs Redis nothing unless it is refused, so it adds less to the load. */
const REPEAT_LOAD = 0.5;
/** Under these algorithms, the answers to equal charges at one moment differ only in `remaining`. */
const REPEATABLE = ['sliding-log', 'sliding-window', 'fixed-window', 'concurrent'];

function isRepeatable({ algorithm }: Limit): boolean {
  return REPEATABLE.includes(algorithm.name);
}

function isLoneConsume({ action, checks }: Operation): boolean {
  return action === Action.consume && checks.length === 1;
}

/** If all of the repeats fit, Redis answers only the last. The earlier answers follow from that one. */
function readRepeated(reply: Reply, operations: readonly Operation[]): boolean {
  if (reply.skip(ONE_BY_ONE)) return operations.every(({ checks }) => reply.answer(checks[0]));
  const [last] = operations[operations.length - 1].checks;
  if (!reply.answer(last, last.cost * operations.length)) return false;
  for (let index = 0, later = operations.length - 1; later > 0; index++, later--)
    operations[index].checks[0].answerBefore(last, later * last.cost, later);
  if (!last.credits) return true;
  // So far each has the credits that were spent up to it. It must be able to refund only its own.
  for (const { checks } of operations)
    checks[0].credits &&= splitSpending(checks[0].credits, last.cost)[1];
  return true;
}

/**
 * The operations for one run of the decision script. An empty batch is a health probe, or else an
 * inquiry: it asks for the reply to an earlier batch that went unanswered.
 */
export class Batch {
  /** The number of checks, with the repeats. */
  size = 0;
  /** The script's keys, each once. */
  readonly counters: Counter[] = [];
  /** The operations, except those that repeat an earlier one. */
  readonly operations: Operation[] = [];
  /** For each check of those operations, the index of its counter. */
  readonly keyIndexes: number[] = [];
  /** Set if the script needs the keys of lua/filing.lua: the counters that may have past usage. */
  filed: Counter[] | undefined = undefined;
  failure: Error | undefined = undefined;
  record: BatchRecord | undefined;
  /** When it was last sent, by `performance.now()`. It is -1 until then. */
  sentAt = -1;
  /** Whether it was sent before, on a connection that was lost. That attempt may have run. */
  isResent = false;
  /** Tells the sender of a probe or an inquiry that it has ended. */
  onEnd: ((failure: Error | undefined) => void) | undefined = undefined;
  load = 0;
  private weight = 0;
  /** For each counter, its hash slot and the latest operation that touches it. */
  private readonly hashSlots: number[] = [];
  private readonly latestOperations: Operation[] = [];

  /** @param inquiresAbout An unanswered batch, whose recorded reply this one asks for. */
  constructor(readonly inquiresAbout?: Batch) {
    this.record = inquiresAbout?.record;
  }

  get allOperations(): Operation[] {
    return this.operations.flatMap((operation) => operation.repeats ?? operation);
  }

  /** Returns false if the batch has no room. An empty batch takes any operation. */
  add(operation: Operation): boolean {
    const { checks } = operation;
    // A refund costs more for each lot of credits that it may return.
    let weight = operation.charge?.credits?.spent.length ?? 0;
    for (let index = 0; index < checks.length; index++) weight += checks[index].rule.weight;
    const fits =
      this.load + checks.length <= MAX_LOAD && this.weight + weight <= MAX_REQUEST_WEIGHT;
    if (!fits && this.size > 0) return false;

    operation.sentIn = this;
    this.size += checks.length;
    const first = this.indexOf(checks[0].counter);
    const repeats =
      first < this.latestOperations.length && this.repeat(this.latestOperations[first], operation);
    this.load += repeats ? REPEAT_LOAD : checks.length;
    this.weight += repeats ? REPEAT_LOAD * weight : weight;
    if (repeats) return true;

    for (let index = 0; index < checks.length; index++) {
      const key = index === 0 ? first : this.indexOf(checks[index].counter);
      const { action } = operation;
      // The second check of a settlement names its id.
      if (action === Action.adjust || (action === Action.settle && index > 0)) this.filed ??= [];
      else if (checks[index].rule.keepMs > 0 || action === Action.tidy)
        this.file(this.counters[key]);
      this.latestOperations[key] = operation;
      this.keyIndexes.push(key);
    }
    this.operations.push(operation);
    return true;
  }

  /** Answers each operation's checks. Throws if the reply does not fit this batch. */
  read(reply: Reply): void {
    if (this.inquiresAbout && reply.bytesLeft > 0) return this.inquiresAbout.read(reply);
    for (const operation of this.operations) {
      const { action, checks, repeats } = operation;
      let isAnswered = true;
      if (repeats) isAnswered = readRepeated(reply, repeats);
      else if (action === Action.consume)
        for (const check of checks) isAnswered &&= reply.answer(check);
      else if (action <= Action.settle) isAnswered = reply.answer(checks[0]);
      else if (action === Action.adjust)
        isAnswered = (operation.adjusted = reply.adjusted()) !== undefined;
      operation.isAnswered = isAnswered;
      if (isAnswered) continue;
      this.failure = new AlgorithmFailure(`a Lua algorithm failed for '${checks[0].rule.policy}'`);
      for (const failed of repeats ?? [operation]) failed.failure = this.failure;
    }
    if (reply.bytesLeft > 0) throw malformed();
  }

  /** @param inquiry Given if Redis may have run the batch. It resolves to whether that is known. */
  fail(error: Error, inquiry?: Promise<boolean>): void {
    this.failure = error;
    for (const first of this.operations) {
      first.isAnswered = false;
      for (const operation of first.repeats ?? [first]) {
        const result = inquiry?.then((known): OperationResult => {
          if (!known) return 'unknown';
          return first.isAnswered ? operation.checks : 'not run';
        });
        operation.failure = result ? new Unconfirmed(error, result) : error;
      }
    }
    this.end();
    // The requests have gone on without Redis, so the inquiry writes its answers to copies.
    for (const operation of this.allOperations)
      operation.checks = operation.checks.map((check) => check.unanswered());
  }

  end(): void {
    for (const operation of this.operations) {
      if (operation.repeats) for (const repeat of operation.repeats) repeat.end();
      else operation.end();
    }
    this.onEnd?.(this.failure);
  }

  private file(counter: Counter): void {
    this.filed ??= [];
    if (!this.filed.includes(counter)) this.filed.push(counter);
  }

  /** Comparing a few small numbers is quicker than a map that is built for each batch. */
  private indexOf(counter: Counter): number {
    const { hashSlots, counters } = this;
    const { hashSlot, name, group } = counter;
    for (let index = 0; index < hashSlots.length; index++) {
      if (hashSlots[index] !== hashSlot) continue;
      if (counters[index].group === group && counters[index].name === name) return index;
    }
    hashSlots.push(hashSlot);
    return counters.push(counter) - 1;
  }

  /** Merges `operation` into an equal earlier one if it can, so that a hot caller costs Redis one check. */
  private repeat(first: Operation, operation: Operation): boolean {
    const { rule, cost } = operation.checks[0];
    const [earlier] = first.checks;
    if (earlier.rule !== rule || earlier.cost !== cost) return false;
    if (!isLoneConsume(first) || !isLoneConsume(operation)) return false;
    if (!first.repeats && !rule.limits.every(isRepeatable)) return false;
    (first.repeats ??= [first]).push(operation);
    return true;
  }
}
