import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';
import type { MaybePromise } from '../util/maybe-promise.js';
import { isEvent } from './brokers/event-gate.js';
import { admit, PLACEMENT, type GuardContext, type RequestAdmission } from './calls/call-state.js';
import { markAnswered } from './calls/handler-end.js';
import type { Route } from './routes/route.js';

/** A call that the app's guards have rejected is still charged to the policies that can count it. */
async function decideRejected(
  route: Route,
  admission: RequestAdmission,
  rejection: unknown,
): Promise<true> {
  admission.postpones = undefined;
  if (route.needsEnd) admission.end.threw(rejection);
  try {
    return await route.decide(admission, route.bindingsAt.rejected, 'rejected');
  } finally {
    if (route.needsEnd) markAnswered(admission);
  }
}

/**
 * Decides a handler's policies, and throws the refusal. The module puts it before and after the app's
 * guards, as each policy needs. If the app binds it by hand as well, that copy does nothing.
 * A test that overrides it turns off the limits of all handlers.
 */
@Injectable()
export class RateLimitGuard implements CanActivate {
  canActivate(context: ExecutionContext): MaybePromise<boolean> {
    const placement = (context as GuardContext)[PLACEMENT];
    if (!placement?.route.parts.config.enabled) return true;
    (context as GuardContext)[PLACEMENT] = undefined;
    const { route, position } = placement;
    const admission = admit(route, context);
    if (route.mayBeEvent && isEvent(route, context)) {
      // An event is decided once, after the app's guards, where it can wait.
      if (position === 'before' || position === 'rejected') return true;
      return placement.events.pass(admission, route, context);
    }
    if (position === 'rejected') return decideRejected(route, admission, placement.rejection);
    const stage = position === 'before' ? 'beforeGuards' : 'afterGuards';
    return route.decide(admission, route.bindingsAt[position], stage);
  }
}
