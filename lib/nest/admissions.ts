// Finds the admission of a call, for the edge, the guard, the interceptor and a handler's parameter.
import type { ExecutionContext } from '@nestjs/common';
import { propertyOf } from '../http/exchange.js';
import type { RequestCaller } from '../http/request-caller.js';
import { isGone } from '../http/response-end.js';
import { Admission } from '../limiter/admission.js';
import type { TransportName } from '../limiter/options.js';
import { TrackedDecision } from '../limiter/tracked-decision.js';
import type { Decision } from '../model/decision.js';
import type { Route } from './routes/route.js';
import { TRANSPORTS } from './transports/transports.js';

export const ADMISSION = Symbol.for('nestjs-sluice:admission');

export type RequestAdmission = Admission<RequestCaller>;

/** An object of one call alone, on which the steps of that call find its admission. */
export interface Anchor {
  [ADMISSION]?: RequestAdmission;
}

export function admissionIn(context: ExecutionContext): RequestAdmission | undefined {
  const anchor = TRANSPORTS[context.getType<TransportName>()]?.anchorOf(context);
  return anchor && propertyOf(anchor as Anchor, ADMISSION);
}

export function decisionIn(context: ExecutionContext, policy: string | undefined): Decision {
  const admission = admissionIn(context);
  return admission?.decision(admission.bindings ?? [], policy) ?? new TrackedDecision([]);
}

/** The admission of a call that has reached a route. An HTTP request keeps the one from the edge. */
export function admit(route: Route, context: ExecutionContext): RequestAdmission {
  const { transport, engine, bindings } = route;
  const anchor: Anchor = transport.anchorOf(context);
  let admission = propertyOf(anchor, ADMISSION);
  if (admission?.bindings === bindings) return admission;
  if (!admission || route.kind !== 'http') {
    const exchange = transport.exchangeOf(context);
    const isField = exchange.response && exchange.raw !== anchor;
    const edge = isField ? propertyOf(exchange.raw as Anchor, ADMISSION) : undefined;
    admission = anchor[ADMISSION] = Admission.of(exchange, engine, edge);
  }
  admission.bindings = bindings;
  admission.postpones = route.postpones;
  admission.caller.context = context;
  admission.caller.input = transport.inputOf?.(context);
  if (!route.needsEnd) return admission;
  admission.ending.reached = 'guards';
  if (route.countsFailures) admission.ending.gainedUser = admission.caller.watchLogin();
  transport.followEnd?.(context, admission.ending);
  return admission;
}

/** For the transports whose end is not that of a response. */
export function markAnswered({ exchange, ending }: Admission): void {
  if (exchange?.endsWithResponse) return;
  ending.answered(!(exchange?.response && exchange.raw && isGone(exchange.raw)));
}
