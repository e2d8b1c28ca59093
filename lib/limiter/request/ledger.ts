import type { Settlement } from '../../model/answer.js';
import type { Clock } from '../../util/clock.js';
import {
  MAX_REQUEST_WEIGHT,
  MAX_RULE_WEIGHT,
  requireLightEnough,
  type Rule,
} from '../../model/limit.js';
import { warnOfFailure, type Warn } from '../../util/log.js';
import { allOf, andThen, attempt, ignore, type MaybePromise } from '../../util/maybe-promise.js';
import type { Check } from '../../stores/check.js';
import type { Store } from '../../stores/store.js';
import type { PolicyCheck } from './policy-check.js';
import type { Recorder } from './recorder.js';
import { SlotKeeper } from './slot-keeper.js';

/** Charges checks to the store, and corrects the charges afterwards. */
export class Ledger {
  readonly slots: SlotKeeper;
  private readonly corrections = new Set<Promise<unknown>>();

  constructor(
    private readonly store: Store,
    private readonly recorder: Recorder,
    clock: Clock,
    private readonly warn: Warn,
  ) {
    const settle: Store['settle'] = (charge, settlement) => this.correct(charge, settlement);
    this.slots = new SlotKeeper({ settle, peek: (check) => store.peek(check) }, clock, warn);
  }

  /** Charges all of the checks or none, and says which. `accept` has to follow. */
  charge(checks: readonly PolicyCheck[]): MaybePromise<boolean> {
    let holdsSlot = false;
    for (let index = 0; index < checks.length; index++) {
      const { enforced, deniedMs, rule } = checks[index];
      if (!enforced || deniedMs > 0) return this.chargeMixed(checks);
      holdsSlot ||= rule.holdsSlot;
    }
    if (holdsSlot) this.slots.renewDue();
    return checks.length === 1 ? this.store.consume(checks) : this.ask(checks);
  }

  /** Notes what the store has taken. A shadow check affects no other, and goes with a refused request. */
  accept(checks: readonly PolicyCheck[], allowed: boolean): void {
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      check.charged = check.source !== undefined && (check.enforced ? allowed : check.fits);
      if (check.charged && check.rule.holdsSlot) check.slot = this.slots.hold(check);
    }
    if (!allowed) this.takeBack(checks);
  }

  async peek(check: PolicyCheck): Promise<void> {
    if (check.deniedMs === 0) await this.store.peek(check);
  }

  /**
   * Corrects a check to its real cost, once.
   * @param ruleNow For a cost above the check's, since the caller may have upgraded meanwhile.
   */
  settle(
    check: PolicyCheck,
    actualCost: number,
    ruleNow?: (check: PolicyCheck) => MaybePromise<Rule>,
  ): MaybePromise<unknown> {
    const { charged, cost, rule } = check;
    if (!charged) return undefined;
    check.charged = false;
    if (actualCost === cost || rule.limits.every((limit) => limit.concurrent)) return undefined;
    const answer = andThen(ruleNow && actualCost > cost ? ruleNow(check) : rule, (present) =>
      this.correct(check.copy(present), { cost: actualCost - cost, slots: 0 }),
    );
    return andThen(answer, (settled) => {
      if (settled.source !== 'none') check.passedWith(settled);
      if (actualCost > cost) this.recorder.watch(check);
    });
  }

  /** Undoes checks without waiting, because a later policy has refused their request. */
  takeBack(checks: readonly PolicyCheck[]): void {
    for (const check of checks) {
      if (!check.charged) continue;
      const charge = check.copy();
      void attempt(
        () => this.settle(check, 0),
        warnOfFailure(this.warn, `A refund under '${check.entry.name}'`),
      );
      void this.slots.release(check.slot);
      check.answerBefore(charge, check.cost, 1);
    }
  }

  correct(charge: Check, settlement: Settlement): MaybePromise<Check> {
    return this.watch(this.store.settle(charge, settlement));
  }

  reset(check: Check, mayWait?: boolean): MaybePromise<void> {
    return this.watch(this.store.reset(check, mayWait));
  }

  /** Notes a correction that is under way, which a process has to wait for before it is frozen or closed. */
  watch<Answer>(answer: MaybePromise<Answer>): MaybePromise<Answer> {
    if (!(answer instanceof Promise)) return answer;
    const { corrections } = this;
    const ended: Promise<unknown> = answer.catch(ignore).then(() => corrections.delete(ended));
    corrections.add(ended);
    return answer;
  }

  /** Each correction so far has an answer by then, or has timed out. */
  corrected(): MaybePromise<unknown> {
    return this.corrections.size > 0 ? Promise.all(this.corrections) : undefined;
  }

  /** For checks of which some are denied, or in shadow mode. */
  private chargeMixed(checks: readonly PolicyCheck[]): MaybePromise<boolean> {
    if (checks.some((check) => check.enforced && check.deniedMs > 0)) return false;
    if (checks.some(({ rule }) => rule.holdsSlot)) this.slots.renewDue();
    const answer = this.ask(checks.filter((check) => check.enforced));
    if (answer === false) return false;

    const shadows = checks.filter((check) => !check.enforced && check.deniedMs === 0);
    const watched = shadows.map((check) =>
      attempt(
        () => this.ask([check]),
        warnOfFailure(this.warn, `The shadow policy '${check.entry.name}'`),
      ),
    );
    return andThen(allOf([answer, ...watched]), ([allowed]) => allowed === true);
  }

  private ask(checks: readonly PolicyCheck[]): MaybePromise<boolean> {
    if (checks.length === 0) return true;
    // Start-up has checked the code's limits, but live changes and overrides can add up to more.
    if (checks.length * MAX_RULE_WEIGHT > MAX_REQUEST_WEIGHT)
      requireLightEnough(
        checks.map(({ rule }) => rule),
        "This request's limits",
      );
    return this.store.consume(checks);
  }
}
