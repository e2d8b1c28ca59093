import { refOf, type Settlement } from '../../../model/answer.js';
import { sumOf } from '../../../model/credits.js';
import { Check } from '../../check.js';
import type { Fallback } from './fallback.js';
import { AlgorithmFailure } from '../batch/call.js';
import type { Counter } from '../../counters/counter.js';
import { PendingWrite } from '../write-back/pending-write.js';
import type { WriteBack } from '../write-back/write-back.js';

/** Whether it adds something, and so needs no earlier charge in Redis. */
export function takes({ cost, slots, pauses = false }: Settlement): boolean {
  return cost > 0 || slots > 0 || pauses;
}

function paidIn({ credits }: Check): number {
  return credits ? sumOf(credits.spent) : 0;
}

function isBlock({ blockedUntil, pauses }: PendingWrite): boolean {
  return blockedUntil > 0 && !pauses;
}

/**
 * Answers what Redis cannot: the fallback decides, and the outcome is queued for Redis.
 * A `failure` is that of the call that has just tried Redis, which may have run.
 */
export class Outage {
  constructor(
    private readonly fallback: Fallback,
    private readonly writeBack: WriteBack,
  ) {}

  consume(checks: readonly Check[], failure?: Error): boolean {
    for (const { counter } of checks) this.writeBack.stall(counter);
    const allowed = this.fallback.consume(checks);
    if (failure instanceof AlgorithmFailure) return allowed;
    // Whatever Redis made of the request, the decision that counts is the one that was given.
    this.writeBack.whenKnown(failure, (fate) => {
      if (typeof fate !== 'string' && fate.every(({ fits }) => fits))
        fate.forEach((charge) => this.undo(charge));
    });
    for (const check of checks) {
      if (allowed) this.noteUse(check, { cost: check.cost, slots: 1 });
      else this.noteBlock(check);
    }
    return allowed;
  }

  peek(check: Check): Check {
    this.writeBack.stall(check.counter);
    return this.fallback.peek(check);
  }

  settle(charge: Check, settlement: Settlement, failure?: Error): Check {
    const { writeBack } = this;
    const { counter, rule, cost } = charge;
    writeBack.stall(counter);
    const settled = this.fallback.settle(charge, settlement);
    if (rule.blockMs > 0 && settled.blockedMs === 0) writeBack.remove(counter, isBlock);
    if (takes(settlement)) return this.noteUse(settled, settlement, failure);

    const use = charge.use?.holder;
    const made = use ?? (charge.source === 'store' ? refOf(charge) : undefined);
    if (!made) return settled;
    const refund = new PendingWrite(rule, settled.at, settlement, { cost, made });
    if (use?.state === 'waiting') writeBack.reduce(counter, use, refund);
    else writeBack.add(counter, refund, failure);
    return settled;
  }

  /** Has the fallback count a use that `sync` has admitted. */
  count(counter: Counter, use: PendingWrite): void {
    const settlement = { cost: use.cost, slots: 0, madeAt: use.at };
    const counted = this.fallback.settle(new Check(counter, use.rule, 0), settlement);
    if (use.state === 'waiting') use.paid = paidIn(counted);
  }

  private noteUse(check: Check, settlement: Settlement, failure?: Error): Check {
    const use = new PendingWrite(check.rule, settlement.madeAt ?? check.at, settlement);
    use.paid = paidIn(check);
    check.use = this.writeBack.add(check.counter, use, failure);
    return check;
  }

  /** Only a block that began here. One that Redis has told of may have been reset there since. */
  private noteBlock({ counter, rule, blockedMs, at }: Check): void {
    if (blockedMs === 0 || blockedMs !== rule.blockMs) return;
    this.writeBack.remove(counter, isBlock);
    const block = { cost: 0, slots: 0, blockedUntil: at + blockedMs };
    this.writeBack.add(counter, new PendingWrite(rule, at, block));
  }

  private undo(charge: Check): void {
    const { counter, rule, cost, at } = charge;
    const refunds = { cost, made: refOf(charge) };
    this.writeBack.add(counter, new PendingWrite(rule, at, { cost: -cost, slots: -1 }, refunds));
  }
}
