import { runAfter, type Clock } from '../../util/time.js';
import { Check } from '../check.js';
import type { Counter } from '../counters/counter.js';
import { Field, lastAnswerOf, lastCreditsOf } from '../counters/last-answer.js';
import type { Dispatcher } from './batch/dispatcher.js';
import { Action, Operation } from './batch/operation.js';

/** At most this many counters are read again in each interval. */
const MAX_OUTDATED = 64;
const REFRESH_INTERVAL_MS = 100;
const IDLE_AFTER_MS = 10_000;

/** Keeps Redis's last answer on each counter, for `sync` and the fallback to start from. */
export class AnswerTracker {
  private readonly outdated = new Set<Counter>();
  private notedAt = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly clock: Clock,
  ) {}

  /** Stores the answers of an operation. They replace whatever the fallback has counted. */
  note({ action, checks, sentIn }: Operation): void {
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      const { counter, rule, at } = check;
      if (action !== Action.peek) this.notedAt = at;
      // The answer to a resent operation can be the record of an earlier run.
      const knownAt = sentIn?.isResent ? (counter.lastAnswer?.[Field.at] ?? -1) : -1;
      if (at < knownAt || rule.unshown === rule.limits.length) continue;
      counter.lastAnswer = lastAnswerOf(check, counter.lastAnswer);
      counter.lastRule = rule;
      counter.segments = undefined;
      counter.account = undefined;
      counter.lastCredits = check.credits && lastCreditsOf(check.credits, counter.lastCredits);
      // Of two answers from the same millisecond either may be the older, so `sync` has to ask again.
      counter.staleUntil = at === knownAt ? counter.expiresAt : undefined;
      if (this.outdated.size > 0) this.outdated.delete(counter);
    }
  }

  /** Reads a counter again after a refund or a grant, which has made its last answer too high. */
  refreshSoon(counter: Counter): void {
    if (this.outdated.size >= MAX_OUTDATED || !counter.lastAnswer || counter.segments) return;
    this.outdated.add(counter);
    this.timer ??= runAfter(REFRESH_INTERVAL_MS, () => this.refresh());
  }

  forget(counter: Counter): void {
    counter.lastAnswer = undefined;
    counter.lastRule = undefined;
    counter.segments = undefined;
    counter.account = undefined;
    counter.lastCredits = undefined;
  }

  /** An idle instance does not ask Redis. It forgets the answer, unless `sync` relies on that. */
  private refresh(): void {
    this.timer = undefined;
    const isIdle = this.clock() - this.notedAt > IDLE_AFTER_MS;
    for (const counter of this.outdated) {
      const rule = counter.lastRule;
      if (!rule || counter.segments) continue;
      const keep = (operation: Operation): unknown => operation.failure ?? this.note(operation);
      if (!isIdle)
        this.dispatcher.submit(new Operation(Action.peek, [new Check(counter, rule, 0)], keep));
      else if (!rule.sync) this.forget(counter);
    }
    this.outdated.clear();
  }
}
