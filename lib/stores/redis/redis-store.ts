import { performance } from 'node:perf_hooks';
import type { Settlement } from '../../model/answer.js';
import { splitSpending, type Adjusted, type Adjustment } from '../../model/credits.js';
import { isConcurrency } from '../../model/decision.js';
import type { Fleet } from '../../model/fleet.js';
import type { StoredUsage } from '../../model/usage-row.js';
import { allOf, andThen, attempt, ignore, type MaybePromise } from '../../util/maybe-promise.js';
import { Check } from '../check.js';
import type { CounterTable } from '../counters/counter-table.js';
import type { Counter } from '../counters/counter.js';
import { SHORT_RESET, type Store } from '../store.js';
import { Leases } from './allowance/leases.js';
import { SyncAllowance } from './allowance/sync.js';
import { AnswerTracker } from './answer-tracker.js';
import type { Dispatcher } from './batch/dispatcher.js';
import { Action, actionFor, Operation, SlotMoving, withIdKey } from './batch/operation.js';
import { Books } from './books.js';
import type { RedisLink } from './link.js';
import { addsUsage, Outage } from './outage/outage.js';
import { RefusalCache } from './refusal-cache.js';
import { Journal } from './write-back/journal.js';
import { PendingWrite } from './write-back/pending-write.js';
import { WriteBack } from './write-back/write-back.js';

/** Whether a settlement may let a refused caller in. A released slot does so only if none was free before. */
function makesRoom({ cost, slots }: Settlement, { outcomes }: Check): boolean {
  if (cost < 0) return true;
  return slots < 0 && outcomes.some((outcome) => isConcurrency(outcome) && outcome.remaining <= 1);
}

/** Counts in Redis. `consume` shows the cases in which it decides in the process. */
export class RedisStore implements Store {
  readonly journal: Journal;
  readonly books: Books;
  private readonly writeBack: WriteBack;
  private readonly refusals: RefusalCache;
  private readonly tracker: AnswerTracker;
  private readonly sync: SyncAllowance;
  private readonly leases: Leases;
  private readonly outage: Outage;

  constructor(
    private readonly table: CounterTable,
    private readonly dispatcher: Dispatcher,
    private readonly link: RedisLink,
    private readonly fleet: Pick<Fleet, 'clock' | 'instances' | 'events'>,
  ) {
    const { channel, connection, testClock } = link;
    this.journal = new Journal(table, link);
    this.books = new Books(link, dispatcher, table, fleet.clock);
    this.refusals = new RefusalCache(testClock, channel);
    this.tracker = new AnswerTracker(dispatcher, fleet.clock);
    this.writeBack = new WriteBack(dispatcher, connection.deadlines, this.journal, fleet.clock, {
      answered: (operation, isComplete) => this.onSettled(operation, isComplete),
      overdue: (counter, use) => this.outage.count(counter, use),
    });
    this.outage = new Outage(table, this.writeBack, fleet);
    this.sync = new SyncAllowance(this.writeBack, dispatcher, fleet);
    this.leases = new Leases(this, table, testClock ?? ((): number => performance.now()), fleet);
    table.eviction = {
      isPinned: (counter) => counter.pending !== undefined || this.leases.byCounter.has(counter),
      evicted: (counter) => this.sync.evicted(counter),
    };
    channel.on('freed', (key, wasReset) => {
      if (key.endsWith(SHORT_RESET))
        this.onShortReset(table.find(key.slice(0, -SHORT_RESET.length)));
      else this.onFreed(table.find(key), wasReset);
    });
    channel.on('forgotten', (callerId) => table.ofCaller(callerId).forEach(this.drop));
    channel.on('manyFreed', () => this.refusals.forgetAll());
  }

  consume(checks: readonly Check[]): MaybePromise<boolean> {
    for (let index = 0; index < checks.length; index++)
      if (checks[index].counter.status !== 'used') this.list(checks[index]);
    const first = checks[0];
    const { counter, rule } = first;
    if (counter.cachedAnswers && this.refusals.recall(checks)) return false;
    const groups = checks.length > 1 ? this.split(checks) : undefined;
    if (groups) return this.consumeGroups(checks, groups);
    if (rule.sync && this.sync.admit(first, first.cost, rule.sync)) return true;
    if (rule.lease && this.leases.admit(first)) return true;
    if (this.dispatcher.of(counter).breaker.failure) return this.outage.consume(checks);
    return this.send(
      new Operation(Action.consume, checks, rule.lease ? this.onLeaseAnswer : this.onAnswer),
    );
  }

  /** Charges a chunk of quota for a lease. */
  buy(check: Check, onAnswer: () => boolean): Promise<boolean> | undefined {
    if (this.dispatcher.isDown(check.counter)) return undefined;
    return this.send(
      new Operation(Action.consume, [check], (operation) =>
        andThen(this.onAnswer(operation), onAnswer),
      ),
    );
  }

