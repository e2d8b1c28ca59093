import {
  Injectable,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import type { Observable } from 'rxjs';
import { admissionIn, PLACEMENT, type InterceptorContext } from './calls/call-state.js';
import { followAnswer, followHandler } from './calls/handler-end.js';
import { StageAfterInterceptors } from './calls/stage-after-interceptors.js';

const STAGE = Symbol('stage after interceptors');

/**
 * Decides the policies that have to wait for the app's interceptors, and follows a handler to its end,
 * to free its slots and refund what does not count. The module binds it only to the handlers that need
 * that. If the app binds it by hand as well, that copy does nothing.
 */
@Injectable()
export class RateLimitInterceptor implements NestInterceptor {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    // Nest gives all the interceptors of a call the same context.
    const call: InterceptorContext & { [STAGE]?: StageAfterInterceptors } = context;
    const placement = call[PLACEMENT];
    if (!placement) return next.handle();
    call[PLACEMENT] = undefined;
    const { route, position, hasInterceptors } = placement;
    const admission = admissionIn(context);
    // The guard has been overridden, or limiting is off.
    if (admission?.bindings !== route.bindings) return next.handle();

    if (position === 'outer') {
      if (route.needsEnd) admission.end.reached = 'interceptors';
      if (route.decidesAgain(hasInterceptors))
        call[STAGE] = new StageAfterInterceptors(route, admission);
      const answer = call[STAGE] ? call[STAGE].around(next.handle()) : next.handle();
      return route.needsEnd ? followAnswer(admission, answer) : answer;
    }

    // Call `handle` before any wait, because the handler inherits the async context of that call.
    let results = next.handle();
    if (route.needsEnd)
      results = followHandler(admission, call.getHandler(), results, route.kind === 'subscription');
    return call[STAGE]?.before(results) ?? results;
  }
}
