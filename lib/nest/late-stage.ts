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
import { andThen, attempt, ignore, type MaybePromise } from '../util/maybe-promise.js';
import type { Binding, Stage } from '../policy/binding.js';
import type { RequestAdmission } from './admissions.js';
import type { Route } from './routes/route.js';

/** The policies of one call that are decided after the app's interceptors. */
export class LateStage {
  private readonly body: unknown;
  /** Those that the guard has left undecided, since it had only an address to count by. */
  private readonly postponed: readonly Binding[];
  /** Rejects with the refusal. An interceptor that tries again must get the same answer. */
  private decided: MaybePromise<unknown>;
  private reachedHandler = false;

  constructor(
    private readonly route: Route,
    private readonly admission: RequestAdmission,
  ) {
    this.body = this.presentBody;
    this.postponed = admission.postponed ?? [];
    admission.isAnsweredAsIs = false;
    admission.postpones = admission.postponed = undefined;
  }

  private get presentBody(): unknown {
    return (this.admission.caller.request as { body?: unknown } | undefined)?.body;
  }

  /** Decides them, and then runs the handler. */
  before(handler: Observable<unknown>): Observable<unknown> {
    return defer(() => {
      if (!this.reachedHandler) this.decided = andThen(this.decided, () => this.decideDue());
      this.reachedHandler = true;
      const { decided } = this;
      return decided instanceof Promise ? from(decided).pipe(concatMap(() => handler)) : handler;
    });
  }

  /** An interceptor may answer, fail or be cancelled without the handler. The postponed policies hold all the same. */
  around(answer: Observable<unknown>): Observable<unknown> {
    if (this.postponed.length === 0) return answer;
    const passed = async (): Promise<unknown> =>
      (this.decided ??= this.decide(this.postponed, 'afterGuards'));
    return answer.pipe(
      catchError((error: unknown) => passed().then(() => Promise.reject(error))),
      concatMap((value) => passed().then(() => value)),
      concatWith(defer(passed).pipe(concatMap(() => EMPTY))),
      finalize(() => void passed().catch(ignore)),
    );
  }

  private decideDue(): MaybePromise<unknown> {
    const hasNewBody = this.presentBody !== this.body;
    return this.decide(this.route.lateStage(this.admission.checks, hasNewBody), 'handler');
  }

  private decide(bindings: readonly Binding[], stage: Stage): MaybePromise<unknown> {
    return attempt<unknown>(
      () => this.route.decide(this.admission, bindings, stage),
      (error) => Promise.reject(error),
    );
  }
}
