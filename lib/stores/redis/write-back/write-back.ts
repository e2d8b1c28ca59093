import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Clock } from '../../../util/time.js';
import { Check } from '../../check.js';
import type { Counter } from '../../counters/counter.js';
import type { Dispatcher } from '../batch/dispatcher.js';
import {
  Action,
  actionFor,
  AlgorithmFailure,
  Operation,
  Unconfirmed,
  withIdKey,
  type OperationResult,
} from '../batch/operation.js';
import type { Deadlines } from '../connection/deadlines.js';
import { unsentUse, type Journal } from './journal.js';
import { PendingWrite } from './pending-write.js';
import { Schedule } from './schedule.js';

/** Background sending pauses at this many writes in flight, so that live checks get their turn. */
const MAX_IN_FLIGHT = 256;
/** A far Redis gets as many again for each step of its round trip, or the distance would cap the rate. */
const DISTANCE = { stepMs: 25, maxSteps: 15 };

interface WriteBackListener {
  /** Redis has run a write. `isComplete` means that its answer includes all that was decided in an outage. */
  answered(operation: Operation, isComplete: boolean): void;
  /** A use that `sync` has admitted cannot be sent now, so the outage mode has to count it. */
  overdue(counter: Counter, use: PendingWrite): void;
}

/**
 * Tells Redis what this instance has admitted and settled without it, under `sync` or in an outage.
 * A write is sent again only after Redis has said that it did not run it, so each counts once.
 */
