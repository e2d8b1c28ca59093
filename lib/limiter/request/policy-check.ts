import type { CallerSource } from '../../callers/caller.js';
import type { PlanOrTier } from '../../callers/plan-lookup.js';
import type { RefusalReason } from '../../model/decision.js';
import type { Identity } from '../../model/identity.js';
import type { Rule } from '../../model/limit.js';
import type { Binding } from '../../policy/binding.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { Policy } from '../../policy/policy.js';
import { Check } from '../../stores/check.js';
import type { Counter } from '../../stores/counters/counter.js';
import type { PlanDetails } from '../../telemetry/report.js';
import type { HeldSlot } from './slot-keeper.js';

const UNSURE_WAIT_MS = 1000;

/** One policy's part in one request: a check, with the policy and the caller that it is for. */
export class PolicyCheck extends Check {
  readonly entry: PolicyEntry;
  readonly policy: Policy;
  /** False in shadow mode. */
  readonly enforced: boolean;
  /** The store has taken the cost, and it has not been settled yet. */
  charged = false;
  /** The statistics have counted it. */
  isRecorded = false;
  /** How long a ban or a denied country refuses the caller. The store is not asked then. */
  deniedMs = 0;
  /** The message for a request that names its caller in a way that cannot be counted. */
  unclear: string | undefined = undefined;
  planOrTier: PlanOrTier | undefined = undefined;
  /** What chose the rule, for the statistics. */
  details: PlanDetails | undefined = undefined;
  /** The look-up of the caller's plan or tier failed, so the rule may not be the caller's own. */
  unsure = false;
  slot: HeldSlot | undefined = undefined;
  /** Set while the cost is a running request's reservation, which alerts leave out. */
  reservedBy: CallerSource | undefined = undefined;
  /** The cost that alerts are leaving out. */
  reserved = 0;
  /** If a shadow policy would have refused: the charge that keeps the request in its past usage. */
  standIn: Check | undefined = undefined;

  constructor(
    readonly binding: Binding,
    readonly identity: Identity,
    counter: Counter,
    rule: Rule,
    cost: number,
    mode = binding.entry.current.mode,
  ) {
    super(counter, rule, cost);
    this.entry = binding.entry;
    this.policy = binding.entry.current;
    this.enforced = mode === 'enforce';
  }

  /** Only meaningful for a check that does not fit. */
  get reason(): RefusalReason {
    if (this.deniedMs > 0) return this.unclear === undefined ? 'denied' : 'invalid';
    return this.source === 'none' ? 'outage' : 'limit';
  }

  get isDegraded(): boolean {
    return this.source === 'fallback' || this.source === 'none';
  }

  deny(forMs: number): this {
    this.deniedMs = forMs;
    this.fits = false;
    return this;
  }

  /** Takes the figures of a settlement. The request stays allowed, even if the caller is now blocked. */
  updateFrom(settled: Check): void {
    this.answerAs(settled);
    this.rule = settled.rule;
    this.fits = true;
    this.blockedMs = 0;
  }

  /** The caller's real plan may give more than this rule, so it should retry soon. */
  shortenUnsureWait(): void {
    if (!this.unsure) return;
    this.outcomes = this.outcomes.map((outcome) => ({
      ...outcome,
      retryAfterMs: Math.min(outcome.retryAfterMs, UNSURE_WAIT_MS),
    }));
  }

  /** Whether a check of an earlier stage has already paid for the same thing. */
  repeats({ counter, rule, cost, charged, enforced }: PolicyCheck): boolean {
    const isSame = counter.key === this.counter.key && rule === this.rule && cost === this.cost;
    return isSame && (charged || !enforced);
  }
}
