import { areInUse } from '../model/credits.js';
import type { LimitOutcome } from '../model/decision.js';
import type { Counts, Fleet } from '../model/fleet.js';
import { digest } from '../model/identity.js';
import type { Limit, Rule } from '../model/limit.js';
import type { Policy } from '../policy/policy.js';
import { ignore } from '../util/maybe-promise.js';
import type { CountedCheck } from './policy-stats.js';
import { bucketOf, UsageHistogram } from './usage-histogram.js';

const HOUR_MS = 3_600_000;
/** The present hour, and a whole day before it. */
const KEPT_HOURS = 25;

/** The decisions under one limit of one tier. */
interface Series {
  readonly name: string;
  readonly quota: number;
  readonly position: number;
  readonly slides: boolean;
  /** As in `UsageHistogram`. */
  counts: number[];
  /** When `counts` ends: with its hour, or once it is sent. */
  endsAt: number;
}

interface RuleSeries {
  readonly rule: Rule;
  readonly series: readonly Series[];
}

/** A token bucket's `used` falls as it refills, so it does not tell what a lower rate would do. */
function countsWindow({ algorithm }: Limit): boolean {
  return ['sliding-log', 'sliding-window', 'fixed-window'].includes(algorithm.name);
}

/** The limits that a policy itself has for a tier, and that have a histogram. */
export function loggedLimits(policy: Policy, tier: string | undefined): Limit[] {
  const rule = policy.choiceFor(tier);
  return typeof rule === 'string' ? [] : rule.limits.filter(countsWindow);
}

function nameOf(policy: string, tier: string | undefined, { id }: Limit): string {
  return digest(JSON.stringify([policy, tier, id]));
}

function hourOf(at: number): number {
  return Math.floor(at / HOUR_MS);
}

/**
 * Under a sliding window a steady caller's `used` stays high, yet a lower quota would refuse only
 * the excess of each window. So its time is cut into windows, and this estimates the part of `used`
 * that is left over from the one before. `marks` has three figures for each limit: the start of
 * the caller's window, the usage then, and the time of the oldest use then.
 */
function leftOver(
  marks: number[],
  index: number,
  outcome: LimitOutcome,
  check: CountedCheck,
): number {
  const { windowMs, refillMs } = outcome;
  const earlier = outcome.used - (check.fits ? check.cost : 0);
  const oldestAt = check.at + refillMs - windowMs;
  while (marks.length < index + 3) marks.push(-Infinity);
  if (check.at >= marks[index] + windowMs) {
    const start = (marks[index] = Math.max(marks[index] + windowMs, oldestAt));
    marks[index + 1] = start > oldestAt ? earlier : 0;
    marks[index + 2] = oldestAt;
  }
  const start = marks[index];
  if (oldestAt >= start || marks[index + 1] === 0) return 0;
  const shareLeft = (start - oldestAt) / (start - marks[index + 2]);
  marks[index + 1] = Math.min(marks[index + 1], earlier / shareLeft);
  return Math.round(marks[index + 1] * shareLeft);
}

interface Unsent {
  readonly series: Series;
  readonly since: number;
  readonly counts: readonly number[];
}

function fieldsOf({ series: { quota }, since, counts }: Unsent): Counts {
  const changed = counts.flatMap((count, index): Counts =>
    count ? [[`${quota}:${index}`, count]] : [],
  );
  return [[`${quota}:since`, since], ...changed];
}

/** Keeps a histogram of usage for each limit and hour, and adds it to the fleet's. */
export class UsageLog {
  private byRule = new WeakMap<Rule, RuleSeries>();
  private latest: RuleSeries | undefined;
  /** What Redis does not have yet. Without Redis, that is the whole day. */
  private unsent: Unsent[] = [];

  constructor(private readonly fleet: Fleet) {}

