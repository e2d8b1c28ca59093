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
import type { Claim } from './policy-check.js';
import type { Recorder } from './recorder.js';
import { SlotKeeper } from './slot-keeper.js';

/** Charges claims to the store, and corrects the charges afterwards. */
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

  /** Charges all of the claims or none, and says which. `accept` has to follow. */
  charge(claims: readonly Claim[]): MaybePromise<boolean> {
    let holdsSlot = false;
    for (let index = 0; index < claims.length; index++) {
      const { enforced, deniedMs, rule } = claims[index];
      if (!enforced || deniedMs > 0) return this.chargeMixed(claims);
      holdsSlot ||= rule.holdsSlot;
    }
    if (holdsSlot) this.slots.renewDue();
    return claims.length === 1 ? this.store.consume(claims) : this.ask(claims);
  }

  /** Notes what the store has taken. A shadow claim affects no other, and goes with a refused request. */
  accept(claims: readonly Claim[], allowed: boolean): void {
    for (let index = 0; index < claims.length; index++) {
      const claim = claims[index];
      claim.charged = claim.source !== undefined && (claim.enforced ? allowed : claim.fits);
      if (claim.charged && claim.rule.holdsSlot) claim.hold = this.slots.hold(claim);
    }
    if (!allowed) this.takeBack(claims);
  }

  async peek(claim: Claim): Promise<void> {
    if (claim.deniedMs === 0) await this.store.peek(claim);
  }

  /**
   * Corrects a claim to its real cost, once.
   * @param ruleNow For a cost above the claim's, since the caller may have upgraded meanwhile.
   */
  settle(
    claim: Claim,
    actualCost: number,
    ruleNow?: (claim: Claim) => MaybePromise<Rule>,
  ): MaybePromise<unknown> {
    const { charged, cost, rule } = claim;
    if (!charged) return undefined;
    claim.charged = false;
    if (actualCost === cost || rule.limits.every((limit) => limit.concurrent)) return undefined;
    const answer = andThen(ruleNow && actualCost > cost ? ruleNow(claim) : rule, (present) =>
      this.correct(claim.copy(present), { cost: actualCost - cost, slots: 0 }),
    );
    return andThen(answer, (settled) => {
      if (settled.source !== 'none') claim.passedWith(settled);
      if (actualCost > cost) this.recorder.watch(claim);
    });
  }

  /** Undoes claims without waiting, because a later policy has refused their request. */
  takeBack(claims: readonly Claim[]): void {
    for (const claim of claims) {
      if (!claim.charged) continue;
      const charge = claim.copy();
      void attempt(
        () => this.settle(claim, 0),
        warnOfFailure(this.warn, `A refund under '${claim.entry.name}'`),
      );
      void this.slots.release(claim.hold);
      claim.answerBefore(charge, claim.cost, 1);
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

  /** For claims of which some are denied, or in shadow mode. */
  private chargeMixed(claims: readonly Claim[]): MaybePromise<boolean> {
    if (claims.some((claim) => claim.enforced && claim.deniedMs > 0)) return false;
    if (claims.some(({ rule }) => rule.holdsSlot)) this.slots.renewDue();
    const answer = this.ask(claims.filter((claim) => claim.enforced));
    if (answer === false) return false;

    const shadows = claims.filter((claim) => !claim.enforced && claim.deniedMs === 0);
    const watched = shadows.map((claim) =>
      attempt(
        () => this.ask([claim]),
        warnOfFailure(this.warn, `The shadow policy '${claim.entry.name}'`),
      ),
    );
    return andThen(allOf([answer, ...watched]), ([allowed]) => allowed === true);
  }

  private ask(claims: readonly Claim[]): MaybePromise<boolean> {
    if (claims.length === 0) return true;
    // Start-up has checked the code's limits, but live changes and overrides can add up to more.
    if (claims.length * MAX_RULE_WEIGHT > MAX_REQUEST_WEIGHT)
      requireLightEnough(
        claims.map(({ rule }) => rule),
        "This request's limits",
      );
    return this.store.consume(claims);
  }
}
