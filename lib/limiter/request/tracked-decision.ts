import type { CallerSource } from '../../callers/caller.js';
import { areInUse } from '../../model/credits.js';
import {
  tightestOutcome,
  type Decision,
  type LimitOutcome,
  type RefusalReason,
} from '../../model/decision.js';
import { meteredAmong, type Binding } from '../../policy/binding.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { PolicyCheck } from './policy-check.js';

const NO_LIMITS: readonly LimitOutcome[] = Object.freeze([]);

/** Adds the credits to `remaining`, or a client that reads it would slow down too early. */
function withCredits({ outcomes, rule }: PolicyCheck, credits: number): readonly LimitOutcome[] {
  const outcome = outcomes[rule.credited];
  if (!outcome) return outcomes;
  const { policy, name, quota, rate, windowMs, used, refillMs, resetMs, resetAt, retryAfterMs } =
    outcome;
  // A spread with one more field is several times slower.
  return outcomes.with(rule.credited, {
    policy,
    name,
    quota,
    rate,
    windowMs,
    remaining: outcome.remaining + credits,
    used,
    refillMs,
    resetMs,
    resetAt,
    retryAfterMs,
    credits,
  });
}

/** A check's figures as the decision shows them. */
function shownBy(check: PolicyCheck): readonly LimitOutcome[] {
  const { source, credits, blockedMs, rule } = check;
  if (source === 'none') return NO_LIMITS;
  const showsCredits = credits && areInUse(credits);
  let outcomes = showsCredits ? withCredits(check, credits.left) : check.outcomes;
  if (blockedMs > 0) outcomes = withBlock(outcomes, check);
  return rule.unshown === 0 ? outcomes : outcomes.slice(0, -rule.unshown);
}

function withoutWaits({ outcomes, rule }: PolicyCheck): LimitOutcome[] {
  const shown = outcomes.slice(0, outcomes.length - rule.unshown);
  return shown.map((outcome) => ({ ...outcome, retryAfterMs: 0 }));
}

/** Shows a block as a longer wait on the tightest limit. */
function withBlock(
  outcomes: readonly LimitOutcome[],
  { blockedMs, at }: PolicyCheck,
): LimitOutcome[] {
  const tightest = tightestOutcome(outcomes);
  return outcomes.map((outcome) => {
    if (outcome !== tightest) return outcome;
    const resetMs = Math.max(outcome.resetMs, blockedMs);
    return {
      ...outcome,
      remaining: 0,
      refillMs: Math.max(outcome.remaining > 0 ? 0 : outcome.refillMs, blockedMs),
      resetMs,
      resetAt: at + resetMs,
      retryAfterMs: Math.max(outcome.retryAfterMs, blockedMs),
    };
  });
}

/** Explains a refusal that no wait will end. */
function neverFits(checks: readonly PolicyCheck[], outcome: LimitOutcome): string {
  const { policy, quota, credits = 0 } = outcome;
  const cost = checks.find(({ entry }) => entry.name === policy)?.cost;
  if (quota === 0 || credits > 0)
    return `This request costs ${cost}, and the limit is ${quota} with ${credits} credits left.`;
  return `This request costs ${cost} and the limit is ${quota}, so it can never fit.`;
}

interface TrackingOptions {
  /** All of the handler's policies, including any that skipped this request. */
  readonly bindings?: readonly Binding[];
  /** For a gateway's reservation, which has no bindings to work this out from. */
  readonly metered?: readonly PolicyCheck[];
  readonly onSettled?: () => void;
  /** The decision comes from `peek`. It then shows the usage of a shadow policy too. */
  readonly peeked?: boolean;
}

/** A decision that remembers its checks, so that it can be settled and released. */
export class TrackedDecision implements Decision {
  allowed = true;
  quota = Infinity;
  remaining = Infinity;
  resetMs = 0;
  retryAfterMs = 0;
  degraded = false;
  limits = NO_LIMITS;
  policy: string | undefined = undefined;
  reason: RefusalReason | undefined = undefined;
  detail: string | undefined = undefined;
  // These use # so that they stay out of logs and JSON.
  readonly #checks: readonly PolicyCheck[];
  readonly #caller: CallerSource | undefined;
  readonly #options: TrackingOptions | undefined;

  /** @param caller Lets a settlement look up the caller's current rule. */
  constructor(checks: readonly PolicyCheck[], caller?: CallerSource, options?: TrackingOptions) {
    this.#checks = checks;
    this.#caller = caller;
    this.#options = options;
    this.sumUp();
  }

  get checks(): readonly PolicyCheck[] {
    return this.#checks;
  }

  get caller(): CallerSource | undefined {
    return this.#caller;
  }

  get peeked(): boolean {
    return this.#options?.peeked ?? false;
  }

  /** The checks that a settlement corrects if it names no policy. */
  get metered(): readonly PolicyCheck[] {
    const { bindings, metered = this.#checks } = this.#options ?? {};
    const entries = bindings && meteredAmong(bindings);
    return entries ? this.#checks.filter(({ entry }) => entries.includes(entry)) : metered;
  }

  /** Whether a settlement may name this policy. A decision with no checks accepts any. */
  covers(policy: PolicyEntry): boolean {
    const known = this.#options?.bindings ?? this.#checks;
    return known.length === 0 || known.some(({ entry }) => entry === policy);
  }

  /** A refusal that did not come from a store: an overload, or a full queue. */
  static tryLater(
    policy: string | undefined,
    retryAfterMs: number,
    reason: RefusalReason = 'limit',
  ): TrackedDecision {
    return Object.assign(new TrackedDecision([]), {
      allowed: false,
      quota: 0,
      remaining: 0,
      retryAfterMs,
      policy,
      reason,
    });
  }

  settled(): void {
    this.sumUp();
    this.#options?.onSettled?.();
  }

  private sumUp(): void {
    const checks = this.#checks;
    let limits = NO_LIMITS;
    // A check that refuses with no limit to show: a ban, or an outage under 'deny'.
    let stopper: PolicyCheck | undefined;
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      if (!check.enforced) {
        if (check.source && this.peeked) limits = withoutWaits(check);
        continue;
      }
      const shown = shownBy(check);
      if (check.deniedMs > 0 || (!check.fits && shown.length === 0)) stopper ??= check;
      if (check.isDegraded) this.degraded = true;
      limits = limits.length === 0 ? shown : limits.concat(shown);
    }

    this.limits = limits;
    const tightest = tightestOutcome(limits);
    if (tightest) {
      this.quota = tightest.quota;
      this.remaining = tightest.remaining;
      this.resetMs = tightest.resetMs;
      this.retryAfterMs = tightest.retryAfterMs;
      this.policy = tightest.policy;
      if (tightest.retryAfterMs > 0) this.reason = 'limit';
      if (tightest.retryAfterMs === Infinity) this.detail = neverFits(checks, tightest);
    }
    if (stopper) this.stopBy(stopper);
    this.allowed = this.reason === undefined;
  }

  private stopBy({ entry, deniedMs, blockedMs, outcomes, reason, unclear }: PolicyCheck): void {
    this.reason = reason;
    this.detail = unclear;
    this.policy = entry.name;
    this.retryAfterMs = deniedMs || Math.max(blockedMs, outcomes[0].retryAfterMs);
    this.resetMs = this.retryAfterMs;
    this.quota = 0;
    this.remaining = 0;
  }
}
