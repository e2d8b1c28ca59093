/** Where a caller stands against one limit. */
export interface LimitOutcome {
  readonly policy: string;
  /** The limit's name in the IETF headers. It shows no class name and no identity. */
  readonly name: string;
  /** For a token bucket, its burst. */
  readonly quota: number;
  /** What each window gives. It differs from `quota` only for a token bucket with a `burst`. */
  readonly rate: number;
  /** 0 for a concurrency limit. */
  readonly windowMs: number;
  /** With any credits. */
  readonly remaining: number;
  /** Set on the limit that credits extend, for a caller who has some or has just spent the last. */
  readonly credits?: number;
  /** What counts against the limit now. A debt takes it past the quota. */
  readonly used: number;
  /** Until `remaining` grows. 0 while nothing is used. */
  readonly refillMs: number;
  /** Until this limit resets, so that its full quota is available. */
  readonly resetMs: number;
  /** The same moment, in milliseconds since the epoch on the store's clock. */
  readonly resetAt: number;
  /** 0 unless this limit refuses. */
  readonly retryAfterMs: number;
}

/**
 * `'limit'` is answered with 429, `'denied'` (a ban or a denied country) with 403, `'outage'`
 * (Redis is down and the policy says `outage: 'deny'`) and `'overload'` with 503, and `'invalid'`
 * (the request names its caller in a way that cannot be counted) with 400.
 */
export type RefusalReason = 'limit' | 'denied' | 'outage' | 'overload' | 'invalid';

/** The answer to a request. Its figures are those of the tightest limit. */
export interface Decision {
  readonly allowed: boolean;
  /** For a token bucket, its burst. `Infinity` when no limit applies. */
  readonly quota: number;
  readonly remaining: number;
  /** Until the tightest limit resets. */
  readonly resetMs: number;
  /** 0 when allowed. `Infinity` when the cost can never fit. */
  readonly retryAfterMs: number;
  /** Decided without Redis. */
  readonly degraded: boolean;
  /** Every enforced limit that applied. */
  readonly limits: readonly LimitOutcome[];
  /** The policy that refused, or else that of the tightest limit. */
  readonly policy: string | undefined;
  /** Set when refused. */
  readonly reason: RefusalReason | undefined;
  /** What the client has to change, when no wait will help. */
  readonly detail?: string;
}

export function isConcurrency({ windowMs }: LimitOutcome): boolean {
  return windowMs === 0;
}

/** Compares by the longest wait, then a rate before concurrency, the least remaining, the latest reset. */
export function isTighter(outcome: LimitOutcome, than: LimitOutcome): boolean {
  if (outcome.retryAfterMs !== than.retryAfterMs) return outcome.retryAfterMs > than.retryAfterMs;
  if (isConcurrency(outcome) !== isConcurrency(than)) return isConcurrency(than);
  if (outcome.remaining !== than.remaining) return outcome.remaining < than.remaining;
  return outcome.resetMs > than.resetMs;
}

export function tightestOutcome(outcomes: readonly LimitOutcome[]): LimitOutcome | undefined {
  let tightest = outcomes.length > 0 ? outcomes[0] : undefined;
  for (let position = 1; position < outcomes.length; position++) {
    if (isTighter(outcomes[position], tightest as LimitOutcome)) tightest = outcomes[position];
  }
  return tightest;
}
