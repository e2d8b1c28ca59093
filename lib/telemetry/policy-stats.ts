import type { Answer } from '../model/answer.js';
import type { Identity } from '../model/identity.js';
import type { Rule } from '../model/limit.js';
import type { Binding } from '../policy/binding.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { Policy } from '../policy/policy.js';
import { HeavyHitters, type StoredName } from './heavy-hitters.js';
import {
  addResults,
  mergeActivity,
  noResults,
  RECENT_MS,
  totalOf,
  type PlanDetails,
  type PolicyActivity,
} from './report.js';

export const MINUTE_MS = 60_000;

/** What the statistics read of an answered check. */
export interface CountedCheck extends Answer {
  readonly binding: Binding;
  readonly entry: PolicyEntry;
  readonly policy: Policy;
  readonly rule: Rule;
  readonly cost: number;
  readonly enforced: boolean;
  readonly isDegraded: boolean;
  readonly identity: Identity;
  readonly counter: StoredName & { readonly callerId: string; windowMarks: number[] | undefined };
  readonly details: PlanDetails | undefined;
}

/** What one policy has decided on this instance: totals for metrics, and the last few minutes. */
export class PolicyStats {
  readonly totals = noResults();
  nearLimitAlerts = 0;
  droppedEntries = 0;
  /** The totals when this minute began. */
  private totalsAtMinute = noResults();
  /** The top callers of this minute. Each list is allocated when it is first needed. */
  private requests: HeavyHitters | undefined;
  private refusals: HeavyHitters | undefined;
  private shadowRefusals: HeavyHitters | undefined;
  private minutes: { endedAt: number; activity: PolicyActivity }[] = [];

  constructor(readonly policy: string) {}

  /** Decisions in the minutes that `recent` covers. */
  get recentDecisions(): number {
    const earlier = this.minutes.reduce((sum, { activity }) => sum + totalOf(activity.counts), 0);
    return earlier + totalOf(this.totals) - totalOf(this.totalsAtMinute);
  }

  count({ identity, counter, details, fits, enforced, isDegraded }: CountedCheck): void {
    if (isDegraded) this.totals.degraded++;
    else if (fits) this.totals.allowed++;
    else this.totals[enforced ? 'refused' : 'shadow']++;
    (this.requests ??= new HeavyHitters()).add(identity, counter, details);
    if (fits) return;
    if (isDegraded && enforced) this.totals.degradedRefusals++;
    const list = enforced ? 'refusals' : 'shadowRefusals';
    (this[list] ??= new HeavyHitters()).add(identity, counter, details);
  }

  countShed(identity: Identity): void {
    this.totals.shed++;
    (this.requests ??= new HeavyHitters()).add(identity, identity);
  }

  endMinute(now: number): void {
    if (this.requests) this.minutes.push({ endedAt: now, activity: this.thisMinute() });
    this.minutes = this.minutes.filter(({ endedAt }) => endedAt > now - RECENT_MS + MINUTE_MS / 2);
    this.totalsAtMinute = { ...this.totals };
    this.requests = undefined;
    this.refusals = undefined;
    this.shadowRefusals = undefined;
  }

  clear(): void {
    this.endMinute(0);
    this.minutes = [];
  }

  forget(callerId: string): void {
    for (const list of [this.requests, this.refusals, this.shadowRefusals]) list?.forget(callerId);
    for (const { activity } of this.minutes) {
      for (const list of [activity.byRequests, activity.byRefusals, activity.byShadowRefusals])
        list.splice(0, Infinity, ...list.filter(({ id }) => id !== callerId));
    }
  }

  recent(): PolicyActivity {
    const earlier = this.minutes.map(({ activity }) => activity);
    return mergeActivity(this.policy, [...earlier, this.thisMinute()]);
  }

  private thisMinute(): PolicyActivity {
    return {
      policy: this.policy,
      counts: addResults({ ...this.totals }, this.totalsAtMinute, -1),
      byRequests: this.requests?.top() ?? [],
      byRefusals: this.refusals?.top() ?? [],
      byShadowRefusals: this.shadowRefusals?.top() ?? [],
    };
  }
}
