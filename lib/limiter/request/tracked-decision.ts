import type { CallerSource } from '../../callers/caller.js';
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

/** A client that reads what remains must not hold back while it has credits. */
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

function shownBy(check: PolicyCheck): readonly LimitOutcome[] {
  const { source, credits, blockedMs, rule } = check;
  if (source === 'none') return NO_LIMITS;
  let outcomes = credits ? withCredits(check, credits.left) : check.outcomes;
  if (blockedMs > 0) outcomes = withBlock(outcomes, check);
  return rule.unshown === 0 ? outcomes : outcomes.slice(0, -rule.unshown);
}

function withoutWaits({ outcomes, rule }: PolicyCheck): LimitOutcome[] {
  const shown = outcomes.slice(0, outcomes.length - rule.unshown);
  return shown.map((outcome) => ({ ...outcome, retryAfterMs: 0 }));
}

/** A block shows as a longer wait on the limit that binds. */
function withBlock(
  outcomes: readonly LimitOutcome[],
  { blockedMs, at }: PolicyCheck,
): LimitOutcome[] {
  const binding = tightestOutcome(outcomes);
  return outcomes.map((outcome) => {
    if (outcome !== binding) return outcome;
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

function neverFits({ cost }: PolicyCheck, { quota, credits = 0 }: LimitOutcome): string {
  if (quota === 0 || credits > 0)
    return `This request costs ${cost}, and the limit is ${quota} with ${credits} credits left.`;
  return `This request costs ${cost} and the limit is ${quota}, so it can never fit.`;
}

export interface TrackingOptions {
  /** A handler's policies, those that left this request out included. */
  readonly bindings?: readonly Binding[];
  /** For a decision that has come without its bindings. */
  readonly metered?: readonly PolicyCheck[];
  readonly onSettled?: () => void;
  /** Nothing was charged. It shows the usage under a shadow policy too. */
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
  // Private in the language's own way, so that a decision can be logged or sent as it is.
  readonly #checks: readonly PolicyCheck[];
  readonly #caller: CallerSource | undefined;
  readonly #options: TrackingOptions | undefined;

  /** @param caller For a settlement to find out its limits again. */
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

  /** A call from code that its policy left out cannot tell, and takes any. */
  covers(policy: PolicyEntry): boolean {
    const known = this.#options?.bindings ?? this.#checks;
    return known.length === 0 || known.some(({ entry }) => entry === policy);
  }

  /** A refusal that no store gave. */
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
    let stopper: PolicyCheck | undefined;
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      if (!check.enforced) {
        if (check.source && this.peeked) limits = withoutWaits(check);
        continue;
      }
      const shown = shownBy(check);
      if (check.deniedMs > 0 || (!check.fits && shown.length === 0)) stopper ??= check;
      if (check.source !== 'store' && check.source !== undefined) this.degraded = true;
      limits = limits.length === 0 ? shown : limits.concat(shown);
    }

    this.limits = limits;
    const binding = limits.length === 1 ? limits[0] : tightestOutcome(limits);
    if (binding) {
      this.quota = binding.quota;
      this.remaining = binding.remaining;
      this.resetMs = binding.resetMs;
      this.retryAfterMs = binding.retryAfterMs;
      this.policy = binding.policy;
      if (binding.retryAfterMs > 0) this.reason = 'limit';
      if (binding.retryAfterMs === Infinity) this.explainNever(binding);
    }
    if (stopper) this.stopBy(stopper);
    this.allowed = this.reason === undefined;
  }

  private explainNever(binding: LimitOutcome): void {
    const check = this.#checks.find(({ entry }) => entry.name === binding.policy);
    this.detail = check && neverFits(check, binding);
  }

  private stopBy({ entry, deniedMs, blockedMs, outcomes, reason, unclear }: PolicyCheck): void {
    this.reason = reason;
    this.detail = unclear;
    this.policy = entry.name;
    this.retryAfterMs = this.resetMs = deniedMs || Math.max(blockedMs, outcomes[0].retryAfterMs);
    this.quota = this.remaining = 0;
  }
}
