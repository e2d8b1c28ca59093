import { performance } from 'node:perf_hooks';
import type { Settlement } from '../../model/answer.js';
import type { Fleet } from '../../model/fleet.js';
import { splitSpending, type Grant, type GrantResult } from '../../model/credits.js';
import { isConcurrency } from '../../model/decision.js';
import { allOf, andThen, attempt, ignore, type MaybePromise } from '../../util/maybe-promise.js';
import { Allowance, owedBy } from './allowance/allowance.js';
import { estimate } from './allowance/estimate.js';
import { Leases, unspentIn } from './allowance/leases.js';
import { Check } from '../check.js';
import { Fallback } from './outage/fallback.js';
import { LastAnswers } from './last-answers.js';
import { Outage, takes } from './outage/outage.js';
import { Action, actionFor, Call, SlotMoving } from './batch/call.js';
import type { Channel } from './fleet/channel.js';
import type { BatchQueues } from './batch/batch-queues.js';
import type { RedisLink } from './link.js';
import { RefusalCache } from './refusal-cache.js';
import type { Store } from '../store.js';
import type { CounterTable } from '../counters/counter-table.js';
import { Listing, type Counter } from '../counters/counter.js';
import { PendingWrite } from './write-back/pending-write.js';
import { WriteBack, type WriteBackListener } from './write-back/write-back.js';

/** Nobody is waiting for a slot unless the last one had been taken. */
function frees({ cost, slots }: Settlement, { outcomes }: Check): boolean {
  if (cost < 0) return true;
  return slots < 0 && outcomes.some((outcome) => isConcurrency(outcome) && outcome.remaining <= 1);
}

/** Counts in Redis, and in the process where it may or has to. */
export class RedisStore implements Store {
  readonly writeBack: WriteBack;
  private readonly channel: Channel;
  private readonly refusals: RefusalCache;
  private readonly lastAnswers: LastAnswers;
  private readonly leases: Leases;
  private readonly allowance: Allowance;
  private readonly outage: Outage;

  constructor(
    private readonly table: CounterTable,
    private readonly queues: BatchQueues,
    { channel, testClock }: RedisLink,
    private readonly fleet: Pick<Fleet, 'clock' | 'instances'>,
    onDropped: WriteBackListener['dropped'],
  ) {
    this.channel = channel;
    this.refusals = new RefusalCache(testClock, channel);
    this.lastAnswers = new LastAnswers(queues, fleet.clock);
    this.writeBack = new WriteBack(queues, table, fleet.clock, {
      answered: (call, isWhole) => this.corrected(call, isWhole),
      stalled: (counter, use) => this.outage.count(counter, use),
      dropped: onDropped,
    });
    const fallback = new Fallback(table, fleet, (key) => channel.notifyFreed(key));
    this.outage = new Outage(fallback, this.writeBack);
    this.leases = new Leases(
      {
        buy: (check, onAnswer) =>
          queues.isDown(check.counter)
            ? undefined
            : this.ask([check], (call) => andThen(this.decided(call), onAnswer)),
        settle: (charge, settlement) => this.settle(charge, settlement),
        released: (counter) => table.list(counter),
      },
      testClock ?? ((): number => performance.now()),
      () => fleet.instances,
    );
    this.allowance = new Allowance(this.leases, this.writeBack, queues, fleet);
    table.rules = {
      isPinned: ({ owed, prepaid }) => owed !== undefined || prepaid !== undefined,
      evicted: (counter) => this.allowance.evicted(counter),
    };
    channel.onFreed((key, wasReset) => this.freed(table.find(key), wasReset));
    channel.onManyFreed(() => this.refusals.forgetAll());
  }

  /** A cached refusal; else an allowance; else, if Redis is down, the outage mode; else a batch. */
  consume(checks: readonly Check[]): MaybePromise<boolean> {
    for (let index = 0; index < checks.length; index++)
      if (checks[index].counter.listing !== Listing.used) this.list(checks[index]);
    const first = checks[0];
    if (first.counter.cachedAnswers && this.refusals.recall(checks)) return false;
    const parts = checks.length > 1 ? this.partsOf(checks) : undefined;
    if (parts) return this.consumeApart(checks, parts);
    if ((first.rule.sync ?? first.rule.lease) && this.allowance.admit(first, first.cost))
      return true;
    return this.ask(checks, first.counter.prepaid ? this.decidedUnderLease : this.decided);
  }

