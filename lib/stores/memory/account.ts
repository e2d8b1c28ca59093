// Twin of lua/account.lua and lua/credits.lua.
import { MAX_COUNT } from '../../algorithms/arithmetic.js';
import type { AlgorithmResult, Taken } from '../../model/algorithm.js';
import {
  ACCOUNT_MS,
  LOT_GRACE_MS,
  MAX_LOTS,
  splitLots,
  sumOf,
  type Credits,
  type Lot,
} from '../../model/credits.js';
import type { Limit } from '../../model/limit.js';
import { blankSegment, decide, withUsage, type Segment } from './segments.js';
import type { UsageRows } from './usage-rows.js';

type DebtPart = 'lasting' | 'overrun' | 'unsure';
export type Debt = Record<DebtPart | 'at' | 'repaid' | 'repaidExpiresAt' | 'expiresAt', number>;

const NO_DEBT: Debt = {
  lasting: 0,
  overrun: 0,
  unsure: 0,
  at: 0,
  repaid: 0,
  repaidExpiresAt: 0,
  expiresAt: 0,
};

/** What outlives a counter's limits and a reset. */
export interface AccountState {
  /** The stamp of its charges. Nothing is lost in the process, so one is enough. */
  readonly stamp: number;
  readonly expiresAt: number;
  readonly lots: readonly Lot[];
  /** The credits used in the period that ends at `usedUntil`. */
  readonly used: number;
  readonly usedUntil: number;
  readonly debt: Debt | undefined;
  readonly rows: UsageRows | undefined;
}

let accounts = 0;

function liveAt(lots: readonly Lot[], at: number): Lot[] {
  return lots.filter(({ expiresAt }) => expiresAt > at);
}

/** When a limit would be free again if it were used up at `at`. */
export function periodEnd(limit: Limit, at: number): number {
  return withUsage(blankSegment(limit.id), limit, at, Math.max(1, limit.burst)).expiresAt;
}

/** Whether an account holds money or past usage, which the cap on counters must not drop. */
export function isWorthKeeping(account: AccountState | undefined, now: number): boolean {
  if (!account) return false;
  const { expiresAt, lots, debt, rows } = account;
  const endsAt = Math.max(expiresAt, lots.at(-1)?.expiresAt ?? 0, rows?.expiresAt ?? 0);
  return endsAt > now || Boolean(debt?.lasting);
}

/** A working copy of one counter's account, for one operation. */
export class Account {
  lots: readonly Lot[];
  debt: Debt | undefined;
  rows: UsageRows | undefined;
  used: number;
  usedUntil: number;
  /** The credits that the operation refunds, and those that were already spent on it during an outage. */
  refunded = 0;
  paid = 0;
  readonly stamp: number;
  private expiresAt: number;
  private readonly expired: readonly Lot[];
  private needed = 0;

  /** @param usedAt When the use was made. Lots that were valid then can pay for it. */
  constructor(
    state: Partial<AccountState> = {},
    private readonly now: number,
    usedAt = now,
  ) {
    const { lots = [], debt, used = 0, usedUntil = 0 } = state;
    this.lots = liveAt(lots, usedAt);
    const expired = lots.slice(0, lots.length - this.lots.length).slice(-MAX_LOTS);
    this.expired = liveAt(expired, now - LOT_GRACE_MS);
    this.debt = debt && (debt.lasting > 0 || debt.expiresAt > now) ? { ...debt } : undefined;
    this.rows = state.rows;
    this.used = usedUntil > now ? used : 0;
    this.usedUntil = usedUntil;
    this.stamp = state.stamp ?? ++accounts;
    this.expiresAt = state.expiresAt ?? 0;
  }

  /** What to store in the counter, if anything. */
  get state(): AccountState | undefined {
    const { stamp, used, usedUntil, rows, now } = this;
    const debt = this.isInDebt || this.debt?.repaid ? this.debt : undefined;
    const lots = this.expired.length > 0 ? [...this.expired, ...this.lots] : this.lots;
    const keptUntil = lots.length > 0 || rows ? now + ACCOUNT_MS : this.expiresAt;
    const expiresAt = Math.max(keptUntil, used > 0 ? usedUntil : 0);
    const isLive = expiresAt > now || debt;
    return isLive ? { stamp, expiresAt, lots, used, usedUntil, debt, rows } : undefined;
  }

