import type { Identity } from '../model/identity.js';
import { HeavyHitters, type StoredName } from './heavy-hitters.js';
import {
  addResults,
  mergeActivity,
  noResults,
  RECENT_MS,
  seenIn,
  topOf,
  totalOf,
  type PolicyActivity,
  type Result,
  type FoundTerms,
  type TopCaller,
} from './report.js';

export const MINUTE_MS = 60_000;

function topCallersIn(hitters: HeavyHitters | undefined): TopCaller[] {
  return topOf(
    (hitters?.entries() ?? []).map(({ identity, count, terms }) => ({
      ...identity.toInfo(),
      ...seenIn(terms),
      count,
    })),
  );
}

/** What one policy has decided on this instance: totals for metrics, and the last few minutes. */
export class PolicyStats {
  readonly totals = noResults();
  nearLimitAlerts = 0;
  droppedEntries = 0;
  private totalsAtMinute = noResults();
  private requests: HeavyHitters | undefined;
  private refusals: HeavyHitters | undefined;
  private shadowRefusals: HeavyHitters | undefined;
  private minutes: { endedAt: number; activity: PolicyActivity }[] = [];
  private cached: { decisions: number; activity: PolicyActivity } | undefined;

  constructor(readonly policy: string) {}

  /** Decisions in the minutes that `recent` covers. */
  get recentDecisions(): number {
    const earlier = this.minutes.reduce((sum, { activity }) => sum + totalOf(activity.counts), 0);
    return earlier + totalOf(this.totals) - totalOf(this.totalsAtMinute);
  }

  count(result: Result, identity: Identity, stored: StoredName, terms?: FoundTerms): void {
    if (result === 'allowed') this.totals.allowed++;
    else this.totals[result]++;
    (this.requests ??= new HeavyHitters()).add(identity, stored, terms);
  }

  countRefusal(
    enforced: boolean,
    identity: Identity,
    stored: StoredName,
    terms?: FoundTerms,
  ): void {
    if (enforced) (this.refusals ??= new HeavyHitters()).add(identity, stored, terms);
    else (this.shadowRefusals ??= new HeavyHitters()).add(identity, stored, terms);
  }

  endMinute(now: number): void {
    if (this.requests) this.minutes.push({ endedAt: now, activity: this.thisMinute() });
    this.minutes = this.minutes.filter(({ endedAt }) => endedAt > now - RECENT_MS + MINUTE_MS / 2);
    this.totalsAtMinute = { ...this.totals };
    this.requests = this.refusals = this.shadowRefusals = this.cached = undefined;
  }

  recent(): PolicyActivity {
    const decisions = totalOf(this.totals);
    if (this.cached?.decisions !== decisions) {
      const parts = [...this.minutes.map(({ activity }) => activity), this.thisMinute()];
      this.cached = { decisions, activity: mergeActivity(this.policy, parts) };
    }
    return this.cached.activity;
  }

  private thisMinute(): PolicyActivity {
    return {
      policy: this.policy,
      counts: addResults({ ...this.totals }, this.totalsAtMinute, -1),
      byRequests: topCallersIn(this.requests),
      byRefusals: topCallersIn(this.refusals),
      byShadowRefusals: topCallersIn(this.shadowRefusals),
    };
  }
}