  peek(check: Check): Promise<Check> {
    const counter = this.list(check);
    this.writeBack.send(counter);
    const finish = (call: Call): Check => {
      if (call.failure) return this.outage.peek(check);
      // A peek may be under other limits than the caller's own, and then it replaces nothing.
      if ((counter.lastRule ?? check.rule) === check.rule) this.lastAnswers.note(call);
      const unspent = unspentIn(counter);
      if (unspent > 0 && check.fits) check.answerBefore(check, unspent, 0);
      return check;
    };
    return this.send(new Call(Action.peek, [check], finish));
  }

  settle(given: Check, settlement: Settlement): MaybePromise<Check> {
    const charge = given.copy();
    const counter = this.list(charge);
    // A debt lengthens the wait, and a refund that is on its way shortens it.
    if (settlement.cost !== 0 || settlement.pauses) this.refusals.forget(counter);
    if (settlement.pauses) this.leases.giveAllBack(counter);
    const use = charge.use?.holder;
    const local = use && charge.source === 'store' && this.settleLocally(charge, use, settlement);
    if (local) return local;
    const answer = use && !takes(settlement) ? this.writeBack.answerTo(use) : undefined;
    return andThen(answer, () => this.settleInRedis(charge, settlement));
  }

  /** Only Redis's answer says where a use that `sync` has admitted stands. */
  locate(charge: Check): MaybePromise<unknown> {
    const use = charge.use?.holder;
    if (!use || charge.source !== 'store') return undefined;
    this.writeBack.send(this.list(charge));
    return andThen(this.writeBack.answerTo(use), () => {
      const place = use.placeForRefund(charge.cost);
      if (!place) return void (charge.source = 'fallback');
      charge.moveTo(place).use = undefined;
      charge.credits &&= splitSpending(charge.credits, charge.cost)[1];
    });
  }

  /** It needs Redis, which alone knows whether the id has been granted. */
  grant(check: Check, grant: Grant): Promise<GrantResult> {
    const counter = this.list(check);
    this.refusals.forget(counter);
    this.writeBack.send(counter);
    const { idKey } = grant;
    const mark = idKey && new Check(this.table.mark(idKey, counter.hashSlot), check.rule, 0);
    const finish = (call: Call): GrantResult => {
      if (call.failure) throw call.failure;
      // Also for a repeat, since the answer to the first may have been lost.
      this.channel.announceFreed(counter.key);
      return call.granted as GrantResult;
    };
    return this.send(new Call(Action.grant, mark ? [check, mark] : [check], finish, grant));
  }

  reset(check: Check, mayWait?: boolean): Promise<void> {
    const counter = this.list(check);
    this.refusals.forget(counter);
    this.leases.giveAllBack(counter);
    this.leases.release(counter);
    this.writeBack.send(counter);
    const finish = ({ failure }: Call): void => {
      if (!failure) return this.channel.announceFreed(counter.key, true);
      if (!mayWait) throw failure;
      this.freed(counter, true);
      const entry = new PendingWrite(check.rule, this.fleet.clock(), { cost: 0, slots: 0 });
      entry.resets = true;
      this.writeBack.add(counter, entry, failure);
    };
    return this.send(new Call(Action.reset, [check], finish));
  }

  clear(): Promise<void> {
    this.writeBack.clear();
    this.refusals.forgetAll();
    this.table.clear();
    return this.queues.deleteCounters();
  }

  async close(): Promise<void> {
    await this.leases.close();
    await this.writeBack.close();
    await this.queues.removeRecords();
    this.queues.close();
    this.refusals.forgetAll();
    this.table.clear();
  }

  private list(check: Check): Counter {
    return (check.counter = this.table.list(check.counter));
  }

  private ask(
    checks: readonly Check[],
    finish: (call: Call) => MaybePromise<boolean>,
  ): MaybePromise<boolean> {
    if (this.queues.of(checks[0].counter).breaker.failure) return this.outage.consume(checks);
    for (let index = 0; index < checks.length; index++)
      if (checks[index].counter.owed) this.writeBack.send(checks[index].counter);
    return this.send(new Call(Action.consume, checks, finish));
  }

  private readonly decided = (call: Call): MaybePromise<boolean> => {
    const { checks, failure } = call;
    if (failure instanceof SlotMoving)
      return this.consumeApart(
        checks,
        checks.map((check) => [check]),
      );
    if (failure) return this.outage.consume(checks, failure);
    this.lastAnswers.note(call);
    let allowed = true;
    for (const { fits } of checks) allowed &&= fits;
    if (!allowed) this.refusals.remember(checks, call.sentIn?.sentAt ?? 0);
    else for (const { counter } of checks) if (counter.cachedAnswers) this.refusals.drop(counter);
    return allowed;
  };