  get isInDebt(): boolean {
    const { lasting, overrun, unsure } = this.debt ?? NO_DEBT;
    return lasting + overrun + unsure > 0;
  }

  owe(part: DebtPart, amount: number, at: number, expiresAt: number): void {
    if (amount <= 0) return;
    const debt = (this.debt ??= { ...NO_DEBT });
    debt[part] = Math.min(MAX_COUNT, debt[part] + amount);
    debt.at = at;
    debt.expiresAt = Math.max(debt.expiresAt, expiresAt);
  }

  add({ expiresAt, amount }: Lot): void {
    if (expiresAt <= this.now || amount === 0) return;
    const held = this.lots.find((lot) => lot.expiresAt === expiresAt);
    const others = this.lots.filter((lot) => lot !== held);
    others.push({ expiresAt, amount: amount + (held?.amount ?? 0) });
    this.lots = others.sort((one, other) => one.expiresAt - other.expiresAt);
  }

  /** Removes the credits that expire first, and returns them. */
  take(amount: number): Lot[] {
    const [taken, left] = splitLots(this.lots, amount);
    this.lots = left;
    return taken;
  }

  /** Decides for the limit that credits extend. Credits pay for the part that its quota cannot. */
  decide(segment: Segment, at: number, limit: Limit, cost: number, taken?: Taken): AlgorithmResult {
    if (cost < 0) cost = Math.min(0, cost + this.refunded);
    const result = decide(segment, at, limit, cost, taken);
    const isRefused = result.retryAfterMs > 0;
    let shortfall = Math.min(cost, isRefused ? cost - result.remaining : -result.remaining);
    if (shortfall > 0 && taken) {
      // A use that is written back after its window is not counted, and so needs no credits.
      const counted = decide(segment, at, limit, 0, taken).remaining - result.remaining;
      shortfall = Math.min(shortfall, counted);
    }
    if (this.paid > 0) shortfall = Math.max(shortfall, Math.min(cost, this.paid));
    const balance = sumOf(this.lots);
    const covered = Math.max(0, Math.min(shortfall, balance));
    this.needed = Math.max(this.needed, covered);
    // Credits pay for all of it, so the refusal's unchanged state is the right one.
    if (isRefused && balance > 0 && covered === cost) return { ...result, retryAfterMs: 0 };
    if (covered === 0) return result;
    if (covered === shortfall) taken ??= { at, cost: 0 };
    return decide(segment, at, limit, cost - covered, taken);
  }

  /** Removes the credits that `decide` has counted on, and returns them. */
  spend(limit: Limit | undefined, at: number): Lot[] {
    const spent = this.take(Math.max(this.needed, this.paid));
    this.countCredits(limit, at, sumOf(spent));
    return spent;
  }

  /** Returns the stamp of a charge, and keeps the account for its refund. */
  stampCharge(): number {
    this.expiresAt = this.now + ACCOUNT_MS;
    return this.stamp;
  }

  /** Changes the credits used in this period, unless the period of `at` is over. */
  countCredits(limit: Limit | undefined, at: number, amount: number): void {
    if (!limit || amount === 0) return;
    if (at < this.now || this.usedUntil <= this.now) {
      const expiresAt = periodEnd(limit, at);
      if (expiresAt <= this.now) return;
      if (this.usedUntil <= this.now) this.usedUntil = expiresAt;
    }
    this.used = Math.min(MAX_COUNT, Math.max(0, this.used + amount));
  }

  /** What an answer says of the account, unless there is nothing to say. */
  credits(spent: readonly Lot[]): Credits | undefined {
    const { used, debt: owed } = this;
    const left = sumOf(liveAt(this.lots, this.now));
    const debt = owed ? owed.lasting + owed.overrun : 0;
    return left + used + debt + spent.length > 0 ? { left, used, debt, spent } : undefined;
  }
}
