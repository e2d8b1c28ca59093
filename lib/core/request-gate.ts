import type { HttpExchange, PlatformResponse } from '../http/exchange.js';
import { isPreflight } from '../http/preflight.js';
import { answerTo, httpRefusal } from '../http/refusal-body.js';
import type { RequestCaller } from '../http/request-caller.js';
import { followCallbacks } from '../http/response-end.js';
import { sendJson } from '../http/send.js';
import { Admission } from '../limiter/request/admission.js';
import type { Engine } from '../limiter/engine.js';
import type { Decision } from '../model/decision.js';
import { causeOf, mistake } from '../util/errors.js';
import { andThen, type MaybePromise } from '../util/maybe-promise.js';
import { Level, type Binding } from '../policy/binding.js';

export type Next = (error?: unknown) => void;

/** `next` would take anything else for leave to go on. */
function asError(thrown: unknown): object {
  return typeof thrown === 'object' && thrown !== null ? thrown : new Error(causeOf(thrown));
}

/** One request on its way through a limiter's middleware. */
export class RequestGate {
  private readonly admission: Admission<RequestCaller>;
  /** Those of all its middleware so far, one for each policy. Nothing until it is past the edge. */
  private bindings: readonly Binding[] | undefined = undefined;
  private followsHandler = false;
  private watchesLogin = false;

  constructor(
    private readonly engine: Engine,
    private readonly exchange: HttpExchange,
    private readonly response: PlatformResponse,
  ) {
    this.admission = Admission.of(exchange, engine);
  }

  /** At its first middleware, a request takes its turn in the overload queue. */
  pass(bindings: readonly Binding[], next: Next): void {
    const { shedder } = this.engine;
    if (!shedder || this.bindings) return this.follow(() => this.decide(bindings), next);
    shedder.enter(this.exchange.request as object, this.response, (retryAfterMs) =>
      this.follow(
        () => (retryAfterMs ? this.admission.shed(retryAfterMs) : this.decide(bindings)),
        next,
      ),
    );
  }

  /** `next` runs outside of any promise's catch, so that a handler's error never calls it again. */
  private follow(decide: () => MaybePromise<Decision>, next: Next): void {
    let goesOn: MaybePromise<boolean>;
    try {
      goesOn = andThen(decide(), (decision) => this.actOn(decision));
    } catch (error) {
      return next(asError(error));
    }
    if (goesOn === true) next();
    else if (goesOn)
      goesOn.then(
        (does) => does && next(),
        (error: unknown) => next(asError(error)),
      );
  }

  decision(policy: string | undefined): Decision {
    const { bindings = [] } = this;
    const applies = [...this.engine.edge, ...bindings].some(({ entry }) => entry.name === policy);
    if (policy === undefined || applies) return this.admission.decision(bindings, policy);
    throw mistake('The policy', policy, 'no middleware has applied it to this request.');
  }

  private decide(given: readonly Binding[]): MaybePromise<Decision> {
    const { admission, engine, bindings: earlier } = this;
    if (earlier) return admission.decide(this.addTo(earlier, given));
    this.bindings = given;
    if (engine.edge.length === 0 || isPreflight(this.exchange.raw)) return admission.decide(given);
    return andThen(admission.decide(engine.edge, 'edge'), (decision) =>
      decision.allowed && given.length > 0 ? admission.decide(given) : decision,
    );
  }

  /** A policy is decided again, since the request may have gained a user, but keeps its own cost. */
  private addTo(earlier: readonly Binding[], given: readonly Binding[]): Binding[] {
    const merged = new Map(earlier.map((binding) => [binding.entry, binding]));
    const due = given.map((binding) => {
      const before = merged.get(binding.entry);
      const level = before?.level === Level.method ? before.level : binding.level;
      return { ...binding, level, cost: binding.cost ?? before?.cost };
    });
    for (const binding of due) merged.set(binding.entry, binding);
    this.bindings = [...merged.values()];
    return due;
  }

  /** Whether the request goes on. */
  private actOn(decision: Decision): boolean {
    if (!decision.allowed) return this.refuse(decision);
    const { admission } = this;
    if (!admission.checks.some(({ policy }) => policy.needsEnd)) return true;
    const { ending, checks, caller } = admission;
    // Its client has left, and running it now would get round the limit.
    if (ending.slotsFreed) return false;
    // From the first, since a later middleware may find the user logged in already.
    if (!this.watchesLogin && checks.some(({ policy }) => policy.count === 'failures')) {
      this.watchesLogin = true;
      ending.gainedUser = caller.watchLogin();
    }
    if (this.followsHandler || !checks.some(({ slot }) => slot)) return true;
    this.followsHandler = true;
    followCallbacks(this.exchange.raw, this.exchange.response, ending.hold());
    return true;
  }

  private refuse(decision: Decision): false {
    // For an error of the `refusal` option that brings no status of its own.
    this.exchange.response.statusCode = answerTo(decision).statusCode;
    const { status, body } = httpRefusal(decision, this.engine.config.refusal);
    sendJson(this.response, status, body);
    return false;
  }
}
