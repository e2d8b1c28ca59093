import { NO_GENERATION, outcomeOf, type Settlement } from '../../../model/answer.js';
import type { Fleet, FreedListener } from '../../../model/fleet.js';
import { NEVER_EXPIRES } from '../../../model/credits.js';
import { ruleLike, withQuota, type Limit, type Rule } from '../../../model/limit.js';
import type { Check } from '../../check.js';
import { MemoryStore } from '../../memory/memory-store.js';
import {
  afterTaking,
  append,
  blankSegment,
  setBlock,
  type Segment,
} from '../../memory/segments.js';
import type { CounterTable } from '../../counters/counter-table.js';
import type { Counter } from '../../counters/counter.js';
import {
  AT,
  BLOCKED_MS,
  CREDITS,
  GENERATION,
  LIMIT_SIZE,
  RESET_MS,
  USED,
} from '../../counters/last-answer.js';

/** Redis is probed several times a second, so this is a fair time to come back. */
const RETRY_MS = 1000;

function countsLocally({ rule }: Check): boolean {
  return rule.outage === 'local' || rule.outage === 'split';
}

function shareOf(amount: number, instances: number): number {
  return Math.min(amount, Math.max(1, Math.floor(amount / instances)));
}

/** Dating the usage back makes it end when the one that it stands for does. */
function segmentHolding(limit: Limit, used: number, resetMs: number, at: number): Segment {
  const blank = blankSegment(limit.id);
  const plain = afterTaking(blank, limit, at, used);
  const age = Math.max(0, plain.expiresAt - at - resetMs);
  const backdated = afterTaking(blank, limit, at - age, used);
  return afterTaking(backdated, limit, at, 0).remaining <= plain.remaining ? backdated : plain;
}

/** Decides in this process, by each rule's outage mode, starting from Redis's last answer. */
export class Fallback {
  private readonly local: MemoryStore;
  private readonly shares = new WeakMap<Rule, { instances: number; rule: Rule }>();

  constructor(
    private readonly table: CounterTable,
    private readonly fleet: Pick<Fleet, 'clock' | 'instances'>,
    onFreed: FreedListener,
  ) {
    this.local = new MemoryStore(table, fleet.clock, onFreed);
  }

  consume(checks: readonly Check[]): boolean {
    if (checks.some(({ rule }) => rule.outage === 'deny')) {
      for (const check of checks) this.peek(check);
      return false;
    }
    const counted = checks.filter(countsLocally).map((check) => this.prepared(check));
    const allowed = counted.length === 0 || this.local.consume(counted);
    let next = 0;
    for (const check of checks) {
      if (countsLocally(check)) this.degraded(check, counted[next++]);
      else this.uncounted(check);
    }
    return allowed;
  }

  peek(check: Check): Check {
    return countsLocally(check)
      ? this.degraded(check, this.local.peek(this.prepared(check)))
      : this.uncounted(check);
  }

  settle(charge: Check, settlement: Settlement): Check {
    if (!countsLocally(charge)) return this.uncounted(charge.askedAgain());
    const local = this.prepared(charge).moveTo(charge);
    // A charge that was made here is also in any figures from Redis that the counter has taken since.
    if (charge.source !== 'store' || charge.generation === NO_GENERATION)
      local.generation = local.counter.state?.[0] ?? NO_GENERATION;
    return this.degraded(charge.askedAgain(), this.local.settle(local, settlement));
  }

  /** The check to run locally, under this instance's share. */
  private prepared(check: Check): Check {
    const instances = check.rule.outage === 'split' ? this.fleet.instances : 1;
    check.counter = this.table.current(check.counter);
    if (!check.counter.state) this.startFromLastAnswer(check.counter, instances);
    return check.askedAgain(this.share(check.rule, instances));
  }

  private startFromLastAnswer(counter: Counter, instances: number): void {
    const { lastAnswer: last, lastRule } = counter;
    if (!last || !lastRule) return;
    const state = (counter.state = [last[GENERATION]]);
    this.share(lastRule, instances).limits.forEach((limit, position) => {
      const offset = position * LIMIT_SIZE;
      const left = shareOf(lastRule.limits[position].burst - last[USED + offset], instances);
      const own = { ...limit, provisional: false };
      append(state, segmentHolding(own, limit.burst - left, last[RESET_MS + offset], last[AT]));
    });
    if (last[BLOCKED_MS] > 0) setBlock(state, last[AT] + last[BLOCKED_MS], lastRule.blockMs === 0);
    const amount = shareOf(last[CREDITS], instances);
    counter.lots = amount > 0 ? [{ expiresAt: NEVER_EXPIRES, amount }] : undefined;
  }

  private share(rule: Rule, instances: number): Rule {
    if (instances === 1) return rule;
    let share = this.shares.get(rule);
    if (share?.instances !== instances) {
      const limits = rule.limits.map((limit) =>
        withQuota(limit, shareOf(limit.quota, instances), shareOf(limit.burst, instances)),
      );
      this.shares.set(rule, (share = { instances, rule: ruleLike(rule, { limits }) }));
    }
    return share.rule;
  }

  private degraded(check: Check, local: Check): Check {
    check.answerAs(local).source = 'fallback';
    // A cost above this instance's share fits again when Redis is back.
    check.outcomes = local.outcomes.map((outcome, position) =>
      outcome.retryAfterMs === Infinity &&
      Math.max(1, check.cost) <= check.rule.limits[position].burst
        ? { ...outcome, retryAfterMs: RETRY_MS }
        : outcome,
    );
    return check;
  }

  private uncounted(check: Check): Check {
    const { rule } = check;
    const now = this.fleet.clock();
    const wait = rule.outage === 'deny' ? RETRY_MS : 0;
    const outcomes = rule.limits.map((limit) =>
      outcomeOf(rule, limit, now, {
        retryAfterMs: wait,
        remaining: wait > 0 ? 0 : limit.burst,
        resetMs: wait,
        refillMs: wait,
      }),
    );
    check.answer(outcomes, 0, now, 0);
    check.source = 'none';
    return check;
  }
}
