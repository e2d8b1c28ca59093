import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Settlement } from '../../../model/answer.js';
import type { Clock } from '../../../util/clock.js';
import { withBeyond } from '../../../model/credits.js';
import { outsideRequests } from '../../../util/outside-requests.js';
import { Check } from '../../check.js';
import {
  Action,
  actionFor,
  AlgorithmFailure,
  Call,
  Unconfirmed,
  type Fate,
} from '../batch/call.js';
import type { BatchQueues } from '../batch/batch-queues.js';
import type { CounterTable } from '../../counters/counter-table.js';
import type { Counter } from '../../counters/counter.js';
import { Backoff } from './backoff.js';
import { PendingWrite, listFrom } from './pending-write.js';
import { Journal, MAX_ENTRIES } from './journal.js';
import { Schedule } from './schedule.js';

/** No more are sent until some of these are answered, so a live check never waits behind more. */
const MAX_UNDER_WAY = 256;
const PAUSE_MS = 20;

export interface WriteBackListener {
  /** Redis has run an entry. `isWhole` says that its answer lacks nothing that was decided without it. */
  answered(call: Call, isWhole: boolean): void;
  /** A use that `sync` has admitted cannot be sent now, so the outage mode has to count it. */
  stalled(counter: Counter, entry: PendingWrite): void;
  /** @param policies One for each entry that Redis will never hear of. */
  dropped(policies: string[], reason: string): void;
}

/** Nothing for a refund whose use has yet to get its place in Redis. */
function callFor(
  counter: Counter,
  entry: PendingWrite,
  now: number,
  onEnd: (call: Call) => void,
): Call | undefined {
  const { rule, refunds, cost, slots, at, blockedUntil, pauses } = entry;
  const check = new Check(counter, rule, refunds?.cost ?? 0);
  if (refunds) {
    const { made } = refunds;
    const place = made instanceof PendingWrite ? made.placeForRefund(-cost) : made;
    if (!place) return undefined;
    refunds.made = place;
    return new Call(
      Action.settle,
      [check],
      onEnd,
      { cost, slots },
      check.askedAgain().moveTo(place),
    );
  }
  const paid = entry.creditsOwed(now);
  const settlement = { cost, slots, blockedUntil, pauses, paid, madeAt: at };
  if (entry.resets) return new Call(Action.reset, [check], onEnd, settlement);
  return new Call(actionFor(check, settlement), [check], onEnd, settlement);
}

function isConfirmed({ state }: PendingWrite): boolean {
  return state === 'confirmed';
}

function confirm(entry: PendingWrite, { chargedAt, generation, credits, outcomes }: Check): void {
  entry.state = 'confirmed';
  credits &&= withBeyond(credits, entry.cost, outcomes[entry.rule.credited]);
  entry.place = { chargedAt, generation, credits };
}

/**
 * Tells Redis what this instance has admitted and settled without it: under `sync`, or in an outage.
 * An entry is sent again only once Redis has said that it did not run it, so each counts once.
 */
export class WriteBack {
  private readonly journal: Journal;
  private readonly schedule = new Schedule(() => this.sendDue());
  private readonly backoff = new Backoff(() => this.retrySoon());
  /** Who waits for the end of an entry's call. */
  private readonly waiters = new Map<PendingWrite, (() => void)[]>();
  private retried: Counter[] = [];
  private underWay = 0;
  private unconfirmedCalls = 0;
  private onIdle: (() => void) | undefined;
  private timer: NodeJS.Timeout | undefined;
  private closing = false;
  private closed = false;

  constructor(
    private readonly queues: BatchQueues,
    private readonly table: CounterTable,
    private readonly clock: Clock,
    private readonly listener: WriteBackListener,
  ) {
    this.journal = new Journal(table, (entries) =>
      this.report(entries, `it holds at most ${MAX_ENTRIES}`),
    );
    queues.onBack(() => this.retrySoon());
  }

  /** The entries that wait for Redis to come back. */
  get size(): number {
    return this.journal.size;
  }

  /** Notes a use that is to be sent within `delayMs`. Gives nothing while Redis cannot keep up. */
  defer(
    { counter, rule }: Check,
    cost: number,
    now: number,
    delayMs: number,
  ): PendingWrite | undefined {
    const { journal, schedule } = this;
    const use = { at: now, cost, paid: 0, slots: 0 };
    const latest = journal.waitingUse(counter, rule);
    if (this.closing) return undefined;
    if (latest?.absorb(use, now)) return latest;
    if (journal.deferred >= this.table.maxKeys || schedule.isBehind) return undefined;
    const entry = new PendingWrite(rule, now, use);
    entry.isDeferred = true;
    journal.add(counter, entry, now);
    if (!latest) schedule.add(counter, delayMs);
    return entry;
  }

  /**
   * Notes something that Redis has to hear as soon as it can.
   * @param failure That of a first try to tell it.
   */
  add(counter: Counter, entry: PendingWrite, failure?: Error): PendingWrite {
    counter = this.table.current(counter);
    if (entry.isEmpty) entry.state = 'dropped';
    else if (this.closed) this.report([entry], 'the instance has closed');
    else {
      if (failure) entry.state = 'sent';
      this.journal.add(counter, entry, this.clock());
      if (failure) this.failed(counter, entry, failure);
      else if (!this.queues.isDown(counter)) this.retrySoon();
    }
    return entry;
  }

  /** Takes a refund off a use that has yet to be sent. */
  reduce(counter: Counter, use: PendingWrite, { cost, slots }: Settlement): void {
    use.cost += cost;
    use.paid = Math.max(0, use.paid + cost);
    use.slots += slots;
    if (use.isEmpty) this.journal.remove(counter, (entry) => entry === use);
  }

