import {
  Injectable,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { defer, mergeMap, type Observable } from 'rxjs';
import { admissionIn, type RequestAdmission } from './admissions.js';
import { followCall, followHandler } from './follow-work.js';
import { LateStage } from './late-stage.js';
import { STEP, type InterceptorStep, type WithStep } from './steps.js';

const LATE_STAGE = Symbol('late stage');

/** Nest gives all the interceptors of a call one context. */
type CallContext = WithStep<InterceptorStep> & { [LATE_STAGE]?: LateStage };

function outer(
  context: CallContext,
  { route, hasLateStage }: InterceptorStep,
  admission: RequestAdmission,
  next: CallHandler,
): Observable<unknown> {
  if (route.needsEnd) admission.ending.reached = 'interceptors';
  const late = hasLateStage ? (context[LATE_STAGE] = new LateStage(route, admission)) : undefined;
  const answer = late ? late.around(next.handle()) : next.handle();
  return route.needsEnd ? followCall(admission, answer) : answer;
}

function inner(
  context: CallContext,
  { route }: InterceptorStep,
  admission: RequestAdmission,
  next: CallHandler,
): Observable<unknown> {
  // Now, since Nest gives the handler the async context of this call.
  const result = next.handle();
  const handler = route.needsEnd ? followHandler(admission, route, context, result) : result;
  return context[LATE_STAGE]?.before(handler) ?? handler;
}

/**
 * Decides the policies that have to wait for the app's interceptors, and follows a handler to its end,
 * to free its slots and refund what does not count. The module binds it only to the handlers that need
 * that. Bound by hand as well, it leaves the call to the module's.
 */
@Injectable()
export class RateLimitInterceptor implements NestInterceptor {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const step = (context as CallContext)[STEP];
    if (!step) return next.handle();
    (context as CallContext)[STEP] = undefined;
    const run = (): Observable<unknown> => {
      const admission = admissionIn(context);
      // The guard has been overridden, or limiting is off.
      if (admission?.bindings !== step.route.bindings) return next.handle();
      return (step.place === 'outer' ? outer : inner)(context, step, admission, next);
    };
    // A field resolver may have interceptors enabled, and no guards.
    if (step.place === 'inner' || step.route.kind !== 'field' || admissionIn(context)) return run();
    return defer(async () => step.guard(context)).pipe(mergeMap(run));
  }
}
