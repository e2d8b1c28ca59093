import type { IncomingMessage, ServerResponse } from 'node:http';
import { UnclearCaller, type CallerSource } from '../../callers/caller.js';
import { stateOf, type Exchange } from '../../http/exchange.js';
import { QuotaHeaders } from '../../http/quota-headers.js';
import { problemDetails } from '../../http/refusal-body.js';
import { markAsRefusal } from '../../http/refusal-headers.js';
import { RequestCaller } from '../../http/request-caller.js';
import { followResponse } from '../../http/response-end.js';
import { beforeEnd } from '../../http/serverless.js';
import type { LimitOutcome } from '../../model/decision.js';
import { causeOf } from '../../util/errors.js';
import { allOf, andThen, type MaybePromise } from '../../util/maybe-promise.js';
import type { Binding, Stage } from '../../policy/binding.js';
import { PolicyCheck, checkFor, unclearCheck } from './policy-check.js';
import { RequestEnd } from './request-end.js';
import type { Engine } from '../engine.js';
import { TrackedDecision } from './tracked-decision.js';

/** A check that could not be made, because a function of the app's has failed. */
class Unclaimed {
  constructor(readonly error: unknown) {}
}

type Claimed = PolicyCheck | Unclaimed | undefined;

/** What an admission needs of the engine. */
export type AdmissionParts = Engine;

const NO_CHECKS: readonly PolicyCheck[] = [];

function itself(decision: TrackedDecision): TrackedDecision {
  return decision;
}

/**
 * One request on its way through its policies, or one call from code. Each stage is a call of
 * `decide`, which goes: caller, cost and rule, checks, store, decision, headers and events.
 */
export class Admission<Source extends CallerSource = CallerSource> {
  /** Those of all stages so far, one for each policy. */
  checks = NO_CHECKS;
  /** Those of the handler that the request has reached. */
  bindings: readonly Binding[] | undefined = undefined;
  /** Says which checks to drop, where a later stage may find a better caller than the address. */
  postpones: { test(check: PolicyCheck, caller: Source): boolean }['test'] | undefined = undefined;
  /** The policies of those checks. */
  postponed: Binding[] | undefined = undefined;
  /** Whether the framework answers a refusal with no code of the app's in between. */
  isAnsweredAsIs = false;
  private shown: readonly LimitOutcome[] | undefined = undefined;
  private end: RequestEnd | undefined = undefined;

  /** @param edge For a GraphQL field, the admission of the HTTP request that it came in. */
  constructor(
    private readonly engine: Engine,
    readonly caller: Source,
    readonly exchange?: Exchange,
    private readonly edge?: Admission,
  ) {
    if (exchange?.isMadeUp && exchange.response) this.correctBeforeEnd(exchange.response);
  }

  static of(exchange: Exchange, parts: AdmissionParts, edge?: Admission): Admission<RequestCaller> {
    return new Admission(parts, new RequestCaller(exchange, parts), exchange, edge);
  }

  /** Follows the request from the first time that it is asked for. */
  get ending(): RequestEnd {
    if (this.end) return this.end;
    const ending = (this.end = new RequestEnd(this, this.engine));
    const { raw, response, endsWithResponse } = this.exchange ?? {};
    if (raw && response && endsWithResponse)
      followResponse(raw, response, (finished) => ending.answered(finished, response.statusCode));
    return ending;
  }

  /** Charges these policies, all or nothing, and gives the decision over all stages so far. */
  decide(bindings: readonly Binding[], stage: Stage = 'handler'): MaybePromise<TrackedDecision> {
    return this.decideThen(bindings, stage, itself);
  }

  /** The same, and goes on with the decision in the turn of the microtask queue in which it is made. */
  decideThen<T>(
    bindings: readonly Binding[],
    stage: Stage,
    next: (decision: TrackedDecision) => MaybePromise<T>,
    checks = this.checksFor(bindings, stage),
  ): MaybePromise<T> {
    if (checks instanceof Promise)
      return checks.then((made) => this.decideThen(bindings, stage, next, made));
    const answer = this.engine.ledger.charge(checks);
    return typeof answer === 'boolean'
      ? next(this.report(this.keep(checks, answer, stage)))
      : answer.then((allowed) => next(this.report(this.keep(checks, allowed, stage))));
  }

  /** The first half of `decide`, for a call that tries again until it passes. Gives the new checks. */
  async charge(
    bindings: readonly Binding[],
    stage: Stage = 'handler',
  ): Promise<readonly PolicyCheck[]> {
    const found = this.checksFor(bindings, stage);
    const checks = found instanceof Promise ? await found : found;
    const allowed = this.engine.ledger.charge(checks);
    return this.keep(checks, allowed instanceof Promise ? await allowed : allowed, stage);
  }

  /** The second half of `decide`: statistics, events and headers. */
  report(checks: readonly PolicyCheck[]): TrackedDecision {
    const decision = new TrackedDecision(this.checks, this.caller);
    this.engine.recorder.record(checks, decision.allowed, this.caller);
    if (!this.exchange) return decision;
    this.show(decision);
    for (const { policy } of checks) if (policy.needsEnd) this.ending.concludeIfOver();
    return decision;
  }

  /** Refuses a request that the app has no time for, and charges nothing. */
  shed(retryAfterMs: number): TrackedDecision {
    const decision = TrackedDecision.tryLater(undefined, retryAfterMs, 'overload');
    this.show(decision);
    return decision;
  }

