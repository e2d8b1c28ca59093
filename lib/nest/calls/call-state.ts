// What the guard, the interceptor and a handler's parameter share during one call.
import type { ExecutionContext } from '@nestjs/common';
import { stateOf } from '../../http/exchange.js';
import { RequestCaller } from '../../http/request-caller.js';
import type { TransportName } from '../../limiter/options/options.js';
import { Admission } from '../../limiter/request/admission.js';
import type { EventGate } from '../brokers/event-gate.js';
import type { GuardPosition, Route } from '../routes/route.js';
import type { CallState } from '../transports/transport.js';
import { TRANSPORTS } from '../transports/transports.js';

export type RequestAdmission = Admission<RequestCaller>;

/**
 * One guard and one interceptor serve every handler, at several positions in a call. The context
 * tells them the route and the position under this key, so a subclass only has to pass it on.
 */
export const PLACEMENT = Symbol.for('nestjs-sluice:placement');

export interface GuardContext extends ExecutionContext {
  /** `rejection` is the error with which one of the app's guards has rejected the call. */
  [PLACEMENT]?: { route: Route; position: GuardPosition; events: EventGate; rejection: unknown };
}

export interface InterceptorContext extends ExecutionContext {
  /** `'outer'` is ahead of the app's interceptors, and `'inner'` between them and the handler. */
  [PLACEMENT]?: { route: Route; position: 'outer' | 'inner'; hasInterceptors: boolean };
}

export function admissionIn(context: ExecutionContext): RequestAdmission | undefined {
  const state = TRANSPORTS[context.getType<TransportName>()]?.stateOf(context);
  return state?.admission as RequestAdmission | undefined;
}

/** Finds or creates the admission of a call. An HTTP request keeps the one from the edge. */
export function admit(route: Route, context: ExecutionContext): RequestAdmission {
  const { transport, bindings, parts } = route;
  const exchange = transport.exchangeOf(context);
  const state: CallState = exchange.state ?? transport.stateOf(context);
  let admission = state.admission as RequestAdmission | undefined;
  if (admission?.bindings === bindings) return admission;
  if (!admission) {
    // A GraphQL field has its own admission, beside that of its HTTP request.
    const { raw, response } = exchange;
    const parent = raw && response && !exchange.state ? stateOf(raw).admission : undefined;
    admission = new Admission(parts, new RequestCaller(exchange, parts), parent as Admission);
    state.admission = admission;
  }
  admission.bindings = bindings;
  admission.postpones = route.postpones;
  admission.isAnsweredAsIs = route.isAnsweredAsIs;
  admission.caller.context = context;
  admission.caller.input = transport.inputOf?.(context);
  if (!route.needsEnd) return admission;
  admission.end.reached = 'guards';
  if (route.watchesLogin) admission.end.gainedUser = admission.caller.watchLogin();
  transport.followEnd?.(context, admission.end);
  return admission;
}
