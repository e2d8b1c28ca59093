// Finds the admission of a call, for the edge, the guard, the interceptor and a handler's parameter.
import type { ExecutionContext } from '@nestjs/common';
import { stateOf } from '../http/exchange.js';
import { RequestCaller } from '../http/request-caller.js';
import { isGone } from '../http/response-end.js';
import { Admission } from '../limiter/request/admission.js';
import type { TransportName } from '../limiter/options/options.js';
import { TrackedDecision } from '../limiter/request/tracked-decision.js';
import type { Decision } from '../model/decision.js';
import type { Route } from './routes/route.js';
import { TRANSPORTS } from './transports/transports.js';

export type RequestAdmission = Admission<RequestCaller>;

/** An object of one call alone, on which the steps of that call find its admission. */
export interface Anchor {
  admission?: RequestAdmission;
}

export function admissionIn(context: ExecutionContext): RequestAdmission | undefined {
  const anchor: Anchor | undefined =
    TRANSPORTS[context.getType<TransportName>()]?.anchorOf(context);
  return anchor?.admission;
}

export function decisionIn(context: ExecutionContext, policy: string | undefined): Decision {
  const admission = admissionIn(context);
  return admission?.decision(admission.bindings ?? [], policy) ?? new TrackedDecision([]);
}

/** The admission of a call that has reached a route. An HTTP request keeps the one from the edge. */
export function admit(route: Route, context: ExecutionContext): RequestAdmission {
  const { transport, engine, bindings } = route;
  const exchange = transport.exchangeOf(context);
  const anchor = (exchange.state ?? transport.anchorOf(context)) as Anchor;
  let { admission } = anchor;
  if (admission?.bindings === bindings) return admission;
  if (!admission) {
    const { raw, response, state } = exchange;
    const edge = raw && response && !state ? (stateOf(raw) as Anchor).admission : undefined;
    const caller = new RequestCaller(exchange, engine);
    admission = anchor.admission = new Admission(engine, caller, exchange, edge);
  }
  admission.bindings = bindings;
  admission.postpones = route.postpones;
  admission.isAnsweredAsIs = route.isAnsweredAsIs;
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
