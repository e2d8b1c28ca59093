import type { LimitOutcome } from './decision.js';

/** The expiry time of credits that never expire. It fits six bytes. */
export const NEVER_EXPIRES = 2 ** 47;
/** How many different expiry times a caller's credits can have. */
export const MAX_LOTS = 64;
/** How long an expired lot stays, to pay for what was used in its time and is yet to be written back. */
export const LAPSED_MS = 86_400_000;
/** How long a grant's id is remembered. */
export const GRANT_ID_MS = 400 * 86_400_000;

/** Credits that expire together. */
export interface Lot {
  readonly expiresAt: number;
  readonly amount: number;
}

/** What a store's answer says of a caller's credits. */
export interface Credits {
  readonly left: number;
  /** What this charge took, soonest expiry first. */
  readonly spent: readonly Lot[];
  /** The part of this charge that went past the quota when the credits had run out. */
  readonly beyond?: number;
}

export interface Grant extends Lot {
  /** The key that records it, if it has an id. */
  readonly idKey: string | undefined;
}

/** In the order of their codes in lua/driver.lua. */
export const GRANT_RESULTS = ['granted', 'repeated', 'full'] as const;
export type GrantResult = (typeof GRANT_RESULTS)[number];

export function sumOf(lots: readonly Lot[]): number {
  return lots.reduce((sum, { amount }) => sum + amount, 0);
}

/** The first `amount` of the lots, and the rest. */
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

/** What stays spent after a settlement of `cost`, and what goes back: the last to be taken. */
export function afterRefund(credits: Credits | undefined, cost: number): [Lot[], Lot[]] {
  const spent = credits?.spent ?? [];
  return splitLots(spent, sumOf(spent) + (credits?.beyond ?? 0) + cost);
}

/** For a charge that holds many: what stays spent, and the part of the last `cost` of it. */
export function splitSpending(credits: Credits, cost: number): [Credits, Credits] {
  const { left, beyond = 0 } = credits;
  const [stay, last] = afterRefund(credits, -cost);
  return [
    { left, spent: stay, beyond: Math.max(0, beyond - cost) },
    { left, spent: last, beyond: Math.min(beyond, cost) },
  ];
}

/** Adds the part of a charge of `cost` that has gone past the quota, if the credits have run out. */
export function withBeyond(credits: Credits, cost: number, credited: LimitOutcome): Credits {
  if (credits.left > 0 || credits.spent.length === 0) return credits;
  const beyond = Math.min(credited.used - credited.quota, cost - sumOf(credits.spent));
  return { ...credits, beyond: Math.max(0, beyond) };
}