  /** For the handler: over all of its policies, or over the one that it names. */
  decision(bindings: readonly Binding[], policy: string | undefined): TrackedDecision {
    const isMeant = ({ entry }: Binding | PolicyCheck): boolean =>
      (policy ?? entry.name) === entry.name;
    const atEdge =
      this.exchange?.endsWithResponse && this.exchange.response ? this.engine.edge : [];
    const onlyAtEdge = atEdge.filter(({ entry }) => bindings.every((own) => own.entry !== entry));
    return new TrackedDecision(this.checks.filter(isMeant), this.caller, {
      bindings: [...onlyAtEdge, ...bindings].filter(isMeant),
      onSettled: () => this.show(new TrackedDecision(this.checks)),
    });
  }

  private correctBeforeEnd(response: ServerResponse): void {
    beforeEnd(response, () => {
      const ending = this.exchange?.endsWithResponse ? this.end : undefined;
      return andThen(ending?.concludeNow(response.statusCode), () =>
        this.engine.ledger.corrected(),
      );
    });
  }

  private keep(
    checks: readonly PolicyCheck[],
    allowed: boolean,
    stage: Stage,
  ): readonly PolicyCheck[] {
    this.engine.ledger.accept(checks, allowed);
    if (!allowed) {
      this.takeBack(stage);
      for (const check of checks) check.shortenUnsureWait();
    }
    this.checks = this.checks.length === 0 ? checks : [...this.checks, ...checks];
    return checks;
  }

  private checksFor(bindings: readonly Binding[], stage: Stage): MaybePromise<PolicyCheck[]> {
    this.caller.stage = stage;
    const claimed = new Array<MaybePromise<Claimed>>(bindings.length);
    let areNew = this.checks.length === 0 && !this.edge;
    for (let index = 0; index < bindings.length; index++) {
      const binding = bindings[index];
      try {
        const check = checkFor(binding, this.caller, this.engine);
        areNew &&= check instanceof PolicyCheck && !this.postpones?.(check, this.caller);
        claimed[index] = check instanceof Promise ? this.caught(binding, check) : check;
      } catch (error) {
        areNew = false;
        claimed[index] = this.failed(binding, error);
      }
    }
    return areNew ? (claimed as PolicyCheck[]) : this.newAmong(bindings, claimed, stage);
  }

  private caught(binding: Binding, check: Promise<Claimed>): Promise<Claimed> {
    // The client may hang up meanwhile, and a closed socket has no address.
    void this.caller.address;
    return check.catch((error) => this.failed(binding, error));
  }

  private failed(binding: Binding, error: unknown): Claimed {
    if (error instanceof UnclearCaller)
      return unclearCheck(binding, this.caller, error.message, this.engine);
    const { name, current } = binding.entry;
    if (current.mode === 'enforce' || !this.exchange) return new Unclaimed(error);
    this.engine.warn(`The shadow policy '${name}' left a request out: ${causeOf(error)}`, name);
    return undefined;
  }

  /** A policy is charged once. A later check that differs takes the place of its earlier one. */
  private newAmong(
    bindings: readonly Binding[],
    pending: MaybePromise<Claimed>[],
    stage: Stage,
  ): MaybePromise<PolicyCheck[]> {
    const claimed = allOf(pending);
    if (claimed instanceof Promise)
      return claimed.then((all) => this.newAmong(bindings, all, stage));
    const checks: PolicyCheck[] = [];
    claimed.forEach((check, index) => {
      if (check instanceof Unclaimed) {
        this.takeBack(stage);
        this.show(new TrackedDecision(this.checks));
        throw check.error;
      }
      const { entry } = bindings[index];
      // The edge has charged a GraphQL request already. Its first field makes that check its own.
      const earlier = this.remove(entry) ?? this.edge?.remove(entry);
      if (earlier && check?.repeats(earlier)) return void (this.checks = [...this.checks, earlier]);
      if (earlier) this.engine.ledger.takeBack([earlier]);
      if (check && this.postpones?.(check, this.caller))
        this.postponed = [...new Set(this.postponed).add(bindings[index])];
      else if (check) checks.push(check);
    });
    return checks;
  }

  private remove(entry: PolicyCheck['entry']): PolicyCheck | undefined {
    const earlier = this.checks.find((check) => check.entry === entry);
    if (earlier) this.checks = this.checks.filter((check) => check !== earlier);
    return earlier;
  }

  /** A call that the app's guards have rejected stays charged, or it would be a guess for free. */
  private takeBack(stage: Stage): void {
    if (stage !== 'rejected') this.engine.ledger.takeBack(this.checks);
  }

  private show(decision: TrackedDecision): void {
    const { exchange, engine } = this;
    if (!exchange?.response || (decision.allowed && decision.limits.length === 0)) return;
    const { raw, response, endsWithResponse = false } = exchange;
    const { headers, refusal } = engine.config;
    const state = exchange.state ?? stateOf(raw as IncomingMessage);
    (state.headers ??= new QuotaHeaders(exchange, response, headers, engine.warn)).show(
      decision,
      this.shown,
    );
    this.shown = decision.limits;
    if (decision.allowed || state.isRefused) return;
    state.isRefused = true;
    const isProblem = endsWithResponse && refusal === problemDetails;
    markAsRefusal(response, isProblem, this.isAnsweredAsIs && exchange.request === raw);
  }
}