  private readonly decidedUnderLease = (call: Call): MaybePromise<boolean> => {
    const [check] = call.checks;
    const allowed = this.decided(call);
    if (!this.leases.answered(check)) return allowed;
    this.refusals.drop(check.counter);
    return true;
  };

  private send<T>(call: Call<MaybePromise<T>>): Promise<T> {
    return new Promise((resolve, reject) => {
      call.resolve = resolve;
      call.reject = reject;
      this.queues.submit(call);
    });
  }

  /** Nothing if one script call can hold them all. A check with an allowance goes alone. */
  private partsOf(checks: readonly Check[]): Check[][] | undefined {
    const partOf = (check: Check): unknown =>
      check.rule.lease || check.rule.sync ? check : this.queues.of(check.counter);
    const first = partOf(checks[0]);
    if (checks.every((check) => partOf(check) === first)) return undefined;
    const parts = new Map<unknown, Check[]>();
    for (const check of checks)
      parts.set(partOf(check), [...(parts.get(partOf(check)) ?? []), check]);
    return [...parts.values()];
  }

  /** Charges the parts side by side, and refunds the others when one refuses. */
  private consumeApart(checks: readonly Check[], parts: Check[][]): MaybePromise<boolean> {
    const askedAt = performance.now();
    return andThen(allOf(parts.map((part) => this.consume(part))), (verdicts) => {
      if (!verdicts.includes(false)) return true;
      for (const check of parts.filter((_part, index) => verdicts[index]).flat()) {
        const refund = { cost: -check.cost, slots: check.rule.holdsSlot ? -1 : 0 };
        void attempt(() => this.settle(check, refund), ignore);
        check.answerBefore(check, check.cost, 1);
      }
      this.refusals.remember(checks, askedAt);
      return false;
    });
  }

  /** For a use that `sync` has admitted: a refund before it is sent, or more that the allowance covers. */
  private settleLocally(charge: Check, use: PendingWrite, { cost }: Settlement): Check | undefined {
    const { counter, rule } = charge;
    const settled = charge.askedAgain();
    if (cost >= 0) return rule.sync && this.allowance.admit(settled, cost) ? settled : undefined;
    const owed = owedBy(counter, rule);
    const isEstimable = owed < Infinity && (counter.lastRule ?? rule) === rule;
    if (use.state !== 'waiting' || !isEstimable) return void this.writeBack.send(counter);
    this.writeBack.reduce(counter, use, { cost, slots: 0 });
    estimate(settled, counter.lastAnswer, owed + cost, this.fleet.clock());
    return settled;
  }

  private settleInRedis(charge: Check, settlement: Settlement): MaybePromise<Check> {
    const { counter, use } = charge;
    if (this.queues.isDown(counter)) return this.outage.settle(charge, settlement);
    if (!takes(settlement) && (use || charge.source !== 'store')) {
      const place = use?.placeForRefund(-settlement.cost);
      // Its use has yet to reach Redis, or never will.
      if (!place) return this.outage.settle(charge, settlement);
      Object.assign(charge.moveTo(place), { use: undefined, source: 'store' });
    }
    this.writeBack.send(counter);
    const settled = charge.askedAgain();
    const finish = (call: Call): Check => {
      if (call.failure) return this.outage.settle(charge, settlement, call.failure);
      this.corrected(call, true);
      return settled;
    };
    return this.send(
      new Call(actionFor(charge, settlement), [settled], finish, settlement, charge),
    );
  }

  /** Other instances hear of a reset that is written back as of a refund, so they keep what they owe. */
  private corrected(call: Call, isWhole: boolean): void {
    const [check] = call.checks;
    const isReset = call.action === Action.reset;
    if (isReset || frees(call.order as Settlement, check))
      this.channel.announceFreed(check.counter.key);
    if (isWhole && !isReset) this.lastAnswers.note(call);
  }

  /** Something has been given back to a counter, here or by another instance. */
  private freed(counter: Counter | undefined, wasReset = false): void {
    if (!counter) return;
    this.refusals.forget(counter);
    if (!wasReset) return this.lastAnswers.outdate(counter);
    this.lastAnswers.forget(counter);
    this.writeBack.remove(counter, () => true);
  }
}
