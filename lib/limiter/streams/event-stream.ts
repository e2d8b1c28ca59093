import {
  Observable,
  Subject,
  Subscriber,
  type Observer,
  type Operator,
  type Subscription,
} from 'rxjs';
import { causeOf } from '../../util/errors.js';
import { occasionalWarning, type Log } from '../../util/log.js';
import { attempt } from '../../util/maybe-promise.js';
import { outsideRequests } from '../../util/time.js';

const MAX_QUEUED_EVENTS = 10_000;
const MAX_DELIVERY_MS = 1;

/** rxjs rethrows a subscriber's error from a timer, which would end the process. This logs it. */
class ForgivingObservable<Event> extends Observable<Event> {
  constructor(
    source: Observable<unknown>,
    private readonly report: (error: unknown) => void,
  ) {
    super();
    this.source = source;
  }

  /** Makes `pipe` give a ForgivingObservable too. */
  override lift<Result>(operator?: Operator<Event, Result>): Observable<Result> {
    return Object.assign(new ForgivingObservable<Result>(this, this.report), { operator });
  }

  override subscribe(
    given?: Partial<Observer<Event>> | ((event: Event) => void) | null,
    error?: ((error: unknown) => void) | null,
    complete?: (() => void) | null,
  ): Subscription {
    if (given instanceof Subscriber) return super.subscribe(given);
    const observer = typeof given === 'object' && given ? given : { next: given, error, complete };
    return super.subscribe({
      next: (event) => void attempt(() => observer.next?.(event), this.report),
      error: (cause: unknown) =>
        void attempt(
          () => (observer.error ? observer.error(cause) : this.report(cause)),
          this.report,
        ),
      complete: () => void attempt(() => observer.complete?.(), this.report),
    });
  }
}

/** Queues events, and delivers them in short bursts, so that a slow subscriber delays no request. */
export class EventStream<Event> {
  readonly events$: Observable<Event>;
  private readonly queue: Event[] = [];
  private readonly warn: (message: string) => void;

  constructor(
    private readonly name: string,
    log: Log,
    readonly subject = new Subject<Event>(),
  ) {
    this.warn = occasionalWarning(log);
    this.events$ = new ForgivingObservable(subject, (error) =>
      this.warn(`A subscriber of ${name} failed: ${causeOf(error)}`),
    );
  }

  emit(event: Event): void {
    if (this.queue.length >= MAX_QUEUED_EVENTS)
      this.warn(`The subscribers of ${this.name} are too slow, so events are being dropped.`);
    else if (this.queue.push(event) === 1) this.deliverSoon();
  }

  /** Spares the cost of building an event that nobody reads. */
  emitIfObserved(create: () => Event): void {
    if (this.subject.observed) this.emit(create());
  }

  close(): void {
    for (const event of this.queue.splice(0)) this.subject.next(event);
    this.subject.complete();
  }

  private deliverSoon(): void {
    outsideRequests(() => setImmediate(() => this.deliver()));
  }

  private deliver(): void {
    const stopAt = performance.now() + MAX_DELIVERY_MS;
    let delivered = 0;
    while (delivered < this.queue.length && (delivered === 0 || performance.now() < stopAt)) {
      this.subject.next(this.queue[delivered++]);
    }
    this.queue.splice(0, delivered);
    if (this.queue.length > 0) this.deliverSoon();
  }
}
