import { NO_GENERATION, outcomeOf, refOf, type Settlement } from '../../../model/answer.js';
import { sumOf } from '../../../model/credits.js';
import type { Fleet } from '../../../model/fleet.js';
import { inSameRows } from '../../../model/usage-row.js';
import { Check } from '../../check.js';
import type { CounterTable } from '../../counters/counter-table.js';
import type { Counter } from '../../counters/counter.js';
import { MemoryStore } from '../../memory/memory-store.js';
import { AlgorithmFailure, Unconfirmed } from '../batch/operation.js';
import { PendingWrite } from '../write-back/pending-write.js';
import type { WriteBack } from '../write-back/write-back.js';
import { shareOfRule, startFromLastAnswer } from './local-share.js';

/** The wait that a client is told. Redis is probed several times a second. */
const RETRY_MS = 1000;

/** A settlement that adds usage does not have to find its earlier charge in Redis. */
export function addsUsage({ cost, slots, pauses = false }: Settlement): boolean {
  return cost > 0 || slots > 0 || pauses;
}

function countsLocally({ rule }: Check): boolean {
  return rule.outage === 'local' || rule.outage === 'split';
}

function isBlock({ blockedUntil, pauses }: PendingWrite): boolean {
  return blockedUntil > 0 && !pauses;
}

/**
 * Copies the fallback's answer. A cost that is too large only for this instance's share fits when
 * Redis is back.
 */
function answerDegraded(check: Check, local: Check): Check {
  check.answerAs(local);
  if (local.isRepeat) check.isRepeat = true;
  if (local.startsBlock) check.startsBlock = true;
  check.source = 'fallback';
  check.outcomes = local.outcomes.map((outcome, position) => {
    const fitsQuota = Math.max(1, check.cost) <= check.rule.limits[position].burst;
    return outcome.retryAfterMs === Infinity && fitsQuota
      ? { ...outcome, retryAfterMs: RETRY_MS }
      : outcome;
  });
  return check;
}

/** Answers under the modes 'allow' and 'deny'. */
function answerUncounted(check: Check, now: number): Check {
  const { rule } = check;
  const wait = rule.outage === 'deny' ? RETRY_MS : 0;
  const waits = { retryAfterMs: wait, resetMs: wait, refillMs: wait };
  const outcomes = rule.limits.map((limit) =>
    outcomeOf(rule, limit, now, { ...waits, remaining: wait > 0 ? 0 : limit.burst }),
  );
  check.answer(outcomes, 0, now, 0);
  check.source = 'none';
  return check;
}

/**
 * Decides by each rule's outage mode, and records the result for write-back. A `failure` parameter is
 * the error of an operation that has just tried Redis, and which may have run there.
 */
export class Outage {
  private readonly fallback: MemoryStore;

  constructor(
    private readonly table: CounterTable,
    private readonly writeBack: WriteBack,
    private readonly fleet: Pick<Fleet, 'clock' | 'instances' | 'events'>,
  ) {
    this.fallback = new MemoryStore(table, fleet);
  }

  consume(checks: readonly Check[], failure?: Error): boolean {
    const allowed = this.decide(checks);
    if (failure instanceof AlgorithmFailure) return allowed;
    // This decision is the one that counts, so undo the failed operation if Redis did charge it.
    if (failure instanceof Unconfirmed) {
      this.writeBack.whenKnown(failure, (charges) => {
        if (typeof charges !== 'string' && charges.every(({ fits }) => fits))
          for (const charge of charges) this.undo(charge);
      });
    }
    for (const check of checks) {
      if (allowed) this.journalUse(check, { cost: check.cost, slots: 1 });
      else this.journalBlock(check);
    }
    return allowed;
  }

  peek(check: Check): Check {
    this.writeBack.markOverdue(check.counter);
    if (!countsLocally(check)) return answerUncounted(check, this.fleet.clock());
    return answerDegraded(check, this.fallback.peek(this.localCheck(check)));
  }