export class WriteBack {
  private readonly schedule: Schedule;
  private inFlight = 0;
  private unconfirmedOperations = 0;
  private onIdle: (() => void) | undefined;
  private state: 'open' | 'closing' | 'closed' = 'open';

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly deadlines: Deadlines,
    readonly journal: Journal,
    private readonly clock: Clock,
    private readonly listener: WriteBackListener,
  ) {
    this.schedule = new Schedule(journal.overdueCounters, () => this.sendDue());
    dispatcher.health.on('recovered', () => this.schedule.retrySoon());
  }

  /** Records a use that is to be sent within `delayMs`. Returns undefined while Redis cannot keep up. */
  defer(
    { counter, rule }: Check,
    cost: number,
    now: number,
    delayMs: number,
  ): PendingWrite | undefined {
    if (this.state !== 'open') return undefined;
    const use = { at: now, cost, paid: 0, slots: 0 };
    const latest = unsentUse(counter, rule);
    if (latest?.merge(use, now)) return latest;
    if (this.journal.deferred >= this.journal.table.maxKeys || this.schedule.isBehind)
      return undefined;
    const write = new PendingWrite(rule, now, use);
    write.isDeferred = true;
    this.journal.add(counter, write, now);
    if (!latest) this.schedule.add(counter, delayMs);
    return write;
  }

  /** Records a write to send as soon as possible. `failure` is the error of a first try, if any. */
  add(counter: Counter, write: PendingWrite, failure?: Error): void {
    counter = this.journal.table.current(counter);
    if (write.isEmpty) {
      write.state = 'dropped';
    } else if (this.state === 'closed') {
      this.journal.reportDropped([write], 'the instance has closed');
    } else {
      // It must not be sent again until `failed` knows that the first try did not run.
      if (failure) write.state = 'sent';
      write.uses ??= [[this.dispatcher.now(), write.cost]];
      this.journal.add(counter, write, this.clock());
      if (failure) this.failed(counter, write, failure);
      else if (!this.dispatcher.isDown(counter)) this.schedule.retrySoon();
    }
  }

  /** Sends a counter's pending writes, so that Redis runs them before the next operation about that counter. */
  send(counter: Counter): void {
    if (!counter.pending) return;
    const isPaused = this.schedule.pausedPolicies.has(counter.pending[0].rule.policy);
    if (isPaused || this.dispatcher.isDown(counter)) return this.markOverdue(counter);
    const now = this.clock();
    if (this.journal.overdueCounters.has(counter))
      this.journal.remove(counter, (write) => write.isObsolete(now));
    let sent = 0;
    for (const write of counter.pending ?? []) {
      if (write.state !== 'waiting') continue;
      const operation = this.operationFor(counter, write, now);
      if (!operation) continue;
      write.state = 'sent';
      this.inFlight++;
      this.dispatcher.submit(operation);
      if (++sent === MAX_IN_FLIGHT) break;
    }
  }

  /** Hands a counter's deferred uses over to the outage mode. */
  markOverdue(counter: Counter): void {
    for (const write of counter.pending ?? []) {
      if (!write.isDeferred) continue;
      this.journal.markOverdue(counter, write);
      write.uses ??= [[this.dispatcher.now(), write.cost]];
      this.listener.overdue(counter, write);
    }
  }

  /** Calls `onResult` once Redis has said whether it ran an operation whose reply was lost. */
  whenKnown(failure: Unconfirmed, onResult: (result: OperationResult) => void): void {
    this.unconfirmedOperations++;
    void failure.result.then((result) => {
      this.unconfirmedOperations--;
      onResult(result);
    });
  }

  /** Writes back for as long as Redis keeps answering. */
  async close(): Promise<void> {
    const { journal } = this;
    this.state = 'closing';
    for (;;) {
      this.schedule.flush();
      if (this.inFlight > 0) await new Promise<void>((resolve) => (this.onIdle = resolve));
      const isDone = journal.overdue + journal.deferred + this.unconfirmedOperations === 0;
      if (isDone || !(await this.dispatcher.probeWhileClosing())) break;
      await nextTurn();
    }
    this.state = 'closed';
    journal.reportDropped(journal.clear(this.clock()), 'the instance is closing without Redis');
  }

  /** Returns undefined for a refund that has to wait until Redis has confirmed its charge. */
  private operationFor(counter: Counter, write: PendingWrite, now: number): Operation | undefined {
    const { rule, refunds, cost, slots, at, blockedUntil, pauses, uses, id } = write;
    const check = new Check(counter, rule, refunds?.cost ?? 0);
    const checks = withIdKey(check, id?.key, this.journal.table);
    const onEnd = (operation: Operation): void => this.ended(counter, write, operation);
    if (!refunds) {
      check.chargedAt = write.chargedAt ?? at;
      const paid = write.creditsOwed(now);
      const settlement = { cost, slots, blockedUntil, pauses, paid, madeAt: at, uses, id };
      const action = write.resets ? Action.clear : actionFor(check, settlement);
      return new Operation(action, checks, onEnd, settlement, check);
    }
    const { charge, paid } = refunds;
    const ref = charge instanceof PendingWrite ? charge.refForRefund(-cost, paid) : charge;
    if (!ref) return undefined;
    refunds.charge = ref;
    const refunded = check.unanswered().moveTo(ref);
    return new Operation(Action.settle, checks, onEnd, { cost, slots, id }, refunded);
  }

  private sendDue(): void {
    const steps = Math.floor(this.deadlines.roundTripMs / DISTANCE.stepMs);
    while (this.inFlight < MAX_IN_FLIGHT * (1 + Math.min(steps, DISTANCE.maxSteps))) {
      const counter = this.schedule.next();
      if (!counter) break;
      this.send(counter);
    }
    if (this.inFlight === 0) this.onIdle?.();
  }

  private ended(counter: Counter, write: PendingWrite, operation: Operation): void {
    this.inFlight--;
    if (operation.failure) {
      this.schedule.failed(write.rule.policy);
      this.markOverdue(counter);
      this.failed(counter, write, operation.failure);
    } else if (write.state === 'sent') {
      this.schedule.succeeded(write.rule.policy);
      write.confirm(operation.checks[0]);
      // A counter can have thousands of overdue writes, so those that were sent together leave together.
      if (
        write.isDeferred ||
        !counter.pending?.some(({ state, isDeferred }) => state === 'sent' && !isDeferred)
      )
        this.journal.remove(counter, ({ state }) => state === 'confirmed');
      const isComplete = counter.pending?.every(({ isDeferred }) => isDeferred) ?? true;
      this.listener.answered(operation, isComplete);
      if (!isComplete) this.schedule.retrySoon();
    }
    write.wakeWaiters();
    this.sendDue();
  }

  private failed(counter: Counter, write: PendingWrite, failure: Error): void {
    if (failure instanceof AlgorithmFailure) this.drop(counter, write, failure.message);
    else if (failure instanceof Unconfirmed)
      this.whenKnown(failure, (result) => this.resolve(counter, write, result));
    else this.resolve(counter, write, 'not run');
  }

  private resolve(counter: Counter, write: PendingWrite, result: OperationResult): void {
    if (write.state !== 'sent') return;
    if (result === 'unknown')
      return this.drop(counter, write, 'it cannot tell whether Redis got it');
    if (result === 'not run') write.state = 'waiting';
    else write.confirm(result[0]);
    if (!this.dispatcher.isDown(counter)) this.schedule.retrySoon();
  }

  private drop(counter: Counter, write: PendingWrite, reason: string): void {
    this.journal.remove(counter, (other) => other === write);
    this.journal.reportDropped([write], reason);
  }
}