  peek(check: Check): Promise<Check> {
    const counter = this.list(check);
    const onEnd = (operation: Operation): Check => {
      if (operation.failure) return this.outage.peek(check);
      // A peek under other limits than the caller's own must not replace the last answer.
      if ((counter.lastRule ?? check.rule) === check.rule) this.tracker.note(operation);
      const unspent = this.leases.unspent(counter);
      if (unspent > 0 && check.fits) check.answerBefore(check, unspent, 0);
      return check;
    };
    return this.send(new Operation(Action.peek, [check], onEnd));
  }

  settle(given: Check, settlement: Settlement): MaybePromise<Check> {
    const charge = given.copy();
    const counter = this.list(charge);
    // Any change of cost makes a cached wait wrong.
    if (settlement.cost !== 0 || settlement.pauses) this.refusals.forget(counter);
    if (settlement.pauses) this.leases.refundAll(counter);
    const use = charge.pendingWrite?.current;
    const mayStayLocal = use && charge.source === 'store' && !settlement.id;
    const settled = mayStayLocal && this.sync.settle(charge, use, settlement.cost);
    if (settled) return settled;
    // A refund needs Redis's answer to the use that it corrects.
    const answer = addsUsage(settlement) ? undefined : use?.whenEnded();
    return andThen(answer, () => this.settleInRedis(charge, settlement));
  }

  async locate(charge: Check): Promise<void> {
    const use = charge.pendingWrite?.current;
    if (!use || charge.source !== 'store') return;
    this.writeBack.send(this.list(charge));
    await use.whenEnded();
    if (!charge.moveToConfirmedUse(charge.cost)) charge.source = 'fallback';
    else charge.credits &&= splitSpending(charge.credits, charge.cost)[1];
  }

  /** It fails without Redis, which alone knows whether the id has been seen before. */
  async adjust(check: Check, adjustment: Adjustment): Promise<Adjusted> {
    if (adjustment.amount > 0) await this.books.checkEviction();
    const counter = this.list(check);
    this.refusals.forget(counter);
    const onEnd = ({ failure, adjusted }: Operation): Adjusted => {
      if (failure) throw failure;
      // Announce a repeat too, since the answer to the first may have been lost.
      this.link.channel.announceFreed(counter.key);
      return adjusted as Adjusted;
    };
    const checks = withIdKey(check, adjustment.idKey, this.table);
    return this.send(new Operation(Action.adjust, checks, onEnd, adjustment));
  }

  reset(check: Check, mayWait?: boolean): Promise<void> {
    const counter = this.list(check);
    this.refusals.forget(counter);
    this.leases.refundAll(counter);
    this.leases.end(counter);
    const onEnd = ({ failure }: Operation): void => {
      if (!failure) return this.link.channel.announceFreed(counter.key, true);
      if (!mayWait) throw failure;
      this.onFreed(counter, true);
      const write = new PendingWrite(check.rule, this.fleet.clock(), { cost: 0, slots: 0 });
      write.resets = true;
      this.writeBack.add(counter, write, failure);
    };
    return this.send(new Operation(mayWait ? Action.clear : Action.reset, [check], onEnd));
  }

  resetShort(check: Check): Promise<void> {
    const counter = this.list(check);
    this.refusals.forget(counter);
    this.leases.refundAll(counter);
    const onEnd = ({ failure }: Operation): void => {
      if (failure) throw failure;
      this.link.channel.announceFreed(counter.key + SHORT_RESET, true);
      this.link.channel.announceFreed(counter.key);
    };
    return this.send(new Operation(Action.resetShort, [check], onEnd));
  }

  async pastUsage(counter: Counter): Promise<StoredUsage> {
    if (counter.pending) await this.reread(counter);
    return this.books.read(counter);
  }

  allUsage(prefix: string): AsyncIterable<StoredUsage> {
    return this.books.readAll(prefix);
  }

  forget(callerId: string): Promise<void> {
    return this.books.erase(callerId);
  }

  clear(): Promise<void> {
    this.journal.clear(this.fleet.clock());
    this.leases.byCounter.clear();
    this.refusals.forgetAll();
    this.table.clear();
    return this.dispatcher.deleteCounters();
  }

  async close(): Promise<void> {
    await this.leases.close();
    await this.writeBack.close();
    await this.books.close();
    await this.dispatcher.removeRecords();
    this.refusals.forgetAll();
    this.table.clear();
  }

  /** Has Redis answer for a counter again, after what this instance has yet to write back. */
  private reread(counter: Counter): Promise<Check> | undefined {
    const rule = counter.lastRule ?? counter.pending?.[0].rule;
    return rule && this.peek(new Check(counter, rule, 0));
  }

  private list(check: Check): Counter {
    check.counter = this.table.list(check.counter);
    return check.counter;
  }

