import {
  catchError,
  concatMap,
  concatWith,
  defer,
  EMPTY,
  finalize,
  from,
  type Observable,
} from 'rxjs';
import type { Binding, Stage } from '../../policy/binding.js';
import { andThen, attempt, ignore, type MaybePromise } from '../../util/maybe-promise.js';
import type { Route } from '../routes/route.js';
import type { RequestAdmission } from './call-state.js';

/** Decides the policies of one call that may depend on the app's interceptors, for a user or a body. */
export class StageAfterInterceptors {
  private readonly bodyAtStart = this.body;
  /** The policies that the guard left undecided, because it had only an address to count by. */
  private readonly postponed = this.admission.postponed ?? [];
  /** Rejects with the refusal. It is kept, so that an interceptor that retries is refused again. */
  private decided: MaybePromise<unknown>;
  private reachedHandler = false;

  constructor(
    private readonly route: Route,
    private readonly admission: RequestAdmission,
  ) {
    admission.isAnsweredAsIs = false;
    admission.postpones = undefined;
    admission.postponed = undefined;
  }

  private get body(): unknown {
    return (this.admission.caller.request as { body?: unknown } | undefined)?.body;
  }

  /** Decides the stage, and then runs the handler. */
  before(handler: Observable<unknown>): Observable<unknown> {
    return defer(() => {
      if (!this.reachedHandler) this.decided = andThen(this.decided, () => this.decideDue());
      this.reachedHandler = true;
      const { decided } = this;
      return decided instanceof Promise ? from(decided).pipe(concatMap(() => handler)) : handler;
    });
  }

  /** Decides the postponed policies even if an interceptor answers or fails without the handler. */
  around(answer: Observable<unknown>): Observable<unknown> {
    if (this.postponed.length === 0) return answer;
    const passed = async (): Promise<unknown> =>
      (this.decided ??= this.decide(this.postponed, 'afterGuards'));
    return answer.pipe(
      catchError((error: unknown) => passed().then(() => Promise.reject(error))),
      concatMap((value) => passed().then(() => value)),
      concatWith(defer(passed).pipe(concatMap(() => EMPTY))),
      finalize(() => passed().catch(ignore)),
    );
  }

  private decideDue(): MaybePromise<unknown> {
    const hasNewBody = this.body !== this.bodyAtStart;
    return this.decide(this.route.dueAgain(this.admission.checks, hasNewBody), 'handler');
  }

  private decide(bindings: readonly Binding[], stage: Stage): MaybePromise<unknown> {
    return attempt<unknown>(
      () => this.route.decide(this.admission, bindings, stage),
      (error) => Promise.reject(error),
    );
  }
}
