import {
  ForbiddenException,
  type CanActivate,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import type { GuardsConsumer } from '@nestjs/core/guards/guards-consumer.js';
import { from, isObservable, mergeAll, throwError, type Observable } from 'rxjs';
import type { EventGate } from '../brokers/event-gate.js';
import {
  admissionIn,
  PLACEMENT,
  type GuardContext,
  type InterceptorContext,
} from '../calls/call-state.js';
import { endIfAbandoned } from '../calls/handler-end.js';
import { RateLimitGuard } from '../rate-limit.guard.js';
import { RateLimitInterceptor } from '../rate-limit.interceptor.js';
import { REFUSAL_FILTERS, type Filter } from '../refusal.filter.js';
import type { GuardPosition, Route } from '../routes/route.js';
import type { EnhancerLists } from './enhancer-hook.js';
import { NeverThrown } from './module-check.js';

/** Joins two interceptors into one. Each entry in Nest's own list costs a call far more. */
function chain(outer: NestInterceptor, inner: NestInterceptor): NestInterceptor {
  return {
    intercept(context, next): ReturnType<NestInterceptor['intercept']> {
      const handle = (): Observable<unknown> => {
        try {
          const result = inner.intercept(context, next);
          return isObservable(result) ? result : from(Promise.resolve(result)).pipe(mergeAll());
        } catch (error) {
          return throwError(() => error);
        }
      };
      return outer.intercept(context, { handle });
    },
  };
}

/** Puts the limiter's guard, interceptor and filters among those that the app has on one method. */
export class HandlerEnhancers implements EnhancerLists {
  /** @param routes One for each transport that the method serves. */
  constructor(
    private readonly routes: readonly Route[],
    private readonly guard: CanActivate,
    private readonly interceptor: NestInterceptor,
    private readonly events: EventGate,
    private readonly nestGuards: GuardsConsumer,
  ) {}

  guards(bound: CanActivate[]): CanActivate[] {
    const { routes } = this;
    const appGuards = bound.filter(({ constructor }) => constructor !== RateLimitGuard);
    const list: CanActivate[] = [];
    if (appGuards.length > 0) {
      if (routes.some((route) => route.startsBeforeGuards)) list.push(this.guardAt('before'));
      if (routes.some((route) => route.seesRejections)) list.push(this.watch(appGuards));
      else list.push(...appGuards);
    }
    list.push(this.guardAt(appGuards.length > 0 ? 'after' : 'only'));
    if (routes.some(({ needsEnd, kind }) => needsEnd && kind !== 'http'))
      list.push({ canActivate: endIfAbandoned });
    return list;
  }

  interceptors(bound: NestInterceptor[], isSse: boolean): NestInterceptor[] {
    const { routes } = this;
    const list = bound.filter(({ constructor }) => constructor !== RateLimitInterceptor);
    const hasInterceptors = list.length > 0;
    if (routes.some((route) => route.needsEnd || route.decidesAgain(hasInterceptors))) {
      // A stream of events may have begun before its interceptors finish, and then cannot be refused.
      if (hasInterceptors && !isSse) for (const route of routes) route.allowPostponing();
      const outer = this.interceptorAt('outer', hasInterceptors);
      list[0] = hasInterceptors ? chain(outer, list[0]) : outer;
      const last = list.length - 1;
      list[last] = chain(list[last], this.interceptorAt('inner', hasInterceptors));
    }
    return routes.some(({ kind }) => kind === 'field') ? [this.fieldGuard(), ...list] : list;
  }

  filters(bound: Filter[]): Filter[] {
    const { routes } = this;
    if (bound.some(({ exceptionMetatypes }) => !exceptionMetatypes.includes(NeverThrown)))
      for (const route of routes) route.isAnsweredAsIs = false;
    if (!routes.some(({ transportName: name }) => name === 'ws' || name === 'rpc')) return bound;
    // Nest tries the last filter first. Ours win, unless one of the app's names the same error.
    const caught = bound.flatMap(({ exceptionMetatypes }) => exceptionMetatypes);
    const ours = REFUSAL_FILTERS.filter((filter) => !caught.includes(filter.exceptionMetatypes[0]));
    return [...bound, ...ours];
  }

  /** The placement of an enhancer for each type of context. */
  private placements<Details>(details: Details): Record<string, Details & { route: Route }> {
    return Object.fromEntries(
      this.routes.map((route) => [route.transportName, { route, ...details }]),
    );
  }

  private guardAt(position: GuardPosition, rejection?: unknown): CanActivate {
    const placements = this.placements({ position, rejection, events: this.events });
    return {
      canActivate: (context: GuardContext) => {
        context[PLACEMENT] = placements[context.getType()];
        return !context[PLACEMENT] || this.guard.canActivate(context);
      },
    };
  }

  private interceptorAt(position: 'outer' | 'inner', hasInterceptors: boolean): NestInterceptor {
    const placements = this.placements({ position, hasInterceptors });
    return {
      intercept: (context: InterceptorContext, next) => {
        context[PLACEMENT] = placements[context.getType()];
        return this.interceptor.intercept(context, next);
      },
    };
  }

  /** Runs the app's guards, and then ours if one of them has rejected the call. */
  private watch(appGuards: CanActivate[]): CanActivate {
    return {
      canActivate: async (context) => {
        try {
          if (await this.allPass(appGuards, context)) return true;
        } catch (error) {
          await this.guardAt('rejected', error).canActivate(context);
          throw error;
        }
        await this.guardAt('rejected', new ForbiddenException()).canActivate(context);
        return false;
      },
    };
  }

  /** Nest reads each guard's answer itself, because its versions differ over observables. */
  private async allPass(guards: CanActivate[], context: ExecutionContext): Promise<boolean> {
    for (const guard of guards) {
      const answer = guard.canActivate(context);
      if (answer !== true && !(await this.nestGuards.pickResult(answer))) return false;
    }
    return true;
  }

  /** Runs our guard for a field resolver that has interceptors enabled, but not guards. */
  private fieldGuard(): NestInterceptor {
    const guard = this.guardAt('only');
    return {
      async intercept(context, next): Promise<Observable<unknown>> {
        if (!admissionIn(context)) await guard.canActivate(context);
        return next.handle();
      },
    };
  }
}
