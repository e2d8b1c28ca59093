import type { Type } from '@nestjs/common';
import type { RequestCaller } from '../../http/request-caller.js';
import type { Admission } from '../../limiter/request/admission.js';
import type { PolicyCheck } from '../../limiter/request/policy-check.js';
import type { Engine } from '../../limiter/engine.js';
import type { TransportName } from '../../limiter/options/options.js';
import type { MaybePromise } from '../../util/maybe-promise.js';
import type { Binding, Stage } from '../../policy/binding.js';
import { isField } from '../../policy/parse/policy-fields.js';
import type { HandlerKind } from '../internals.js';
import { answerer, type Answerer } from '../refusal.js';
import type { Transport } from '../transports/transport.js';
import { TRANSPORTS } from '../transports/transports.js';

export const TRANSPORT_OF: Readonly<Record<HandlerKind, TransportName>> = {
  http: 'http',
  graphql: 'graphql',
  subscription: 'graphql',
  field: 'graphql',
  ws: 'ws',
  rpc: 'rpc',
  grpc: 'rpc',
  event: 'rpc',
};

/**
 * The policies that are decided before the app's guards, once those reject, once they pass, and where
 * there are none.
 */
export type Stages = Record<'before' | 'rejected' | 'after' | 'all', readonly Binding[]>;

/** By the code, since a live change can take a function away and bring it back. */
function hasFunction({ entry, cost = entry.code.cost as number }: Binding): boolean {
  const { by, skip } = entry.current;
  return [...by, skip, cost].some((value) => typeof value === 'function');
}

/** Whether it can count a call before the app's guards have run, as long as it has no tiers. */
function needsNoGuards(binding: Binding): boolean {
  const { by, plan } = binding.entry.current;
  const isKnown = by.every((key) => key === 'ip' || key === 'country' || isField(key));
  return isKnown && !plan && !hasFunction(binding);
}

function countsFailures({ entry }: Binding): boolean {
  return entry.current.count === 'failures';
}

/** Strangers must not use up a quota that everyone shares. */
function countsRejections(binding: Binding): boolean {
  const [first] = binding.entry.current.by;
  return (hasFunction(binding) || hasField(binding)) && first !== 'global' && first !== 'server';
}

function stagesOf(bindings: readonly Binding[]): Stages {
  const isEarly = (binding: Binding): boolean =>
    needsNoGuards(binding) && !binding.entry.current.hasTiers;
  return {
    // A guard may be what checks the password, so a failure has to be paid for by then.
    before: bindings.filter((binding) => isEarly(binding) || countsFailures(binding)),
    rejected: bindings.filter(countsRejections),
    after: bindings.filter((binding) => !isEarly(binding)),
    all: bindings,
  };
}

function hasField({ entry }: Binding): boolean {
  return entry.current.by.some(isField);
}

function mayReadUser(binding: Binding): boolean {
  return (
    hasFunction(binding) || binding.entry.current.by.some((key) => key === 'user' || key === 'org')
  );
}

/** Whether the policy has found what it would most like to count by. */
function hasFirstChoice({ entry }: Binding, checks: readonly PolicyCheck[]): boolean {
  const [first] = entry.current.by;
  const kind = typeof first === 'string' ? first : 'key';
  return checks.some((check) => check.entry === entry && check.identity.kind === kind);
}

/** The plan for one limited handler on one transport: which policies are decided at which point. */
export class Route {
  /** For messages. */
  readonly place: string;
  readonly transportName: TransportName;
  readonly transport: Transport;
  /** Whether a policy needs to know when and how the handler ends. */
  readonly needsEnd: boolean;
  readonly countsFailures: boolean;
  readonly mayBeEvent: boolean;
  /** Made again after a live change, which can give a policy tiers. */
  stages: Stages;
  /** Set once the interceptor is known to follow. */
  postpones: ((check: PolicyCheck, caller: RequestCaller) => boolean) | undefined = undefined;
  /** Until a filter of the app's turns out to be bound to it. */
  isAnsweredAsIs: boolean;
  private readonly answer: Answerer;
  private readonly bodyReaders: readonly Binding[];
  private readonly userReaders: readonly Binding[];

  constructor(
    readonly type: Type,
    readonly method: string,
    readonly kind: HandlerKind,
    readonly bindings: readonly Binding[],
    readonly engine: Engine,
  ) {
    this.place = `${type.name}.${method}`;
    this.transportName = TRANSPORT_OF[kind];
    this.transport = TRANSPORTS[this.transportName];
    this.mayBeEvent = kind === 'rpc' || kind === 'event';
    this.stages = stagesOf(bindings);
    this.isAnsweredAsIs = kind === 'http';
    this.answer = answerer(this.transportName, engine);
    for (const { entry } of bindings) entry.onChange(() => (this.stages = stagesOf(bindings)));
    const policies = [...bindings, ...(kind === 'http' ? engine.edge : [])].map(
      ({ entry }) => entry.current,
    );
    this.needsEnd = policies.some(({ needsEnd }) => needsEnd);
    this.countsFailures = kind === 'http' && policies.some(({ count }) => count === 'failures');
    this.bodyReaders =
      kind === 'http'
        ? bindings.filter((binding) => hasField(binding) || hasFunction(binding))
        : [];
    // A broker's message may be an event, which is decided once, where it can wait.
    this.userReaders = this.mayBeEvent ? [] : bindings.filter(mayReadUser);
  }

  /** Whether the guard may have something to do before the app's. */
  get startsBeforeGuards(): boolean {
    return this.needsEnd || this.bindings.some(needsNoGuards);
  }

  get hearsRejections(): boolean {
    return this.needsEnd || this.stages.rejected.length > 0;
  }

  /** Gives true, or rejects with the refusal. */
  decide(admission: Admission, bindings: readonly Binding[], stage: Stage): MaybePromise<true> {
    return bindings.length === 0 || admission.decideThen(bindings, stage, this.answer);
  }

  needsInterceptor(hasInterceptors: boolean): boolean {
    return this.needsEnd || this.kind === 'field' || this.hasLateStage(hasInterceptors);
  }

  /** From now on, a policy that has found only an address waits for the app's interceptors to find more. */
  allowPostponing(): void {
    // Another schema may run the same field resolver without interceptors.
    if (this.kind !== 'field')
      this.postpones ??= (check, caller): boolean => this.mayFindMore(check, caller);
  }

  /** That stage follows the app's interceptors, which may parse a multipart body or name the user. */
  hasLateStage(hasInterceptors: boolean): boolean {
    const { bodyReaders, userReaders } = this;
    return hasInterceptors
      ? bodyReaders.length + userReaders.length > 0
      : bodyReaders.some(hasField);
  }

  /** The policies that may see another caller or cost by then. */
  lateStage(checks: readonly PolicyCheck[], hasNewBody: boolean): Binding[] {
    return this.bindings.filter(
      (binding) =>
        (this.bodyReaders.includes(binding) && (hasNewBody || hasField(binding))) ||
        (this.userReaders.includes(binding) && !hasFirstChoice(binding, checks)),
    );
  }

  private mayFindMore(
    { identity, binding, policy, unclear }: PolicyCheck,
    caller: RequestCaller,
  ): boolean {
    if (identity.kind !== 'ip' || policy.by[0] === 'ip' || unclear !== undefined) return false;
    if (this.bodyReaders.includes(binding) && caller.awaitsBody) return true;
    return this.userReaders.includes(binding) && !countsFailures(binding);
  }
}
