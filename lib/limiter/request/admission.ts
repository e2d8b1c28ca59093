import type { IncomingMessage, ServerResponse } from 'node:http';
import { UnclearCaller, type CallerSource } from '../../callers/caller.js';
import { stateOf, type Exchange } from '../../http/exchange.js';
import { QuotaHeaders } from '../../http/quota-headers.js';
import { markAsRefusal, problemDetails } from '../../http/refusal.js';
import type { CallerTools } from '../../http/request-caller.js';
import { beforeEnd } from '../../http/serverless.js';
import type { LimitOutcome } from '../../model/decision.js';
import type { Binding, Stage } from '../../policy/binding.js';
import { causeOf } from '../../util/errors.js';
import type { Warn } from '../../util/log.js';
import { allOf, andThen, type MaybePromise } from '../../util/maybe-promise.js';
import type { Config } from '../options/config.js';
import type { CheckFactory } from './check-factory.js';
import type { Ledger } from './ledger.js';
import { PolicyCheck } from './policy-check.js';
import type { Recorder } from './recorder.js';
import { RequestEnd } from './request-end.js';
import { TrackedDecision } from './tracked-decision.js';

/** What an admission needs of the engine. */
export interface AdmissionParts extends CallerTools {
  readonly config: Pick<Config, 'enabled' | 'headers' | 'refusal'>;
  readonly edge: readonly Binding[];
  readonly checkFactory: CheckFactory;
  readonly ledger: Ledger;
  readonly recorder: Recorder;
  readonly warn: Warn;
}

/** A function of the app's threw, so a policy has no check. */
class Failure {
  constructor(readonly error: unknown) {}
}

/** A `RequestCaller`, or a `GivenCaller`, which has no request. */
type AnySource = CallerSource & { readonly exchange?: Exchange };
type Created = PolicyCheck | Failure | undefined;

const NO_CHECKS: readonly PolicyCheck[] = [];

function itself(decision: TrackedDecision): TrackedDecision {
  return decision;
}

/** The state of one request, or one call from code. Each stage runs `decideThen` once. */
export class Admission<Source extends AnySource = AnySource> {
  readonly exchange = this.caller.exchange;
  /** The checks of all stages so far, one for each policy. */
  checks = NO_CHECKS;
  /** The policies of the handler that the request has reached. */
  bindings: readonly Binding[] | undefined = undefined;
  /** Picks the checks to leave to a later stage, which may find a better caller than the address. */
  postpones: { test(check: PolicyCheck, caller: Source): boolean }['test'] | undefined = undefined;
  postponed: Binding[] | undefined = undefined;
  /** The framework sends a refusal itself: no filter or interceptor of the app's can change it. */
  isAnsweredAsIs = false;
  private shownLimits: readonly LimitOutcome[] | undefined = undefined;
  private requestEnd: RequestEnd | undefined = undefined;

  /** @param parent For a GraphQL field, the admission of the HTTP request that it came in. */
  constructor(
    private readonly parts: AdmissionParts,
    readonly caller: Source,
    private readonly parent?: Admission,
  ) {
    const { exchange } = this;
    if (exchange?.isMadeUp && exchange.response) this.settleBeforeEnd(exchange.response);
  }

  /** Created on first use, since most policies do not care how a request ends. */
  get end(): RequestEnd {
    return (this.requestEnd ??= new RequestEnd(this, this.parts.ledger, this.parts.warn));
  }

  /** Charges these policies, all or nothing, and gives the decision over all stages so far. */
  decide(bindings: readonly Binding[], stage: Stage = 'handler'): MaybePromise<TrackedDecision> {
    return this.decideThen(bindings, stage, itself);
  }

