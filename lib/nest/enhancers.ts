// Gives the guard and the interceptor their places among a handler's own.
import {
  ForbiddenException,
  type CallHandler,
  type CanActivate,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { from, isObservable, mergeAll, throwError, type Observable } from 'rxjs';
import { admissionIn, markAnswered } from './admissions.js';
import type { EventGate } from './brokers/event-gate.js';
import type { Filter, HandlerHooks, RunGuards } from './internals.js';
import { NeverThrown } from './module-check.js';
import { RateLimitGuard } from './rate-limit.guard.js';
import { RateLimitInterceptor } from './rate-limit.interceptor.js';
import { REFUSAL_FILTERS } from './refusal.filter.js';
import type { Route } from './routes/route.js';
import { STEP, type GuardStep, type InterceptorStep, type WithStep } from './steps.js';

/** The module's own, or what a test has put in their place. */
export interface Providers {
  readonly guard: CanActivate;
  readonly interceptor: NestInterceptor;
}

const PASS: NestInterceptor = { intercept: (_context, next) => next.handle() };

/** One method may serve several transports. */
function byTransport<Step>(
  routes: readonly Route[],
  stepFor: (route: Route) => Step,
): Record<string, Step | undefined> {
  return Object.fromEntries(routes.map((route) => [route.transportName, stepFor(route)]));
}

function observed(intercept: () => ReturnType<NestInterceptor['intercept']>): Observable<unknown> {
  try {
    const result = intercept();
    return isObservable(result) ? result : from(Promise.resolve(result)).pipe(mergeAll());
  } catch (error) {
    return throwError(() => error);
  }
}

/** The limiter's part in the calls of one method. */
export class Enhancers implements HandlerHooks {
  constructor(
    private readonly routes: readonly Route[],
    private readonly providers: Providers,
    private readonly events: EventGate,
  ) {}

  filters(bound: readonly Filter[]): readonly Filter[] {
    const { routes } = this;
    if (bound.some(({ exceptionMetatypes }) => !exceptionMetatypes.includes(NeverThrown)))
      for (const route of routes) route.isAnsweredAsIs = false;
    if (!routes.some(({ transportName: name }) => name === 'ws' || name === 'rpc')) return bound;
    // Nest tries the last first. Ours come before the app's, unless one of those names the same error.
    const named = bound.flatMap(({ exceptionMetatypes }) => exceptionMetatypes);
    return [
      ...bound,
      ...REFUSAL_FILTERS.filter((own) => !named.includes(own.exceptionMetatypes[0])),
    ];
  }

  guards(bound: readonly CanActivate[], run: RunGuards): CanActivate[] {
    const { routes } = this;
    const own = bound.filter(({ constructor }) => constructor !== RateLimitGuard);
    if (own.length === 0) return [this.lastGuard('all')];
    const hears = routes.some((route) => route.hearsRejections);
    return [
      ...(routes.some((route) => route.startsBeforeGuards) ? [this.guardAt('before')] : []),
      ...(hears ? [this.hearing((context) => run(own, context))] : own),
      this.lastGuard('after'),
    ];
  }

  /** Ours wraps the first and the last of the app's, since each one in Nest's list costs a call much more. */
  interceptors(bound: readonly NestInterceptor[], isSse: boolean): readonly NestInterceptor[] {
    const own = bound.filter(({ constructor }) => constructor !== RateLimitInterceptor);
    const hasOwn = own.length > 0;
    if (!this.routes.some((route) => route.needsInterceptor(hasOwn))) return own;
    // A stream may have begun by the time that its interceptors have run.
    if (hasOwn && !isSse) for (const route of this.routes) route.allowPostponing();

    const [outer, inner] = [
      this.interceptorAt('outer', hasOwn),
      this.interceptorAt('inner', hasOwn),
    ];
    const list = hasOwn ? own : [PASS];
    const last = list[list.length - 1];
    list[list.length - 1] = {
      intercept: (context, next) => last.intercept(context, { handle: () => inner(context, next) }),
    };
    const [first] = list;
    list[0] = {
      intercept: (context, next) =>
        outer(context, { handle: () => observed(() => first.intercept(context, next)) }),
    };
    return list;
  }

  private guardAt(place: GuardStep['place'], rejection?: unknown): CanActivate {
    const { events, providers } = this;
    const steps = byTransport(this.routes, (route): GuardStep => ({
      route,
      events,
      place,
      rejection,
    }));
    return {
      canActivate(context: WithStep<GuardStep>): ReturnType<CanActivate['canActivate']> {
        const step = (context[STEP] = steps[context.getType()]);
        return !step || providers.guard.canActivate(context);
      },
    };
  }

  /** Nest runs the interceptor of a message only for a subscriber, which it may never get. */
  private lastGuard(place: GuardStep['place']): CanActivate {
    const guard = this.guardAt(place);
    if (!this.routes.some(({ needsEnd, kind }) => needsEnd && kind !== 'http')) return guard;
    const endUnlessRun = (context: ExecutionContext): void => {
      const admission = admissionIn(context);
      if (admission?.ending.reached === 'guards') markAnswered(admission);
    };
    return {
      async canActivate(context): Promise<boolean> {
        const passed = await guard.canActivate(context);
        setImmediate(endUnlessRun, context);
        return passed as boolean;
      },
    };
  }

  /** Runs the app's guards, and tells ours if one of them rejects the call. */
  private hearing(runOwn: (context: ExecutionContext) => Promise<boolean>): CanActivate {
    const tell = async (context: ExecutionContext, error: unknown): Promise<unknown> =>
      this.guardAt('rejected', error).canActivate(context);
    return {
      canActivate: (context) =>
        runOwn(context).then(
          (passed) => passed || tell(context, new ForbiddenException()).then(() => false),
          (error: unknown) => tell(context, error).then(() => Promise.reject(error)),
        ),
    };
  }

  private interceptorAt(
    place: InterceptorStep['place'],
    hasOwn: boolean,
  ): (context: WithStep<InterceptorStep>, next: CallHandler) => Observable<unknown> {
    const guard = (context: ExecutionContext): unknown => this.guardAt('all').canActivate(context);
    const steps = byTransport(this.routes, (route): InterceptorStep => {
      return { route, place, hasLateStage: route.hasLateStage(hasOwn), guard };
    });
    return (context, next) => {
      context[STEP] = steps[context.getType()];
      return observed(() => this.providers.interceptor.intercept(context, next));
    };
  }
}
