import { ReplaySubject, type Observable } from 'rxjs';
import type { RefusalReason } from '../../model/decision.js';
import type { StoreStatus } from '../../model/fleet.js';
import type { CallerInfo, Customer } from '../../model/identity.js';
import type { OverloadStatus, ShedEvent } from '../../overload/status.js';
import type { NearLimitEvent } from '../../telemetry/report.js';
import type { Log } from '../../util/log.js';
import { EventStream } from './event-stream.js';

/** A policy has refused a request on this instance, or would have. */
export interface RefusedEvent extends Customer {
  readonly policy: string;
  readonly caller: CallerInfo;
  readonly reason: RefusalReason;
  readonly cost: number;
  readonly retryAfterMs: number;
  /** The policy is in shadow mode, so the request went ahead. */
  readonly shadow: boolean;
  readonly degraded: boolean;
}

/** A live change has taken effect on this instance. */
export interface PolicyChangedEvent {
  readonly policy: string;
  /** The `id` of the caller whose override has changed, if that is the change. */
  readonly callerId: string | undefined;
}

/** The sending side of `RateLimitEvents`. */
export class EventStreams {
  readonly refused = new EventStream<RefusedEvent>('refused$', this.log);
  readonly nearLimit = new EventStream<NearLimitEvent>('nearLimit$', this.log);
  readonly store = new EventStream<StoreStatus>('store$', this.log, new ReplaySubject(1));
  readonly policyChanged = new EventStream<PolicyChangedEvent>('policyChanged$', this.log);
  readonly shed = new EventStream<ShedEvent>('shed$', this.log);
  readonly overload = new EventStream<OverloadStatus>('overload$', this.log, new ReplaySubject(1));

  constructor(private readonly log: Log) {}

  close(): void {
    for (const stream of Object.values(this)) if (stream instanceof EventStream) stream.close();
  }
}

/** What the limiter does, as rxjs streams. A subscriber that throws affects no request. */
export class RateLimitEvents {
  /** One event for each policy that refuses a request, in shadow mode too. */
  readonly refused$: Observable<RefusedEvent> = this.parts.events.refused.events$;
  /** Once for each caller, limit, threshold and window, on one of the instances. */
  readonly nearLimit$: Observable<NearLimitEvent> = this.parts.events.nearLimit.events$;
  /** Each time Redis goes down or comes back. A new subscriber gets the latest change. */
  readonly store$: Observable<StoreStatus> = this.parts.events.store.events$;
  /** On every instance, for each live change and override. */
  readonly policyChanged$: Observable<PolicyChangedEvent> = this.parts.events.policyChanged.events$;
  /** One event for each request that is shed under overload, in shadow mode too. */
  readonly shed$: Observable<ShedEvent> = this.parts.events.shed.events$;
  /** Each time an overload of this instance begins or ends. A new subscriber gets the latest change. */
  readonly overload$: Observable<OverloadStatus> = this.parts.events.overload.events$;

  /** @internal */
  constructor(private readonly parts: { readonly events: EventStreams }) {}
}