  settle(charge: Check, settlement: Settlement, failure?: Error): Check {
    const { counter, rule, cost } = charge;
    const { journal } = this.writeBack;
    this.writeBack.markOverdue(counter);
    const settled = this.settleLocally(charge, settlement);
    if (rule.blockMs > 0 && settled.blockedMs === 0)
      journal.remove(counter, (write) => isBlock(write) && write.blockedUntil > settled.at);
    if (settled.isRepeat) return settled;
    if (addsUsage(settlement)) {
      this.journalUse(settled, settlement, failure, charge.chargedAt);
    } else if (charge.pendingWrite || charge.source === 'store') {
      const use = charge.pendingWrite?.current;
      const paid = sumOf(charge.credits?.spent ?? []);
      const refund = new PendingWrite(rule, settled.at, settlement, {
        cost,
        charge: use ?? refOf(charge),
        paid,
      });
      if (use?.state === 'waiting') journal.refund(counter, use, refund, paid);
      else this.writeBack.add(counter, refund, failure);
    }
    return settled;
  }

  /** Counts in the fallback a use that `sync` has admitted. */
  count(counter: Counter, use: PendingWrite): void {
    const settlement = { cost: use.cost, slots: 0, madeAt: use.at };
    const { credits } = this.settleLocally(new Check(counter, use.rule, 0), settlement);
    if (use.state === 'waiting') use.paid = sumOf(credits?.spent ?? []);
  }

  private decide(checks: readonly Check[]): boolean {
    const isDenied = checks.some(({ rule }) => rule.outage === 'deny');
    const counted = isDenied ? [] : checks.filter(countsLocally);
    for (const check of checks) {
      if (counted.includes(check)) this.writeBack.markOverdue(check.counter);
      else this.peek(check);
    }
    if (counted.length === 0) return !isDenied;
    const local = counted.map((check) => this.localCheck(check));
    const allowed = this.fallback.consume(local);
    counted.forEach((check, index) => answerDegraded(check, local[index]));
    return allowed;
  }

  private settleLocally(charge: Check, settlement: Settlement): Check {
    if (!countsLocally(charge)) return answerUncounted(charge.unanswered(), this.fleet.clock());
    const local = this.localCheck(charge).moveTo(charge);
    local.stamp = 0;
    // A charge that was admitted here is in the local count, even if that has been restarted from Redis since.
    if (charge.source !== 'store' || charge.generation === NO_GENERATION)
      local.generation = local.counter.segments ? local.counter.generation : NO_GENERATION;
    return answerDegraded(charge.unanswered(), this.fallback.settle(local, settlement));
  }

  /** The check that the fallback gets. Under 'split' its limits are this instance's share. */
  private localCheck(check: Check): Check {
    const instances = check.rule.outage === 'split' ? this.fleet.instances : 1;
    check.counter = this.table.current(check.counter);
    if (!check.counter.segments) startFromLastAnswer(check.counter, instances);
    return check.unanswered(shareOfRule(check.rule, instances));
  }

  private journalUse(
    check: Check,
    settlement: Settlement,
    failure?: Error,
    chargedAt?: number,
  ): void {
    const write = new PendingWrite(check.rule, settlement.madeAt ?? check.at, settlement);
    write.paid = sumOf(check.credits?.spent ?? []);
    if (chargedAt !== undefined && !inSameRows(check.rule, chargedAt, write.at))
      write.chargedAt = chargedAt;
    check.pendingWrite = write;
    this.writeBack.add(check.counter, write, failure);
  }

  /** Records only a block that has just begun here. One that came from Redis may have been reset there. */
  private journalBlock({ counter, rule, blockedMs, at, startsBlock }: Check): void {
    if (!startsBlock) return;
    // Redis counts each as a step, so it needs no more of them than the rule has lengths.
    const earlier = counter.pending?.filter((write) => isBlock(write) && write.rule === rule) ?? [];
    if (earlier.length >= (rule.blocks?.length ?? 1))
      this.writeBack.journal.remove(counter, (write) => write === earlier[0]);
    const block = { cost: 0, slots: 0, blockedUntil: at + blockedMs };
    this.writeBack.add(counter, new PendingWrite(rule, at, block));
  }

  private undo(charge: Check): void {
    const { counter, rule, cost, at } = charge;
    const refunds = { cost, charge: refOf(charge), paid: 0 };
    this.writeBack.add(counter, new PendingWrite(rule, at, { cost: -cost, slots: -1 }, refunds));
  }
}