  /**
   * Leaves out callers with a plan or an override, whom the policy's own limits do not touch.
   * @param correction Given for a settlement: how much it adds to the check's cost.
   */
  add(check: CountedCheck, correction?: number): void {
    const { rule, counter, entry, cost, fits, at, credits } = check;
    if (check.outcomes.length === 0 || check.isDegraded) return;
    if (check.details?.plan || check.binding.ruleChoice) return;
    if (entry.overrides.size > 0 && entry.overrides.has(counter.callerId)) return;
    if (this.latest?.rule !== rule) this.latest = this.byRule.get(rule) ?? this.addSeries(check);
    const all = this.latest.series;
    const isRequest = correction === undefined && !check.binding.isOwed;
    const hasCredits = credits && areInUse(credits);
    for (let index = 0; index < all.length; index++) {
      const series = all[index];
      const outcome = check.outcomes[series.position];
      const { used, retryAfterMs, refillMs, windowMs } = outcome;
      let level = fits ? used : used + cost;
      // Credits would pay for what a lower quota refuses.
      if (hasCredits && series.position === rule.credited) level = 0;
      else if (series.slides && used > cost && retryAfterMs === 0) {
        // Nothing can be left over while the oldest use is recent, so a rare caller gets no marks.
        if (refillMs <= windowMs / 2) counter.windowMarks ??= [];
        if (counter.windowMarks) level -= leftOver(counter.windowMarks, 3 * index, outcome, check);
      }

      if (at >= series.endsAt) this.startCounts(series, at);
      const { counts } = series;
      // The caller has reached each level from `low` up to `high`. A refund takes those back.
      const low = correction === undefined ? Math.max(0, level - cost) : level;
      const high = Math.max(0, level + (correction ?? 0));
      const first = bucketOf(low + 1);
      const next = bucketOf(high + 1);
      while (counts.length < 2 * Math.max(first, next) + 2) counts.push(0);
      if (isRequest) counts[2 * (level === low + 1 ? first : bucketOf(level))]++;
      if (first === next || !fits || level === 0) continue;
      counts[2 * first + 1]++;
      counts[2 * next + 1]--;
    }
  }

  /** The last day on all instances. It rejects while Redis is down. */
  async read(policy: string, tier: string | undefined, limit: Limit): Promise<UsageHistogram> {
    const name = nameOf(policy, tier, limit);
    const now = this.fleet.clock();
    const own = this.recentUnsent(now)
      .filter(({ series }) => series.name === name)
      .flatMap(fieldsOf);
    const hours = Array.from({ length: KEPT_HOURS }, (_, age) => `${name}:${hourOf(now) - age}`);
    const sum = new UsageHistogram(now);
    for (const [field, count] of [...own, ...(await this.fleet.readCounts(hours))]) {
      const [quota, index] = field.split(':');
      // An earlier, lower quota has cut the usage short.
      if (Number(quota) < limit.quota) continue;
      if (index === 'since') sum.since = Math.min(sum.since, count);
      else sum.add(Number(index), count);
    }
    return sum;
  }

  /** Counts whose call fails are dropped, since Redis may have added them. */
  async flush(): Promise<void> {
    const { store, state } = this.fleet.status;
    this.unsent = this.recentUnsent(this.fleet.clock());
    if (store !== 'redis' || state !== 'up') return;
    const calls = this.unsent.splice(0).map((unsent) => {
      const { series, since } = unsent;
      series.endsAt = 0;
      return this.fleet.addCounts(
        `${series.name}:${hourOf(since)}`,
        fieldsOf(unsent),
        KEPT_HOURS * HOUR_MS,
      );
    });
    await Promise.all(calls).catch(ignore);
  }

  clear(): void {
    this.byRule = new WeakMap();
    this.latest = undefined;
    this.unsent = [];
  }

  private recentUnsent(now: number): Unsent[] {
    return this.unsent.filter(({ since }) => hourOf(now) - hourOf(since) < KEPT_HOURS);
  }

  private addSeries({ rule, policy, details }: CountedCheck): RuleSeries {
    const tier = policy.tierNames.find((name) => name === details?.tier);
    const series = loggedLimits(policy, tier)
      .map((limit) => ({
        name: nameOf(rule.policy, tier, limit),
        quota: limit.quota,
        position: rule.limits.findIndex(({ id }) => id === limit.id),
        slides: limit.algorithm.name !== 'fixed-window',
        counts: [],
        endsAt: 0,
      }))
      .filter(({ position }) => position >= 0 && !rule.unsure);
    const found = { rule, series };
    this.byRule.set(rule, found);
    return found;
  }

  private startCounts(series: Series, at: number): void {
    series.counts = [];
    series.endsAt = (hourOf(at) + 1) * HOUR_MS;
    this.unsent.push({ series, since: at, counts: series.counts });
  }
}
