import type { Type } from '@nestjs/common';
import type { RequestCaller } from '../../http/request-caller.js';
import type { Engine } from '../../limiter/engine.js';
import type { Admission, AdmissionParts } from '../../limiter/request/admission.js';
import type { PolicyCheck } from '../../limiter/request/policy-check.js';
import type { Binding, Stage } from '../../policy/binding.js';
import { isField, isShared } from '../../policy/parse/policy-fields.js';
import type { MaybePromise } from '../../util/maybe-promise.js';
import { passOrRefuse } from '../refusal.js';
import { transportOf, TRANSPORTS } from '../transports/transports.js';
import type { HandlerKind } from './discovery.js';

export type RouteParts = AdmissionParts &
  Pick<Engine, 'config' | 'registry' | 'global' | 'shedder'>;

/** Our guard runs before the app's guards, after they pass, after one rejects, or as the only one. */
export type GuardPosition = 'before' | 'after' | 'rejected' | 'only';

/** Uses the declared cost and not the live one, since a restore can bring a cost function back. */
function hasFunction({ entry, cost = entry.declared.cost as number }: Binding): boolean {
  const { by, skip } = entry.current;
  return [...by, skip, cost].some((value) => typeof value === 'function');
}

function mayReserve({ entry, cost = entry.current.cost ?? 1 }: Binding): boolean {
  return typeof cost === 'function' || cost > 1 || typeof entry.declared.cost === 'function';
}

function hasField({ entry }: Binding): boolean {
  return entry.current.by.some(isField);
}

function mayReadBody(binding: Binding): boolean {
  return hasField(binding) || hasFunction(binding);
}

function mayReadUser(binding: Binding): boolean {
  const { by } = binding.entry.current;
  return hasFunction(binding) || by.includes('user') || by.includes('org');
}

/** Whether a policy can count a call before the app's guards have run, unless it has tiers. */
function needsNoGuards(binding: Binding): boolean {
  const { by, plan } = binding.entry.current;
  const isKnown = by.every((key) => key === 'ip' || key === 'country' || isField(key));
  return isKnown && !plan && !hasFunction(binding);
}

function countsFailures({ entry }: Binding): boolean {
  return entry.current.count === 'failures';
}

/** A request that a guard rejects is not charged to a shared counter, or strangers could use it up. */
function countsRejections(binding: Binding): boolean {
  return mayReadBody(binding) && !isShared(binding.entry.current.by[0]);
}

function byPosition(bindings: readonly Binding[]): Record<GuardPosition, readonly Binding[]> {
  const isEarly = (binding: Binding): boolean =>
    needsNoGuards(binding) && !binding.entry.current.hasTiers;
  return {
    // A guard may be what checks the password, so a failure has to be charged before it runs.
    before: bindings.filter((binding) => isEarly(binding) || countsFailures(binding)),
    after: bindings.filter((binding) => !isEarly(binding)),
    rejected: bindings.filter(countsRejections),
    only: bindings,
  };
}

/** Whether a policy has found the first kind of caller in its `by`. */
function hasFirstChoice({ entry }: Binding, checks: readonly PolicyCheck[]): boolean {
  const [first] = entry.current.by;
  const kind = typeof first === 'string' ? first : 'key';
  return checks.some((check) => check.entry === entry && check.identity.kind === kind);
}

/** The plan for one handler on one transport: which policies are decided at which stage. */
export class Route {
  readonly place = `${this.type.name}.${this.method}`;
  readonly transportName = transportOf(this.kind);
  readonly transport = TRANSPORTS[this.transportName];
  readonly mayBeEvent = this.kind === 'rpc' || this.kind === 'event';
  /** Whether a policy holds a slot, or counts only some outcomes. It cannot work without the interceptor. */
  readonly requiresEnd: boolean;
  /** Whether to follow the handler to its end: for such a policy, or for a cost that may be a reservation. */
  readonly needsEnd: boolean;
  /** Whether to notice a login, which tells a successful redirect from a failed one. */
  readonly watchesLogin: boolean;
  bindingsAt = byPosition(this.bindings);
  /** Picks the checks that wait for the app's interceptors. See `allowPostponing`. */
  postpones: ((check: PolicyCheck, caller: RequestCaller) => boolean) | undefined = undefined;
  /** Whether Nest itself answers a refusal. An exception filter of the app's turns this off. */
  isAnsweredAsIs = this.kind === 'http';
  private readonly answer = passOrRefuse(this.transportName, this.parts);
  private readonly bodyReaders = this.kind === 'http' ? this.bindings.filter(mayReadBody) : [];
  /** Empty where the call may be an event, because an event is decided only once. */
  private readonly userReaders = this.mayBeEvent ? [] : this.bindings.filter(mayReadUser);

  constructor(
    readonly type: Type,
    readonly method: string,
    readonly kind: HandlerKind,
    readonly bindings: readonly Binding[],
    /** Whether it has no policy of its own on purpose. */
    readonly isSkipped: boolean,
    readonly parts: RouteParts,
  ) {
    const withEdge = kind === 'http' ? [...bindings, ...parts.edge] : bindings;
    this.requiresEnd = withEdge.some(({ entry }) => entry.current.needsEnd);
    this.needsEnd = this.requiresEnd || bindings.some(mayReserve);
    this.watchesLogin = kind === 'http' && withEdge.some(countsFailures);
    // A live change can give a policy tiers, which moves it to a later stage.
    for (const { entry } of bindings)
      entry.onChange(() => (this.bindingsAt = byPosition(bindings)));
  }

  /** An edge policy may need the end of a handler that has no policy of its own. */
  get needsGuard(): boolean {
    return this.bindings.length > 0 || this.needsEnd;
  }

  get startsBeforeGuards(): boolean {
    return this.needsEnd || this.bindings.some(needsNoGuards);
  }

  get seesRejections(): boolean {
    return this.needsEnd || this.bindingsAt.rejected.length > 0;
  }

  /** Returns true, or rejects with the refusal. */
  decide(admission: Admission, bindings: readonly Binding[], stage: Stage): MaybePromise<true> {
    return bindings.length === 0 || admission.decideThen(bindings, stage, this.answer);
  }

  /** Whether a stage follows the app's interceptors, which may parse a body or name the user. */
  decidesAgain(hasInterceptors: boolean): boolean {
    if (!hasInterceptors) return this.bodyReaders.some(hasField);
    return this.bodyReaders.length > 0 || this.userReaders.length > 0;
  }

  /** The policies that may see another caller or cost after the app's interceptors. */
  dueAgain(checks: readonly PolicyCheck[], hasNewBody: boolean): Binding[] {
    return this.bindings.filter(
      (binding) =>
        (this.bodyReaders.includes(binding) && (hasNewBody || hasField(binding))) ||
        (this.userReaders.includes(binding) && !hasFirstChoice(binding, checks)),
    );
  }

  /** From now on, a policy that has found only an address waits for the app's interceptors. */
  allowPostponing(): void {
    // Another schema may run the same field resolver without interceptors.
    if (this.kind === 'field') return;
    this.postpones ??= ({ identity, binding, policy, unclear }, caller): boolean => {
      if (identity.kind !== 'ip' || policy.by[0] === 'ip' || unclear !== undefined) return false;
      if (this.bodyReaders.includes(binding) && caller.awaitsBody) return true;
      return this.userReaders.includes(binding) && !countsFailures(binding);
    };
  }
}
