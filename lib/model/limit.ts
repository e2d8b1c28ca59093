import { DAY_MS } from '../calendar/time-zone.js';
import { RateLimitConfigError } from '../util/errors.js';
import type { LimitFigures, StoreAlgorithm } from './algorithm.js';

export const MAX_QUOTA = 1e12;
/** Bounds on `Rule.weight`, for one rule and for one request, which keep a script call short. */
export const MAX_RULE_WEIGHT = 2048;
export const MAX_REQUEST_WEIGHT = 4096;
export const MAX_CHECKS_PER_REQUEST = 32;
const LIMIT_WEIGHT = 32;
/** A concurrency slot that is not renewed for this long is free again. */
export const SLOT_LIFETIME_MS = 25_000;

export interface Limit extends LimitFigures {
  /** Names the limit's state in a counter. It stays the same when the quota changes. */
  readonly id: number;
  /** Safe to show to a client. */
  readonly name: string;
  readonly algorithm: StoreAlgorithm;
  readonly concurrent: boolean;
  /** It counts and never refuses. */
  readonly soft: boolean;
}

/** What decides a policy's requests while Redis cannot. */
export type OutageMode = 'local' | 'split' | 'allow' | 'deny';

export interface Lease {
  readonly size: number;
  readonly ttlMs: number;
}

export interface Sync {
  readonly everyMs: number;
  /** The most that all instances together may admit before Redis has confirmed it. */
  readonly margin: number;
}

/**
 * The limits that a policy has for one caller. Caches compare rules by reference. A gateway's
 * reservation holds one as JSON, so the names of its fields are part of the stored format.
 */
export interface Rule {
  readonly policy: string;
  readonly limits: readonly Limit[];
  /** This many limits at the end only count, and decisions do not show them. */
  readonly unshown: number;
  /** The position of the limit that credits extend, or -1. */
  readonly credited: number;
  /** The most that Redis has to do for one check, in log entries read. */
  readonly weight: number;
  readonly holdsSlot: boolean;
  /** The length of a first block, or 0. */
  readonly blockMs: number;
  /** Set if the block grows: the length of each block in a row. */
  readonly blocks: readonly number[] | undefined;
  readonly outage: OutageMode;
  readonly lease: Lease | undefined;
  readonly sync: Sync | undefined;
  /** How long past usage is kept. 0 keeps none. */
  readonly keepMs: number;
  /** The position of the limit whose periods past usage follows, if a temporary rule has added calendar limits. */
  readonly billed?: number;
  /** The caller's plan or tier could not be looked up, so the rule may not be its own. */
  readonly unsure: boolean;
}

/** Copies a limit with another quota. The copy shares the limit's usage. */
export function withQuota(
  limit: Omit<Limit, 'quota' | 'burst' | 'slice'>,
  quota: number,
  burst: number,
  periods = limit.periods,
): Limit {
  const { id, name, algorithm, concurrent, window, maxEntries, monthly, soft } = limit;
  const slice = quota <= maxEntries ? 1 : Math.ceil(window / maxEntries);
  return {
    id,
    name,
    algorithm,
    concurrent,
    quota,
    window,
    burst,
    maxEntries,
    slice,
    monthly,
    periods,
    soft,
    provisional: limit.provisional,
  };
}

export function isCalendar({ algorithm, window, monthly, periods }: Limit): boolean {
  return (
    monthly || periods !== undefined || (window === DAY_MS && algorithm.name === 'fixed-window')
  );
}

/** Whether a short reset clears a limit. A calendar window is never under a day. */
export function isShort({ window }: Pick<Limit, 'window'>): boolean {
  return window < DAY_MS;
}

/** Whether a rule is provisional, as in shadow mode. Its blocks then refuse nobody under any other rule. */
export function isTrial({ limits }: Rule): boolean {
  return limits.length > 0 && limits[0].provisional;
}

/** The position of the rate, or of the calendar limit, with the longest window. It is -1 if there is none. */
export function longestIn(limits: readonly Limit[], onCalendar = false): number {
  let longest = -1;
  for (let position = 0; position < limits.length; position++) {
    const limit = limits[position];
    if (limit.concurrent || (onCalendar && !isCalendar(limit))) continue;
    if (longest < 0 || limit.window > limits[longest].window) longest = position;
  }
  return longest;
}

/** Whether a cost means anything under a rule. One that has only a concurrency limit counts slots. */
export function countsCost({ holdsSlot, limits, keepMs }: Rule): boolean {
  return !holdsSlot || limits.length > 1 || keepMs > 0;
}

export function weightOf(limits: readonly Limit[]): number {
  return limits.reduce((sum, { maxEntries }) => sum + Math.max(LIMIT_WEIGHT, maxEntries), 0);
}

/** Throws if the policies or rules of one request are together too heavy for one script call. */
export function requireLightEnough(parts: readonly { weight: number }[], what: string): void {
  const weight = parts.reduce((sum, part) => sum + part.weight, 0);
  if (weight <= MAX_REQUEST_WEIGHT) return;
  throw new RateLimitConfigError(
    `${what} have ${weight} slots in all (the log entries of the slots option), which would hold Redis up. Keep them to ${MAX_REQUEST_WEIGHT}. Each limit counts as at least ${LIMIT_WEIGHT}.`,
  );
}

export function ruleOf(policy: string, limits: readonly Limit[], base?: Partial<Rule>): Rule {
  return {
    policy,
    limits,
    unshown: base?.unshown ?? 0,
    credited: longestIn(limits),
    weight: weightOf(limits),
    holdsSlot: limits.some((limit) => limit.concurrent),
    blockMs: base?.blockMs ?? 0,
    blocks: base?.blocks,
    outage: base?.outage ?? 'local',
    lease: base?.lease,
    sync: base?.sync,
    keepMs: base?.keepMs ?? 0,
    billed: base?.billed,
    unsure: base?.unsure ?? false,
  };
}

/** Copies a rule. A spread would not do, since the fields of a `Plan` are getters. */
export function ruleLike(rule: Rule, changes: Partial<Rule> = {}): Rule {
  return { ...ruleOf(rule.policy, rule.limits, rule), credited: rule.credited, ...changes };
}

/** For a once-only flag, such as that of a settled reservation. It is hidden, and refuses in an outage. */
export const MARK: Partial<Rule> = { outage: 'deny', unshown: 1 };

/** The rule of a check that has no limits: a ban, or a reset. */
export const NO_RULE = ruleOf('', []);
