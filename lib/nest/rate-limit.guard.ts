import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';
import type { MaybePromise } from '../util/maybe-promise.js';
import { admit, markAnswered, type RequestAdmission } from './admissions.js';
import { isEvent } from './brokers/event-gate.js';
import type { Route } from './routes/route.js';
import { STEP, type GuardStep, type WithStep } from './steps.js';

/** A call that the app's guards have rejected is still charged to the policies that could count it. */
async function decideRejected(
  route: Route,
  admission: RequestAdmission,
  rejection: unknown,
): Promise<true> {
  admission.postpones = undefined;
  if (route.needsEnd) admission.ending.threw(rejection);
  try {
    return await route.decide(admission, route.stages.rejected, 'rejected');
  } finally {
    if (route.needsEnd) markAnswered(admission);
  }
}

/**
 * Decides a handler's policies, and throws the refusal. The module puts it before and after the app's
 * guards, as each policy needs. Bound by hand as well, it leaves the call to those places.
 * A test that overrides it turns off the limits of all handlers.
 */
@Injectable()
export class RateLimitGuard implements CanActivate {
  canActivate(context: ExecutionContext): MaybePromise<boolean> {
    const step = (context as WithStep<GuardStep>)[STEP];
    if (!step?.route.engine.enabled) return true;
    (context as WithStep<GuardStep>)[STEP] = undefined;
    const { route, place } = step;
    const admission = admit(route, context);
    // An event is decided once, after the app's guards, where it can wait.
    if (route.mayBeEvent && isEvent(route, context))
      return (
        place === 'before' || place === 'rejected' || step.events.pass(admission, route, context)
      );
    if (place === 'rejected') return decideRejected(route, admission, step.rejection);
    const stage = place === 'before' ? 'beforeGuards' : 'afterGuards';
    return route.decide(admission, route.stages[place], stage);
  }
}