  /** Sends an operation, after the pending writes of its counters. */
  private send<T>(operation: Operation<MaybePromise<T>>): Promise<T> {
    const { checks } = operation;
    for (let index = 0; index < checks.length; index++)
      if (checks[index].counter.pending) this.writeBack.send(checks[index].counter);
    return new Promise((resolve, reject) => {
      operation.resolve = resolve;
      operation.reject = reject;
      this.dispatcher.submit(operation);
    });
  }

  private readonly onAnswer = (operation: Operation): MaybePromise<boolean> => {
    const { checks, failure } = operation;
    if (failure instanceof SlotMoving) {
      const oneByOne = checks.map((check) => [check]);
      return this.consumeGroups(checks, oneByOne);
    }
    if (failure) return this.outage.consume(checks, failure);
    this.tracker.note(operation);
    let allowed = true;
    for (const { fits } of checks) allowed &&= fits;
    if (!allowed) this.refusals.remember(checks, operation.sentIn?.sentAt ?? 0);
    else for (const { counter } of checks) if (counter.cachedAnswers) this.refusals.drop(counter);
    return allowed;
  };

  private readonly onLeaseAnswer = (operation: Operation): MaybePromise<boolean> => {
    const check = operation.checks[0];
    const allowed = this.onAnswer(operation);
    if (!this.leases.admitAfterAnswer(check)) return allowed;
    this.refusals.drop(check.counter);
    return true;
  };

  /**
   * Groups checks by queue. A check under `sync` or a lease is a group of its own. Undefined means
   * one group.
   */
  private split(checks: readonly Check[]): Check[][] | undefined {
    const keys = checks.map((check) =>
      check.rule.lease || check.rule.sync ? check : this.dispatcher.of(check.counter),
    );
    if (keys.every((key) => key === keys[0])) return undefined;
    return [...new Set(keys)].map((key) => checks.filter((_check, index) => keys[index] === key));
  }

  /** Charges the groups in parallel. If one is refused, the others are refunded. */
  private consumeGroups(checks: readonly Check[], groups: Check[][]): MaybePromise<boolean> {
    const askedAt = performance.now();
    return andThen(allOf(groups.map((group) => this.consume(group))), (allowed) => {
      if (!allowed.includes(false)) return true;
      for (const check of groups.filter((_group, index) => allowed[index]).flat()) {
        const refund = { cost: -check.cost, slots: check.rule.holdsSlot ? -1 : 0 };
        void attempt(() => this.settle(check, refund), ignore);
        check.answerBefore(check, check.cost, 1);
      }
      this.refusals.remember(checks, askedAt);
      return false;
    });
  }

  private settleInRedis(charge: Check, settlement: Settlement): MaybePromise<Check> {
    if (this.dispatcher.isDown(charge.counter)) return this.outage.settle(charge, settlement);
    // Redis can refund a charge that was admitted without it only after the write-back.
    const { pendingWrite, source = 'store' } = charge;
    const needsWriteBack = !addsUsage(settlement) && (pendingWrite || source !== 'store');
    if (needsWriteBack && !charge.moveToConfirmedUse(-settlement.cost))
      return this.outage.settle(charge, settlement);
    const settled = charge.unanswered();
    const onEnd = (operation: Operation): Check => {
      if (operation.failure) return this.outage.settle(charge, settlement, operation.failure);
      this.onSettled(operation, true);
      return settled;
    };
    const checks = withIdKey(settled, settlement.id?.key, this.table);
    const action = actionFor(charge, settlement);
    return this.send(new Operation(action, checks, onEnd, settlement, charge));
  }

  /**
   * A reset that is written back is announced as a refund, so that other instances keep their
   * pending writes.
   */
  private onSettled(operation: Operation, isComplete: boolean): void {
    const [check] = operation.checks;
    const isReset = operation.action === Action.clear;
    if (isReset || makesRoom(operation.operand as Settlement, check))
      this.link.channel.announceFreed(check.counter.key);
    if (isComplete && !isReset) this.tracker.note(operation);
  }

  /** A counter has had a refund, a grant or a reset, on this instance or another. */
  private onFreed(counter: Counter | undefined, wasReset = false): void {
    if (!counter) return;
    this.refusals.forget(counter);
    if (!wasReset) return this.tracker.refreshSoon(counter);
    this.tracker.forget(counter);
    this.journal.afterReset(counter);
    this.writeBack.send(counter);
  }

  /** The kept limits still need the pending writes. They go now, or a later use could merge with them. */
  private onShortReset(counter: Counter | undefined): void {
    if (!counter) return;
    this.refusals.forget(counter);
    this.leases.refundAll(counter);
    counter.staleUntil = counter.expiresAt;
    this.reread(counter)?.catch(ignore);
  }

  private readonly drop = (counter: Counter): void => {
    this.leases.end(counter);
    this.journal.remove(counter, () => true);
    this.onFreed(counter, true);
  };
}
