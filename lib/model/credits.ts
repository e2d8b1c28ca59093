import type { LimitOutcome } from './decision.js';

/** The expiry time of credits that never expire. It fits six bytes. */
export const NEVER_EXPIRES = 2 ** 47;
/** How many different expiry times a caller's credits can have. */
export const MAX_LOTS = 64;
/** How long an expired lot is kept. It can still pay for an earlier use that is written back late. */
export const LOT_GRACE_MS = 86_400_000;
/** How long a grant's id is remembered. */
export const GRANT_ID_MS = 400 * 86_400_000;
/** How long a charge's id is remembered, and an account after its last credit has been spent. */
export const ACCOUNT_MS = 35 * 86_400_000;
/** How long a use under an unknown plan waits for the caller's own limit, which says whether it is owed. */
export const UNSURE_DEBT_MS = 400 * 86_400_000;

/** Credits that expire together. */
export interface Lot {
  readonly expiresAt: number;
  readonly amount: number;
}

/** What a store's answer says of a caller's credits. */
export interface Credits {
  readonly left: number;
  /** What credits have paid for in this period. */
  readonly used: number;
  readonly debt: number;
  /** What this charge took, soonest expiry first. */
  readonly spent: readonly Lot[];
  /** The part of this charge that neither the quota nor credits could pay for. */
  readonly beyond?: number;
}

/** A grant, or with a negative amount a revocation. */
export interface Adjustment extends Lot {
  /** The idempotency key, if it has an id. */
  readonly idKey: string | undefined;
}

/** In the order of their codes in lua/driver.lua. An `unlogged` repeat has yet to be entered in the history. */
export const ADJUSTMENT_RESULTS = ['applied', 'repeated', 'unlogged', 'full', 'expired'] as const;

export interface Adjusted {
  readonly result: (typeof ADJUSTMENT_RESULTS)[number];
  /** The credits that were added or taken. */
  readonly amount: number;
  /** Whether the caller may owe something, which its next charge collects. */
  readonly isInDebt: boolean;
}

export function sumOf(lots: readonly Lot[]): number {
  return lots.reduce((sum, { amount }) => sum + amount, 0);
}

/** Splits lots into the first `amount` of credits and the rest. */
export function splitLots(lots: readonly Lot[], amount: number): [Lot[], Lot[]] {
  const [first, rest]: Lot[][] = [[], []];
  for (const { expiresAt, amount: held } of lots) {
    const taken = Math.max(0, Math.min(held, amount));
    if (taken > 0) first.push({ expiresAt, amount: taken });
    if (taken < held) rest.push({ expiresAt, amount: held - taken });
    amount -= taken;
  }
  return [first, rest];
}

/** Splits a charge's lots into those that stay spent and those that a settlement of `cost` returns. */
export function afterRefund(credits: Credits | undefined, cost: number): [Lot[], Lot[]] {
  const spent = credits?.spent ?? [];
  return splitLots(spent, sumOf(spent) + (credits?.beyond ?? 0) + cost);
}

/** Splits the credits of a merged charge: as they stood before its last `cost` units, and for those units. */
export function splitSpending(credits: Credits, cost: number): [Credits, Credits] {
  const { left, used, debt, beyond = 0 } = credits;
  const [stay, last] = afterRefund(credits, -cost);
  const undone = sumOf(last);
  const usedBefore = Math.max(0, used - undone);
  return [
    {
      left: left + undone,
      used: usedBefore,
      debt,
      spent: stay,
      beyond: Math.max(0, beyond - cost),
    },
    { left, used, debt, spent: last, beyond: last.length > 0 ? Math.min(beyond, cost) : 0 },
  ];
}

/**
 * Sets `beyond` if a charge of `cost` used up the credits. A refund cancels that debt before it
 * returns credits.
 */
export function withBeyond(credits: Credits, cost: number, credited?: LimitOutcome): Credits {
  if (!credited || credits.left > 0 || credits.spent.length === 0) return credits;
  const beyond = Math.min(credited.used - credited.quota, cost - sumOf(credits.spent));
  return { ...credits, beyond: Math.max(0, beyond) };
}

/** Whether a caller has credits, or has just spent the last. */
export function areInUse({ left, spent }: Credits): boolean {
  return left > 0 || spent.length > 0;
}
