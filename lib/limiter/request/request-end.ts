import type { Exchange } from '../../http/exchange.js';
import { followResponse } from '../../http/response-end.js';
import { Level } from '../../policy/binding.js';
import { causeOf } from '../../util/errors.js';
import type { Warn } from '../../util/log.js';
import { allOf, andThen, attempt, type MaybePromise } from '../../util/maybe-promise.js';
import type { Ledger } from './ledger.js';
import type { PolicyCheck } from './policy-check.js';

const NOT_MODIFIED = 304;
/** A handler may wait for ever on a client that has left. */
const MAX_WORK_AFTER_RESPONSE_MS = 600_000;

interface Request {
  readonly checks: readonly PolicyCheck[];
  readonly caller: { readonly request: unknown };
  readonly exchange?: Exchange;
}

/**
 * Waits until a request has been answered and its handler has stopped. Then it frees the request's
 * slots, refunds the policies whose `count` leaves this outcome out, and ends its reservations.
 */
export class RequestEnd {
  /** How far the call has got. It stays unset for a request that only the edge sees. */
  reached: 'guards' | 'interceptors' | 'pipes' | 'handler' | undefined;
  result: unknown;
  /** Whether a user has logged in since the app's guards began. */
  gainedUser: () => MaybePromise<boolean> = () => false;
  private thrown: { readonly error: unknown } | undefined;
  private response: 'pending' | 'sent' | 'aborted' = 'pending';
  private status: number | undefined;
  private holds = 0;
  private readonly subscriptions: (() => void)[] = [];
  private timer: NodeJS.Timeout | undefined;
  private readonly settlements = new Map<PolicyCheck, MaybePromise<unknown>>();

  constructor(
    private readonly request: Request,
    private readonly ledger: Ledger,
    private readonly warn: Warn,
  ) {
    const { raw, response, endsWithResponse } = request.exchange ?? {};
    if (raw && response && endsWithResponse)
      followResponse(raw, response, (finished) => this.answered(finished, response.statusCode));
  }

  /** The request is over and has given up its slots, so its handler must not start any more. */
  get slotsFreed(): boolean {
    return this.isOver && this.request.checks.some((check) => check.enforced && check.slot);
  }

  private get isOver(): boolean {
    return this.response !== 'pending' && this.holds <= 0;
  }

  /** A call that got no further than the guards was rejected by one. */
  private get isError(): boolean {
    return this.thrown !== undefined || this.reached === 'guards' || (this.status ?? 0) >= 400;
  }

  /** A client that hangs up, or a call that nobody awaits, proves nothing: the handler may yet run. */
  private get missedHandler(): boolean {
    const { reached, response, thrown } = this;
    if (reached === 'guards') return thrown !== undefined;
    return reached === 'pipes' || (reached === 'interceptors' && response === 'sent');
  }

  private get isRedirect(): boolean {
    return (this.status ?? 0) >= 300 && this.status !== NOT_MODIFIED;
  }

  /** An error after the client has hung up is ignored, since the client caused it. */
  threw(error: unknown): void {
    if (this.response !== 'aborted') this.thrown ??= { error };
    for (const release of this.subscriptions) release();
  }

  /** An interceptor may retry the handler, and then the last try counts. */
  handlerStarts(): void {
    this.reached = 'handler';
    this.thrown = undefined;
  }

  /** Delays the end until the function that it gives is called. */
  hold(): () => void {
    let isHeld = true;
    this.holds++;
    return () => {
      if (!isHeld) return;
      isHeld = false;
      this.holds--;
      this.finishIfOver();
    };
  }

  /** A `hold` for a GraphQL subscription. An error or a closed socket releases it too. */
  holdSubscription(): () => void {
    const socket = this.request.exchange?.raw?.socket;
    const releaseHold = this.hold();
    const release = (): void => {
      socket?.off('close', release);
      releaseHold();
    };
    socket?.setMaxListeners(0).once('close', release);
    this.subscriptions.push(release);
    return release;
  }

  answered(finished: boolean, status?: number): void {
    if (this.response !== 'pending') return;
    this.response = finished ? 'sent' : 'aborted';
    this.status = status;
    if (this.holds > 0 && this.request.exchange?.endsWithResponse)
      this.timer = setTimeout(() => this.giveUp(), MAX_WORK_AFTER_RESPONSE_MS).unref();
    this.finishIfOver();
  }

  /** Ends the request without waiting for its handler, because the process is about to be frozen. */
  finishNow(status: number): MaybePromise<unknown> {
    this.holds = 0;
    this.answered(true, status);
    return allOf([...this.settlements.values()]);
  }

  /** Safe to call again, as for a check that was charged after the client had left. */
  finishIfOver(): void {
    if (!this.isOver) return;
    clearTimeout(this.timer);
    for (const check of this.request.checks) {
      void this.ledger.slots.release(check.slot);
      const isFinal = check.policy.count === 'all' && !check.reservedBy;
      if (isFinal || !check.charged || this.settlements.has(check)) continue;
      const topic = `A request under '${check.entry.name}' stays charged`;
      const settlement = attempt(
        () =>
          andThen(this.counts(check), (counts) => (counts ? this.keep(check) : this.refund(check))),
        (error) =>
          this.warn(`${topic}, since its end could not be settled: ${causeOf(error)}`, topic),
      );
      this.settlements.set(check, settlement);
    }
  }

  private giveUp(): void {
    const warning =
      'A handler still runs 10 minutes after its response has ended, and has lost its slot.';
    this.warn(warning, warning);
    this.holds = 0;
    this.finishIfOver();
  }

  /** Whether the policy's `count` includes the way in which this request ended. */
  private counts({ policy: { count, failed } }: PolicyCheck): MaybePromise<boolean> {
    // A client that hangs up stays charged, or it could guess passwords or read streams for free.
    if (count === 'all' || (this.response === 'aborted' && !this.thrown)) return true;
    if (failed) {
      const outcome = { status: this.status, error: this.thrown?.error, result: this.result };
      const answer = Promise.resolve(failed(outcome, this.request.caller.request));
      return answer.then((hasFailed) => Boolean(hasFailed) === (count === 'failures'));
    }
    // A redirect is a success when a handler sends it, and a failure when a login has found no user.
    if (count === 'successes')
      return !this.isError && !(this.isRedirect && this.reached === 'interceptors');
    return this.isError || (this.isRedirect && andThen(this.gainedUser(), (gained) => !gained));
  }

  /** A cost pays for the handler's work, unless it is that of a failure or of reaching the app at all. */
  private keep(check: PolicyCheck): MaybePromise<unknown> {
    const isForHandler = check.policy.count !== 'failures' && check.binding.level !== Level.edge;
    if (this.missedHandler && isForHandler && check.cost > 1) return this.ledger.settle(check, 1);
    return this.ledger.endReservation(check, 0);
  }

  /**
   * `resetOnSuccess` needs a real success, not an error that `failed` excuses. It never resets an
   * address that stands in for a missing name, since that holds failures against any account.
   */
  private refund(check: PolicyCheck): MaybePromise<unknown> {
    const { policy, identity } = check;
    const isStandIn = identity.kind === 'ip' && !policy.by.includes('ip');
    if (!policy.resetOnSuccess || this.isError || isStandIn) return this.ledger.settle(check, 0);
    // A reset leaves past usage and alerts alone, and a success belongs in neither.
    if (check.rule.keepMs || check.reservedBy) this.ledger.refund([check]);
    return this.ledger.reset(check.unanswered(), true);
  }
}