  remove(counter: Counter, goes: (entry: PendingWrite) => boolean): void {
    this.journal.remove(counter, goes);
  }

  /** Sends what a counter owes, so that Redis has it before the next call about that counter. */
  send(counter: Counter): void {
    if (!counter.owed) return;
    if (this.queues.isDown(counter) || this.backoff.isPaused(counter.owed.rule.policy))
      return this.stall(counter);
    const now = this.clock();
    if (this.journal.stalled.has(counter))
      this.journal.remove(counter, (entry) => entry.isDone(now));
    let sent = 0;
    for (let owed: PendingWrite | undefined = counter.owed; owed; owed = owed.next) {
      const entry = owed;
      const call =
        entry.state === 'waiting' &&
        callFor(counter, entry, now, (ended) => this.ended(counter, entry, ended));
      if (!call) continue;
      entry.state = 'sent';
      this.underWay++;
      this.queues.submit(call);
      if (++sent === MAX_UNDER_WAY) break;
    }
  }

  /** Hands a counter's deferred uses over to the outage mode. */
  stall(counter: Counter): void {
    for (const entry of listFrom(counter.owed)) {
      if (!entry.isDeferred) continue;
      this.journal.stall(counter, entry);
      this.listener.stalled(counter, entry);
    }
  }

  /** Resolves when the call that holds a deferred use has ended, either way. */
  answerTo(entry: PendingWrite): Promise<void> | undefined {
    if (!entry.isDeferred || entry.state !== 'sent') return undefined;
    return new Promise((wake) =>
      this.waiters.set(entry, [...(this.waiters.get(entry) ?? []), wake]),
    );
  }

  /** Calls `learn` when it is known what became of a call that got no answer. */
  whenKnown(failure: Error | undefined, learn: (fate: Fate) => void): void {
    if (!(failure instanceof Unconfirmed)) return;
    this.unconfirmedCalls++;
    void failure.fate.then((fate) => {
      this.unconfirmedCalls--;
      learn(fate);
    });
  }

  /** Gives the entries that still mattered. */
  clear(): PendingWrite[] {
    const now = this.clock();
    const left: PendingWrite[] = [];
    for (const counter of this.table.all())
      this.journal.remove(counter, (entry) => entry.isDone(now) || left.push(entry) > 0);
    return left;
  }

  /** Writes back for as long as Redis takes it. */
  async close(): Promise<void> {
    const { journal, schedule } = this;
    this.closing = true;
    schedule.hurry();
    for (;;) {
      this.backoff.resumeAll();
      await new Promise<void>((resolve) => {
        this.onIdle = resolve;
        schedule.addDue([...journal.stalled]);
      });
      const isDone = journal.size + journal.deferred + this.unconfirmedCalls === 0;
      if (isDone || !(await this.queues.lastChance())) break;
      await nextTurn();
    }
    this.closed = true;
    clearTimeout(this.timer);
    this.report(this.clear(), 'the instance is closing without Redis');
  }

  private sendDue(): void {
    while (this.underWay < MAX_UNDER_WAY) {
      const counter = this.schedule.nextDue();
      if (!counter) break;
      this.send(counter);
    }
    if (this.underWay === 0) this.onIdle?.();
  }

  /** Goes through the stalled counters once, after all that is due now. */
  private retrySoon(): void {
    if (this.timer || this.closed || this.journal.size === 0) return;
    const start = (): void => {
      this.timer = undefined;
      if (this.schedule.isDue(this.retried)) return this.retrySoon();
      this.schedule.addDue((this.retried = [...this.journal.stalled]));
    };
    this.timer = outsideRequests(() => setTimeout(start, PAUSE_MS).unref());
  }

  private ended(counter: Counter, entry: PendingWrite, call: Call): void {
    const { journal, backoff, waiters } = this;
    this.underWay--;
    if (call.failure) {
      backoff.failed(entry.rule.policy);
      this.stall(counter);
      this.failed(counter, entry, call.failure);
    } else if (entry.state === 'sent') {
      backoff.succeeded(entry.rule.policy);
      confirm(entry, call.checks[0]);
      journal.remove(counter, isConfirmed);
      const isWhole = !counter.owed || listFrom(counter.owed).every(({ isDeferred }) => isDeferred);
      this.listener.answered(call, isWhole);
      if (!isWhole) this.retrySoon();
    }
    if (waiters.size > 0) {
      for (const wake of waiters.get(entry) ?? []) wake();
      waiters.delete(entry);
    }
    this.sendDue();
  }

  private failed(counter: Counter, entry: PendingWrite, failure: Error): void {
    const drop = (reason: string): void => {
      this.journal.remove(counter, (other) => other === entry);
      this.report([entry], reason);
    };
    const learn = (fate: Fate): void => {
      if (entry.state !== 'sent') return;
      if (fate === 'unknown') return drop('it cannot tell whether Redis got it');
      if (fate === 'not run') entry.state = 'waiting';
      else confirm(entry, fate[0]);
      if (!this.queues.isDown(counter)) this.retrySoon();
    };
    if (failure instanceof AlgorithmFailure) drop(failure.message);
    else if (failure instanceof Unconfirmed) this.whenKnown(failure, learn);
    else learn('not run');
  }

  private report(entries: PendingWrite[], reason: string): void {
    const policies = entries.map(({ rule }) => rule.policy);
    if (policies.length > 0) this.listener.dropped(policies, reason);
  }
}
