// Enters one operation in a counter's account. Twin of lua/with-account.lua, and of lua/debt.lua, which
// explains the parts of a debt.
import { MAX_COUNT } from '../../algorithms/arithmetic.js';
import { DAY_MS } from '../../calendar/time-zone.js';
import type { ChargeRef, Settlement } from '../../model/answer.js';
import { afterRefund, sumOf, UNSURE_DEBT_MS, type Lot } from '../../model/credits.js';
import type { LimitOutcome } from '../../model/decision.js';
import type { Limit } from '../../model/limit.js';
import type { Check } from '../check.js';
import { Account, periodEnd, type Debt } from './account.js';
import { arrange, skewIn } from './arrange.js';
import { decide, expiryOf, toArray, update, type Segments } from './segments.js';
import { UsageRows, type Use } from './usage-rows.js';

export class Booking {
  readonly account: Account;
  /** The counter's segments, after credits have paid any debt. */
  segments: Segments;
  /** The cost to book, and the part of it that the limits do not take. */
  readonly cost: number;
  readonly uncounted: number;
  /** When the use was made. It is earlier than `now` for a write-back. */
  readonly usedAt: number;
  private readonly limit: Limit | undefined;
  /** The credits that have paid a debt, if the operation has changed that. */
  private collected: number | undefined = undefined;

  constructor(
    private readonly check: Check,
    private readonly now: number,
    private readonly charge?: ChargeRef,
    { cost, madeAt = now, paid = 0, uses }: Partial<Settlement> = {},
  ) {
    const { counter, rule } = check;
    this.usedAt = Math.min(madeAt, now);
    this.limit = rule.credited < 0 ? undefined : rule.limits[rule.credited];
    this.segments = counter.segments;
    const account = (this.account = new Account(counter.account, now, this.usedAt));
    const isLost = charge && charge.stamp > 0 && charge.stamp !== account.stamp;
    this.cost = cost === undefined ? check.cost : Math.max(cost, isLost ? 0 : cost);
    this.uncounted = uses?.length === 0 ? Math.max(0, this.cost) : 0;
    if (charge) {
      const [, returned] = afterRefund(charge.credits, this.cost);
      for (const lot of returned) account.add(lot);
      account.refunded = sumOf(returned);
      // A quota of 0 pays for nothing, whatever the instance knew of the credits.
      account.paid = this.limit?.quota === 0 ? Math.max(0, this.cost) : paid;
    }
    if (account.debt) this.collect(account.debt, Math.max(0, -this.cost - account.refunded));
  }

  /** Books what the limits have taken, and answers the check. */
  answer(
    outcomes: readonly LimitOutcome[],
    blockedMs: number,
    generation: number,
    at: number,
    skew: number,
  ): void {
    const { account, charge, check, cost, limit, now, usedAt } = this;
    const { rule, counter } = check;
    const hasCredits = account.lots.length > 0;
    const bookedAt = charge?.chargedAt ?? at;
    account.countCredits(limit, Math.min(bookedAt, now), -account.refunded);
    const spent = account.spend(limit, usedAt);
    const unpaid = cost - sumOf(spent);

    const hasMoney = hasCredits || rule.keepMs > 0;
    const endsAt = rule.unsure && hasMoney ? now + UNSURE_DEBT_MS : expiryOf(counter.segments);
    const over = limit?.quota ? outcomes[rule.credited].used - limit.burst : unpaid;
    if (rule.unsure && (charge || hasCredits)) account.owe('unsure', unpaid, usedAt, endsAt);
    else if (charge && limit && !limit.soft)
      account.owe(limit.quota ? 'overrun' : 'lasting', Math.min(unpaid, over), usedAt, endsAt);

    const stamp = hasMoney ? account.stampCharge() : 0;
    const credits = sumOf(spent) - account.refunded;
    // After a reset, the limits hold nothing to refund.
    const isVoid = cost < 0 && charge?.generation !== counter.generation;
    const uncounted = isVoid ? cost - credits : Math.max(0, this.uncounted - sumOf(spent));
    this.store(outcomes, skew, { at: bookedAt, madeAt: usedAt, cost, credits, uncounted });
    check.answer(outcomes, blockedMs, now, generation, at, account.credits(spent), stamp);
  }

  /** A refused check still keeps what has been collected, and the debt as it is now if the counter changes. */
  keepCollected(outcomes: readonly LimitOutcome[], skew: number, isChanged: boolean): void {
    if (this.collected === undefined && !isChanged) return;
    this.check.counter.segments = this.segments;
    this.store(outcomes, skew);
  }

  private store(outcomes: readonly LimitOutcome[], skew: number, use?: Use): void {
    const { account, collected: credits = 0 } = this;
    const { rule, counter } = this.check;
    const at = this.now + skew;
    for (const one of [{ at, madeAt: at, cost: 0, credits, uncounted: 0 }, use])
      if (rule.keepMs && (one?.cost || one?.credits))
        (account.rows ??= new UsageRows()).add(rule, outcomes, at, one);
    counter.account = account.state;
  }

  /** Brings the debt up to date, cancels it by a refund, and pays it from the credits. */
  private collect(debt: Debt, refund: number): void {
    const { account, limit, now } = this;
    const { rule } = this.check;
    if (rule.unsure) debt.unsure = Math.max(0, debt.unsure - refund);
    if (!limit) return;
    if (debt.unsure > 0) this.collected = 0;
    const segments = arrange(this.segments, rule.limits, now);
    const [own, skew] = [toArray(segments)[rule.credited], skewIn(segments)];
    const taken = { at: debt.at + skew, cost: MAX_COUNT };

    const part = limit.quota === 0 && !limit.soft ? 'lasting' : 'overrun';
    debt[part] = Math.min(MAX_COUNT, debt[part] + debt.unsure);
    debt.unsure = 0;
    debt.overrun = Math.min(
      debt.overrun,
      Math.max(0, -decide(own, now + skew, limit, 0, taken).remaining),
    );
    const { generation, chargedAt = now } = this.charge ?? {};
    const isOfDebt = (): boolean =>
      generation === this.check.counter.generation && periodEnd(limit, chargedAt) > taken.at;
    if (refund > 0 && part === 'overrun' && !isOfDebt()) refund = 0;
    const cancelled = Math.min(refund, debt[part]);
    const returned = chargedAt <= taken.at ? Math.min(refund - cancelled, debt.repaid) : 0;
    debt[part] -= cancelled;
    debt.repaid -= returned;
    account.add({ expiresAt: debt.repaidExpiresAt, amount: returned });
    account.refunded += returned;

    const paid = Math.min(sumOf(account.lots), debt.overrun + debt.lasting);
    debt.lasting -= Math.max(0, paid - debt.overrun);
    debt.overrun = limit.soft ? 0 : Math.max(0, debt.overrun - paid);
    if (paid === 0) return;
    debt.repaidExpiresAt = (account.take(paid).at(-1) as Lot).expiresAt;
    debt.repaid = Math.min(MAX_COUNT, debt.repaid + paid);
    debt.expiresAt = Math.max(debt.expiresAt, now + DAY_MS);
    update(own, decide(own, now + skew, limit, -paid, taken), now + skew);
    if (own.expiresAt === 0) own.time = 0;
    this.segments = segments;
    this.collected = paid;
    account.countCredits(limit, now, paid);
  }
}
