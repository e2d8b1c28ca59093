import { causeOf } from '../../util/errors.js';
import { allOf, andThen, attempt, type MaybePromise } from '../../util/maybe-promise.js';
import type { Admission } from './admission.js';
import type { PolicyCheck } from './policy-check.js';
import type { Engine } from '../engine.js';

const NOT_MODIFIED = 304;
/** A handler may wait for ever on a client that has left. */
const MAX_WORK_AFTER_RESPONSE_MS = 600_000;

/** An address that stands in for a missing key holds failures against any account, so it is kept. */
function resets({ policy, identity }: PolicyCheck): boolean {
  return policy.resetOnSuccess && (identity.kind !== 'ip' || policy.by.includes('ip'));
}

/**
 * The end of a request, which comes when it has been answered and its handler has stopped. Then its
 * slots are freed, and what does not count is refunded.
 */
export class RequestEnd {
  /** How far a call to a handler has got. One that only the edge sees has nothing. */
  reached: 'guards' | 'interceptors' | 'handler' | undefined;
  result: unknown;
  /** Whether a user has logged in since the app's guards began. */
  gainedUser: () => MaybePromise<boolean> = () => false;
  private thrown: { readonly error: unknown } | undefined;
  private answer: 'awaited' | 'sent' | 'unfinished' = 'awaited';
  private status: number | undefined;
  private holds = 0;
  private readonly subscriptions: (() => void)[] = [];
  private overtime: NodeJS.Timeout | undefined;
  private readonly judged = new Map<PolicyCheck, MaybePromise<unknown>>();

  constructor(
    private readonly admission: Admission,
    private readonly engine: Engine,
  ) {}

  /** Whether the request has ended, and given up slots that a handler would need. */
  get slotsFreed(): boolean {
    return this.isOver && this.admission.checks.some((check) => check.enforced && check.slot);
  }

  private get isOver(): boolean {
    return this.answer !== 'awaited' && this.holds <= 0;
  }

  private get isError(): boolean {
    return this.thrown !== undefined || this.reached === 'guards' || (this.status ?? 0) >= 400;
  }

  private get isRedirect(): boolean {
    return (this.status ?? 0) >= 300 && this.status !== NOT_MODIFIED;
  }

  /** An error that follows a client's leaving is that client's doing, and changes nothing. */
  threw(error: unknown): void {
    if (this.answer !== 'unfinished') this.thrown ??= { error };
    for (const release of this.subscriptions) release();
  }

  /** An interceptor may run a handler again, and then the last try counts. */
  handlerStarts(): void {
    this.reached = 'handler';
    this.thrown = undefined;
  }

  /** A hold for a subscription's events, which nobody will read after an error or a hang-up. */
  holdSubscription(): () => void {
    const socket = this.admission.exchange?.raw?.socket;
    const held = this.hold();
    const release = (): void => {
      socket?.off('close', release);
      held();
    };
    socket?.setMaxListeners(0).once('close', release);
    this.subscriptions.push(release);
    return release;
  }

  /** Puts the end off until the function that it gives is first called. */
  hold(): () => void {
    let held = true;
    this.holds++;
    return () => {
      if (!held) return;
      held = false;
      this.holds--;
      this.concludeIfOver();
    };
  }

  answered(finished: boolean, status?: number): void {
    if (this.answer !== 'awaited') return;
    this.answer = finished ? 'sent' : 'unfinished';
    this.status = status;
    if (this.holds > 0 && this.admission.exchange?.endsWithResponse)
      this.overtime = setTimeout(() => this.giveUp(), MAX_WORK_AFTER_RESPONSE_MS).unref();
    this.concludeIfOver();
  }

  /** For a process that is frozen with its answer, so that no handler runs on. */
  concludeNow(status: number): MaybePromise<unknown> {
    this.holds = 0;
    this.answered(true, status);
    return allOf([...this.judged.values()]);
  }

  /** Also for checks that were charged after the client had left. */
  concludeIfOver(): void {
    if (!this.isOver) return;
    clearTimeout(this.overtime);
    for (const check of this.admission.checks) {
      void this.engine.ledger.slots.release(check.slot);
      if (check.policy.count === 'all' || !check.charged || this.judged.has(check)) continue;
      const judged = attempt(
        () => andThen(this.counts(check), (counts) => counts || this.refund(check)),
        (error) => this.warnOfKeptCharge(check, error),
      );
      this.judged.set(check, judged);
    }
  }

  private giveUp(): void {
    const warning =
      'A handler still runs 10 minutes after its response has ended, and has lost its slot.';
    this.engine.warn(warning, warning);
    this.holds = 0;
    this.concludeIfOver();
  }

  private counts({ policy: { count, failed } }: PolicyCheck): MaybePromise<boolean> {
    // Hanging up must get a client neither a guess nor most of an answer for free.
    if (this.answer === 'unfinished' && !this.thrown) return true;
    if (failed) {
      const outcome = { status: this.status, error: this.thrown?.error, result: this.result };
      const said = Promise.resolve(failed(outcome, this.admission.caller.request));
      return said.then((hasFailed) => Boolean(hasFailed) === (count === 'failures'));
    }
    // A redirect is how a form says that it has done its work, and how a login says that it has not.
    if (count === 'successes')
      return !this.isError && !(this.isRedirect && this.reached === 'interceptors');
    return this.isError || (this.isRedirect && andThen(this.gainedUser(), (gained) => !gained));
  }

  /** An error that `failed` lets off proves no password, so it clears nothing. */
  private refund(check: PolicyCheck): MaybePromise<unknown> {
    const { ledger } = this.engine;
    return resets(check) && !this.isError
      ? ledger.reset(check.askedAgain(), true)
      : ledger.settle(check, 0);
  }

  private warnOfKeptCharge({ entry }: PolicyCheck, error: unknown): void {
    const topic = `A request under '${entry.name}' stays charged`;
    this.engine.warn(`${topic}, since its end could not be settled: ${causeOf(error)}`, topic);
  }
}
