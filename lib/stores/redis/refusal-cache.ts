import { performance } from 'node:perf_hooks';
import { outcomeOf } from '../../model/answer.js';
import { isConcurrency, type LimitOutcome } from '../../model/decision.js';
import { runAfter, type Clock } from '../../util/time.js';
import type { Check } from '../check.js';
import type { CachedAnswer, Counter } from '../counters/counter.js';

const MAX_AGE_MS = 1000;
const MAX_COUNTERS = 50_000;
/** One counter may be asked under several costs or tiers. */
const MAX_ANSWERS_PER_COUNTER = 4;

function shortestWait({ outcomes, blockedMs }: Check): number {
  const waits = [blockedMs, ...outcomes.map((outcome) => outcome.retryAfterMs)];
  return Math.min(MAX_AGE_MS, ...waits.filter((wait) => wait > 0));
}

/** A concurrency slot can be freed at any moment, and a degraded answer must end with the outage. */
function isCacheable({ source, outcomes }: Check): boolean {
  const lacksSlot = outcomes.some((outcome) => isConcurrency(outcome) && outcome.retryAfterMs > 0);
  return source === 'store' && !lacksSlot;
}

function cachedFor({ counter, rule, cost }: Check): CachedAnswer | undefined {
  return counter.cachedAnswers?.find(({ answer }) => answer.rule === rule && answer.cost === cost);
}

/** Answers from the cache, with each wait reduced by the entry's age. */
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
  /** The counters that have cached answers. */
  private readonly counters = new Set<Counter>();
  /** When each counter was last freed. A refusal that was in flight then is not cached. */
  private readonly freedAt = new Map<Counter, number>();
  private allFreedAt = -Infinity;
  private timer: NodeJS.Timeout | undefined;

  /** @param channel The cache is off unless it is `live`, since other instances' refunds arrive on it. */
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
   * Caches a refused request. The checks that fit are cached too, because a refusal reports every limit.
   * @param askedAt From `performance.now()`.
   */
  remember(checks: readonly Check[], askedAt: number): void {
    if (askedAt < this.allFreedAt || !checks.every(isCacheable) || !this.channel.live) return;
    const receivedAt = this.now();
    for (const check of checks) {
      const { counter } = check;
      if (!check.fits && askedAt <= (this.freedAt.get(counter) ?? -Infinity)) continue;
      if (this.counters.size >= MAX_COUNTERS && !counter.cachedAnswers) continue;
      const replaced = cachedFor(check);
      const others = counter.cachedAnswers?.filter((cached) => cached !== replaced) ?? [];
      // Redis counts whole milliseconds, so its wait may end up to one earlier.
      const validUntil = (this.testClock ? check.at : askedAt) + shortestWait(check) - 1;
      const latest = { answer: check.copy(), receivedAt, validUntil };
      counter.cachedAnswers = [latest, ...others].slice(0, MAX_ANSWERS_PER_COUNTER);
      this.counters.add(counter);
    }
    this.sweepSoon();
  }

  /** Removes a counter's cached refusals. */
  drop(counter: Counter): void {
    counter.cachedAnswers &&= counter.cachedAnswers.filter(({ answer }) => answer.fits);
  }

  /** Removes a counter's cached refusals, and keeps those that are in flight from being cached. */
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

  private now(): number {
    return this.testClock ? this.testClock() : performance.now();
  }

  private sweepSoon(): void {
    this.timer ??= runAfter(MAX_AGE_MS, () => this.sweep());
  }

  private sweep(): void {
    this.timer = undefined;
    const now = this.now();
    for (const counter of this.counters) {
      if (counter.cachedAnswers?.some(({ validUntil }) => validUntil > now)) continue;
      counter.cachedAnswers = undefined;
      this.counters.delete(counter);
    }
    const longAgo = performance.now() - MAX_AGE_MS;
    for (const [counter, at] of this.freedAt) if (at < longAgo) this.freedAt.delete(counter);
    if (this.counters.size + this.freedAt.size > 0) this.sweepSoon();
  }
}
