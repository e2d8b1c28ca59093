import { performance } from 'node:perf_hooks';
import { outcomeOf } from '../../model/answer.js';
import type { Clock } from '../../util/clock.js';
import { isConcurrency, type LimitOutcome } from '../../model/decision.js';
import { outsideRequests } from '../../util/outside-requests.js';
import type { Check } from '../check.js';
import type { CachedAnswer, Counter } from '../counters/counter.js';

/** The oldest answer that is repeated, and so the most that its figures can be out of date. */
const MAX_AGE_MS = 1000;
const MAX_COUNTERS = 50_000;
/** One counter may be asked under several costs or tiers. */
const MAX_ANSWERS_PER_COUNTER = 4;

function shortestWait({ outcomes, blockedMs }: Check): number {
  const waits = [blockedMs, ...outcomes.map((outcome) => outcome.retryAfterMs)];
  return Math.min(MAX_AGE_MS, ...waits.filter((wait) => wait > 0));
}

/** A slot can come free at any moment, and a degraded answer must end with the outage. */
function isLasting({ source, outcomes }: Check): boolean {
  return (
    source === 'store' &&
    !outcomes.some((outcome) => isConcurrency(outcome) && outcome.retryAfterMs > 0)
  );
}

function cachedFor({ counter, rule, cost }: Check): CachedAnswer | undefined {
  for (const cached of counter.cachedAnswers ?? [])
    if (cached.rule === rule && cached.cost === cost) return cached;
  return undefined;
}

/** Answers with the figures as they stand now. */
function repeat(check: Check, { answer, receivedAt }: CachedAnswer, now: number): void {
  const { rule } = check;
  const age = Math.floor(now - receivedAt);
  const at = answer.at + age;
  const outcomes = new Array<LimitOutcome>(rule.limits.length);
  for (let position = 0; position < outcomes.length; position++) {
    const { retryAfterMs, quota, used, resetMs, refillMs } = answer.outcomes[position];
    outcomes[position] = outcomeOf(rule, rule.limits[position], at, {
      retryAfterMs: Math.max(0, retryAfterMs - age),
      remaining: resetMs <= age ? quota : quota - used,
      resetMs: Math.max(0, resetMs - age),
      refillMs: Math.max(0, refillMs - age),
    });
  }
  const blockedMs = Math.max(0, answer.blockedMs - age);
  check.answer(outcomes, blockedMs, at, answer.generation, at, answer.credits);
}

/** Repeats a refusal for a second at most, so that a flood never reaches Redis. */
export class RefusalCache {
  /** Those that hold answers, which a timer takes away again. */
  private readonly counters = new Set<Counter>();
  /** A refusal that was asked for before its counter was freed may be out of date when it arrives. */
  private readonly freedAt = new Map<Counter, number>();
  private allFreedAt = -Infinity;
  private timer: NodeJS.Timeout | undefined;

  /** @param channel Whether other instances' resets and refunds reach `forget` at present. */
  constructor(
    private readonly testClock: Clock | undefined,
    private readonly channel: { readonly live: boolean },
  ) {}

  /** Answers the checks, if Redis has just refused the same ones. */
  recall(checks: readonly Check[]): boolean {
    const now = this.now();
    let refuses = false;
    for (const check of checks) {
      const cached = cachedFor(check);
      if (!cached || now >= cached.validUntil || now < cached.receivedAt) return false;
      refuses ||= !cached.answer.fits;
    }
    if (!refuses || !this.channel.live) return false;
    for (const check of checks) repeat(check, cachedFor(check) as CachedAnswer, now);
    return true;
  }

  /**
   * The checks that fit are kept too, because a refusal reports every limit.
   * @param askedAt From `performance.now()`.
   */
  remember(checks: readonly Check[], askedAt: number): void {
    if (askedAt < this.allFreedAt || !checks.every(isLasting) || !this.channel.live) return;
    const receivedAt = this.now();
    for (const check of checks) {
      const { counter, rule, cost } = check;
      if (!check.fits && askedAt <= (this.freedAt.get(counter) ?? -Infinity)) continue;
      if (this.counters.size >= MAX_COUNTERS && !counter.cachedAnswers) continue;
      const replaced = cachedFor(check);
      const others = counter.cachedAnswers?.filter((cached) => cached !== replaced) ?? [];
      // Redis counts whole milliseconds, so its wait may end up to one earlier.
      const validUntil = (this.testClock ? check.at : askedAt) + shortestWait(check) - 1;
      const latest = { rule, cost, answer: check.copy(), receivedAt, validUntil };
      counter.cachedAnswers = [latest, ...others].slice(0, MAX_ANSWERS_PER_COUNTER);
      this.counters.add(counter);
    }
    this.sweepSoon();
  }

  /** The counter has changed, so its refusals no longer hold. */
  drop(counter: Counter): void {
    counter.cachedAnswers &&= counter.cachedAnswers.filter(({ answer }) => answer.fits);
  }

  /** The same, and also for the refusals that are on their way. */
  forget(counter: Counter): void {
    this.drop(counter);
    if (this.freedAt.size >= MAX_COUNTERS) this.forgetAll();
    this.freedAt.set(counter, performance.now());
    this.sweepSoon();
  }

  forgetAll(): void {
    for (const counter of this.counters) counter.cachedAnswers = undefined;
    this.counters.clear();
    this.freedAt.clear();
    this.allFreedAt = performance.now();
  }

  /** On a clock that never steps back. */
  private now(): number {
    return this.testClock ? this.testClock() : performance.now();
  }

  private sweepSoon(): void {
    this.timer ??= outsideRequests(() => setTimeout(() => this.sweep(), MAX_AGE_MS).unref());
  }

  private sweep(): void {
    this.timer = undefined;
    const [now, longAgo] = [this.now(), performance.now() - MAX_AGE_MS];
    for (const counter of this.counters) {
      if (counter.cachedAnswers?.some(({ validUntil }) => validUntil > now)) continue;
      counter.cachedAnswers = undefined;
      this.counters.delete(counter);
    }
    for (const [counter, at] of this.freedAt) if (at < longAgo) this.freedAt.delete(counter);
    if (this.counters.size + this.freedAt.size > 0) this.sweepSoon();
  }
}
