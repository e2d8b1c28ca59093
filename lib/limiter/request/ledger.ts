import { NO_GENERATION, type Settlement, type SettlementId } from '../../model/answer.js';
import {
  countsCost,
  MAX_REQUEST_WEIGHT,
  MAX_RULE_WEIGHT,
  requireLightEnough,
  type Rule,
} from '../../model/limit.js';
import type { Check } from '../../stores/check.js';
import type { Store } from '../../stores/store.js';
import { warnOfFailure, type Warn } from '../../util/log.js';
import { allOf, andThen, attempt, ignore, type MaybePromise } from '../../util/maybe-promise.js';
import type { Clock } from '../../util/time.js';
import type { PolicyCheck } from './policy-check.js';
import type { Recorder } from './recorder.js';
import { SlotKeeper } from './slot-keeper.js';

/** Charges checks to the store, and settles the charges afterwards. */
export class Ledger {
  readonly slots: SlotKeeper;
  private readonly inFlight = new Set<Promise<unknown>>();

  constructor(
    private readonly store: Store,
    private readonly recorder: Recorder,
    private readonly clock: Clock,
    private readonly warn: Warn,
  ) {
    const settle: Store['settle'] = (charge, settlement) => this.sendSettlement(charge, settlement);
    this.slots = new SlotKeeper({ settle, peek: (check) => store.peek(check) }, clock, warn);
  }

  /** Charges all of the checks or none, and says whether it did. */
  charge(checks: readonly PolicyCheck[]): MaybePromise<boolean> {
    let hasShadow = false;
    for (let index = 0; index < checks.length; index++) {
      const { enforced, deniedMs, rule } = checks[index];
      if (enforced && deniedMs > 0) return false;
      if (rule.holdsSlot) this.slots.renewDue();
      hasShadow ||= !enforced;
    }
    if (hasShadow) return this.chargeWithShadows(checks);
    // Start-up checks the limits in the code, but live changes and overrides can add up to more.
    if (checks.length * MAX_RULE_WEIGHT > MAX_REQUEST_WEIGHT) {
      const rules = checks.map(({ rule }) => rule);
      requireLightEnough(rules, "This request's limits");
    }
    return checks.length === 0 || this.store.consume(checks);
  }

  /**
   * Corrects a check to its real cost. Only the first call counts.
   * @param currentRule Asked if the cost has gone up, since the caller may have upgraded meanwhile.
   */
  settle(
    check: PolicyCheck,
    actualCost: number,
    currentRule?: (check: PolicyCheck) => MaybePromise<Rule>,
    id?: SettlementId,
  ): MaybePromise<unknown> {
    const { charged, standIn } = check;
    const cost = actualCost - check.cost;
    check.charged = false;
    if (!charged) return undefined;
    if (cost === 0 || !countsCost(check.rule)) return this.endReservation(check, 0);
    this.recorder.correct(check, cost);
    if (standIn) return this.sendSettlement(standIn, { cost, slots: 0, uses: [], id });
    // An unlimited caller's use may be in no limit, and then must not come off one that it gets later.
    if (cost < 0 && check.rule.unshown > 0 && check.outcomes.every(({ used }) => used === 0))
      check.generation = NO_GENERATION;
    const rule = currentRule && cost > 0 ? currentRule(check) : check.rule;
    const answer = andThen(rule, (known) =>
      this.sendSettlement(check.copy(known), { cost, slots: 0, id }),
    );
    return andThen(answer, (settled) => {
      if (settled.source !== 'none') check.updateFrom(settled);
      this.endReservation(check, cost);
    });
  }

  /** Has alerts judge a check at its final cost. */
  endReservation(check: PolicyCheck, change: number): void {
    const caller = check.reservedBy;
    check.reservedBy = undefined;
    if (caller || change !== 0) this.recorder.alertIfNearLimit(check, change, caller);
  }

  /** Gives back the costs and slots of checks, and does not wait for the store. */
  refund(checks: readonly PolicyCheck[]): void {
    for (const check of checks) {
      if (!check.charged) continue;
      const charge = check.copy();
      void attempt(
        () => this.settle(check, 0),
        warnOfFailure(this.warn, `A refund under '${check.entry.name}'`),
      );
      void this.slots.release(check.slot);
      if (!check.standIn) check.answerBefore(charge, check.cost, 1);
    }
  }

  /** A settlement cannot be refused, so one that corrects no earlier charge always applies. */
  impose(check: Check, settlement: Settlement): MaybePromise<Check> {
    const noCharge = check.unanswered();
    noCharge.chargedAt = this.clock();
    return this.sendSettlement(noCharge, settlement);
  }

  /** Has credits pay a debt now, and not at the next charge. Under the wrong tier's limit that would misjudge it. */
  collectDebt(check: PolicyCheck): MaybePromise<unknown> {
    const { plan, tier } = check.planOrTier ?? {};
    return (plan || tier || !check.policy.hasTiers) && this.impose(check, { cost: 0, slots: 0 });
  }

  sendSettlement(charge: Check, settlement: Settlement): MaybePromise<Check> {
    return this.track(this.store.settle(charge, settlement));
  }

  reset(check: Check, mayWait?: boolean): MaybePromise<void> {
    return this.track(this.store.reset(check, mayWait));
  }

  /** Makes `flush` wait for a settlement. */
  track<Answer>(answer: MaybePromise<Answer>): MaybePromise<Answer> {
    if (!(answer instanceof Promise)) return answer;
    const ended: Promise<unknown> = answer.catch(ignore).then(() => this.inFlight.delete(ended));
    this.inFlight.add(ended);
    return answer;
  }

  /** Waits for the settlements that are in flight, before the process is frozen or closed. */
  flush(): MaybePromise<unknown> {
    return allOf([...this.inFlight]);
  }

  /** A request that a shadow policy would have refused is still served, and so belongs in its past usage. */
  private keepUsageOf(check: PolicyCheck): MaybePromise<unknown> {
    if (!check.rule.keepMs) return undefined;
    const settled = this.impose(check, { cost: check.cost, slots: 0, uses: [] });
    return andThen(settled, (standIn) => (check.standIn = standIn));
  }

  /** A shadow check must not affect any other, so each goes to the store alone. */
  private chargeWithShadows(checks: readonly PolicyCheck[]): MaybePromise<boolean> {
    const answer = this.charge(checks.filter((check) => check.enforced));
    if (answer === false) return false;
    const shadows = checks.filter((check) => !check.enforced && check.deniedMs === 0);
    const shadowAnswers = shadows.map((check) =>
      attempt(
        () => andThen(this.store.consume([check]), (fits) => fits || this.keepUsageOf(check)),
        warnOfFailure(this.warn, `The shadow policy '${check.entry.name}'`),
      ),
    );
    return andThen(allOf([answer, ...shadowAnswers]), ([allowed]) => allowed === true);
  }
}