  /**
   * Creates the checks, charges them and reports. Like `decide(...).then(next)`, with one promise fewer.
   * @param checks Leave it out. This method passes it to itself after an asynchronous look-up.
   */
  decideThen<T>(
    bindings: readonly Binding[],
    stage: Stage,
    next: (decision: TrackedDecision) => MaybePromise<T>,
    checks = this.createChecks(bindings, stage),
  ): MaybePromise<T> {
    if (checks instanceof Promise)
      return checks.then((created) => this.decideThen(bindings, stage, next, created));
    const answer = this.parts.ledger.charge(checks);
    return typeof answer === 'boolean'
      ? next(this.report(this.keep(checks, answer, stage)))
      : answer.then((allowed) => next(this.report(this.keep(checks, allowed, stage))));
  }

  /** Like `decide`, but reports nothing. For a call that waits and retries, and reports only once. */
  async tryCharge(bindings: readonly Binding[], stage: Stage): Promise<TrackedDecision> {
    const checks = await this.createChecks(bindings, stage);
    this.keep(checks, await this.parts.ledger.charge(checks), stage);
    return new TrackedDecision(checks, this.caller);
  }

  /** Records a stage's checks in the statistics and events, and writes the headers. */
  report(checks: readonly PolicyCheck[]): TrackedDecision {
    const decision = new TrackedDecision(this.checks, this.caller);
    // A cost above 1 may be a reservation. It is final when the request ends, if that can be seen.
    if (this.requestEnd || this.exchange?.endsWithResponse)
      for (const check of checks)
        if (check.cost > 1 && check.charged) check.reservedBy = this.caller;
    this.parts.recorder.record(checks, decision.allowed, this.caller);
    if (!this.exchange) return decision;
    this.writeHeaders(decision);
    for (const { policy, reservedBy } of checks)
      if (policy.needsEnd || reservedBy) this.end.finishIfOver();
    return decision;
  }

  /** Refuses a request because of overload, and charges nothing. */
  shed(retryAfterMs: number): TrackedDecision {
    const decision = TrackedDecision.tryLater(undefined, retryAfterMs, 'overload');
    this.writeHeaders(decision);
    return decision;
  }

  /** The decision that a handler reads or settles: over all of its policies, or the one it names. */
  decision(bindings: readonly Binding[], policy: string | undefined): TrackedDecision {
    const isWanted = ({ entry }: Binding | PolicyCheck): boolean =>
      policy === undefined || policy === entry.name;
    const atEdge = this.exchange?.endsWithResponse && this.exchange.response ? this.parts.edge : [];
    const onlyAtEdge = atEdge.filter(({ entry }) => bindings.every((own) => own.entry !== entry));
    return new TrackedDecision(this.checks.filter(isWanted), this.caller, {
      bindings: [...onlyAtEdge, ...bindings].filter(isWanted),
      onSettled: () => this.writeHeaders(new TrackedDecision(this.checks)),
    });
  }

  /** A serverless platform freezes the process once it has the response. */
  private settleBeforeEnd(response: ServerResponse): void {
    beforeEnd(response, () => {
      const end = this.exchange?.endsWithResponse ? this.requestEnd : undefined;
      return andThen(end?.finishNow(response.statusCode), () => this.parts.ledger.flush());
    });
  }

