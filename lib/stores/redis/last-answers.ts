import type { Clock } from '../../util/clock.js';
import { outsideRequests } from '../../util/outside-requests.js';
import { Check } from '../check.js';
import { Action, Call } from './batch/call.js';
import type { BatchQueues } from './batch/batch-queues.js';
import type { Counter } from '../counters/counter.js';
import { AT, lastAnswerOf } from '../counters/last-answer.js';

/** At most this many counters are read again in each interval. */
const MAX_OUTDATED = 64;
const REFRESH_INTERVAL_MS = 100;
const IDLE_AFTER_MS = 10_000;

/** Keeps Redis's last answer on each counter, for `sync` and the fallback to start from. */
export class LastAnswers {
  private readonly outdated = new Set<Counter>();
  private notedAt = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly queues: BatchQueues,
    private readonly clock: Clock,
  ) {}

  /** Takes in a call that Redis has answered. What the fallback has counted gives way to it. */
  note({ action, checks, sentIn }: Call): void {
    for (let index = 0; index < checks.length; index++) {
      const check = checks[index];
      const { counter, rule, at, outcomes } = check;
      if (action !== Action.peek) this.notedAt = at;
      const isOvertaken = sentIn?.isResent && at < (counter.lastAnswer?.[AT] ?? 0);
      if (isOvertaken || rule.unshown === outcomes.length) continue;
      counter.lastAnswer = lastAnswerOf(check, counter.lastAnswer);
      counter.lastRule = rule;
      counter.state = counter.lots = counter.staleUntil = undefined;
      if (this.outdated.size > 0) this.outdated.delete(counter);
    }
  }

  /** Something has been given back to a counter, so its last answer is too high. */
  outdate(counter: Counter): void {
    if (this.outdated.size >= MAX_OUTDATED || !counter.lastAnswer || counter.state) return;
    this.outdated.add(counter);
    this.timer ??= outsideRequests(() =>
      setTimeout(() => this.refresh(), REFRESH_INTERVAL_MS).unref(),
    );
  }

  forget(counter: Counter): void {
    counter.lastAnswer = counter.lastRule = counter.state = counter.lots = undefined;
  }

  /** An idle instance does not ask Redis. It forgets the answer, unless `sync` relies on that. */
  private refresh(): void {
    this.timer = undefined;
    const isIdle = this.clock() - this.notedAt > IDLE_AFTER_MS;
    for (const counter of this.outdated) {
      const rule = counter.lastRule;
      if (!rule || counter.state) continue;
      if (isIdle && !rule.sync) this.forget(counter);
      if (isIdle) continue;
      const keep = (call: Call): unknown => call.failure ?? this.note(call);
      this.queues.submit(new Call(Action.peek, [new Check(counter, rule, 0)], keep));
    }
    this.outdated.clear();
  }
}