  /** Adds a stage's answered checks to the request. A refusal refunds the earlier stages too. */
  private keep(
    checks: readonly PolicyCheck[],
    allowed: boolean,
    stage: Stage,
  ): readonly PolicyCheck[] {
    const { ledger } = this.parts;
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      check.charged =
        check.source !== undefined && (check.enforced ? allowed : check.fits || !!check.standIn);
      if (check.charged && check.fits && check.rule.holdsSlot)
        check.slot = ledger.slots.hold(check);
    }
    if (!allowed) {
      // Shadow checks are charged on their own, so a refused request may have some to refund.
      ledger.refund(checks);
      this.refundEarlierStages(stage);
      for (const check of checks) check.shortenUnsureWait();
    }
    this.checks = this.checks.length === 0 ? checks : [...this.checks, ...checks];
    return checks;
  }

  private createChecks(bindings: readonly Binding[], stage: Stage): MaybePromise<PolicyCheck[]> {
    this.caller.stage = stage;
    const created = new Array<MaybePromise<Created>>(bindings.length);
    let areReady = this.checks.length === 0 && !this.parent;
    for (let index = 0; index < bindings.length; index++) {
      const binding = bindings[index];
      try {
        const check = this.parts.checkFactory.create(binding, this.caller);
        areReady &&= check instanceof PolicyCheck && !this.postpones?.(check, this.caller);
        created[index] = check instanceof Promise ? this.awaitCheck(binding, check) : check;
      } catch (error) {
        areReady = false;
        created[index] = this.onError(binding, error);
      }
    }
    return areReady ? (created as PolicyCheck[]) : this.selectDue(bindings, allOf(created), stage);
  }

  private awaitCheck(binding: Binding, check: Promise<Created>): Promise<Created> {
    // Read the address now: the client may hang up meanwhile, and a closed socket has none.
    void this.caller.address;
    return check.catch((error) => this.onError(binding, error));
  }

  private onError(binding: Binding, error: unknown): Created {
    if (error instanceof UnclearCaller)
      return this.parts.checkFactory.forUnclearCaller(binding, this.caller, error.message);
    const { name, current } = binding.entry;
    if (current.mode === 'enforce' || !this.exchange) return new Failure(error);
    this.parts.warn(`The shadow policy '${name}' left a request out: ${causeOf(error)}`, name);
    return undefined;
  }

  /**
   * Gives the checks to charge now. A request pays each policy once, so a check that repeats an
   * earlier stage's is dropped, and one that differs replaces it.
   */
  private selectDue(
    bindings: readonly Binding[],
    created: MaybePromise<Created[]>,
    stage: Stage,
  ): MaybePromise<PolicyCheck[]> {
    if (created instanceof Promise)
      return created.then((all) => this.selectDue(bindings, all, stage));
    const due: PolicyCheck[] = [];
    for (const [index, check] of created.entries()) {
      if (check instanceof Failure) {
        this.refundEarlierStages(stage);
        this.writeHeaders(new TrackedDecision(this.checks));
        throw check.error;
      }
      const { entry } = bindings[index];
      // Take this policy's check from an earlier stage or, for a GraphQL field, from the edge.
      const earlier = this.takeCheck(entry) ?? this.parent?.takeCheck(entry);
      if (earlier && check?.repeats(earlier)) {
        this.checks = [...this.checks, earlier];
        continue;
      }
      if (earlier) this.parts.ledger.refund([earlier]);
      if (check && this.postpones?.(check, this.caller))
        this.postponed = [...new Set(this.postponed).add(bindings[index])];
      else if (check) due.push(check);
    }
    return due;
  }

  private takeCheck(entry: PolicyCheck['entry']): PolicyCheck | undefined {
    const found = this.checks.find((check) => check.entry === entry);
    if (found) this.checks = this.checks.filter((check) => check !== found);
    return found;
  }

  /** A request that the app's guards rejected stays charged, or guessing passwords would be free. */
  private refundEarlierStages(stage: Stage): void {
    if (stage !== 'rejected') this.parts.ledger.refund(this.checks);
  }

  private writeHeaders(decision: TrackedDecision): void {
    const { exchange, parts } = this;
    if (!exchange?.response || (decision.allowed && decision.limits.length === 0)) return;
    const { raw, response, endsWithResponse = false } = exchange;
    const { headers, refusal } = parts.config;
    const state = exchange.state ?? stateOf(raw as IncomingMessage);
    state.headers ??= new QuotaHeaders(exchange, response, headers, parts.warn);
    state.headers.show(decision, this.shownLimits);
    this.shownLimits = decision.limits;
    if (decision.allowed || state.isRefused) return;
    state.isRefused = true;
    const isProblem = endsWithResponse && refusal === problemDetails;
    markAsRefusal(response, isProblem, this.isAnsweredAsIs && exchange.request === raw);
  }
}
