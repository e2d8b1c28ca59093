import type { CallerInfo, Customer } from '../model/identity.js';

/** How far back statistics reach. */
export const RECENT_MS = 300_000;
export const POINT_MS = 5000;
export const TOP_SIZE = 20;
const MAX_ALERTS = 50;

export const RESULTS = ['allowed', 'refused', 'shadow', 'degraded'] as const;

/**
 * What became of one policy's decision. Each has one result: `'shadow'` is a refusal that was not
 * enforced, and `'degraded'` is any decision made without Redis.
 */
export type Result = (typeof RESULTS)[number];

/** Decisions by result. */
export type ResultCounts = Record<Result, number>;

/** What chose the limits of a caller's latest request. Its id alone does not tell. */
export interface SeenTerms {
  readonly tier?: string;
  /** As JSON. */
  readonly plan?: string;
  readonly country?: string;
}

/** The same as a request has them. A plan's text is made only for a report. */
export type FoundTerms = Omit<SeenTerms, 'plan'> & { readonly plan?: { readonly text: string } };

export function seenIn(terms: FoundTerms | undefined): SeenTerms | undefined {
  return terms && { ...terms, plan: terms.plan?.text };
}

/** A caller and how often it was seen. The count never overstates. */
export interface TopCaller extends CallerInfo, SeenTerms {
  readonly count: number;
}

/** The busiest callers of one policy, most frequent first. */
export interface TopCallers {
  readonly byRequests: TopCaller[];
  readonly byRefusals: TopCaller[];
  /** By the refusals that were not enforced. */
  readonly byShadowRefusals: TopCaller[];
}

/** Five seconds of traffic, over all policies. */
export interface TrafficPoint extends ResultCounts {
  /** Its start, in milliseconds since the epoch. */
  at: number;
  /** Script calls, and the total and the longest of their round trips. */
  batches: number;
  latencySumMs: number;
  latencyMaxMs: number;
}

/** A caller has used `nearLimit` of a quota. */
export interface NearLimitEvent extends Customer {
  readonly policy: string;
  readonly caller: CallerInfo;
  /** The limit's name. */
  readonly limit: string;
  readonly quota: number;
  readonly remaining: number;
  readonly resetMs: number;
  /** In milliseconds since the epoch. */
  readonly at: number;
}

/** The recent traffic of one policy. */
export interface PolicyActivity extends TopCallers {
  readonly policy: string;
  readonly counts: ResultCounts;
}

/** The last five minutes, on one instance or on all. */
export interface Report {
  readonly traffic: TrafficPoint[];
  readonly policies: PolicyActivity[];
  /** The latest alert for each caller and limit, the newest first. */
  readonly nearLimit: (NearLimitEvent & SeenTerms)[];
}

export function noResults(): ResultCounts {
  return { allowed: 0, refused: 0, shadow: 0, degraded: 0 };
}

export function addResults(sum: ResultCounts, more: ResultCounts, sign = 1): ResultCounts {
  for (const result of RESULTS) sum[result] += sign * more[result];
  return sum;
}

export function totalOf(counts: ResultCounts): number {
  return RESULTS.reduce((total, result) => total + counts[result], 0);
}

export function topOf(callers: readonly TopCaller[]): TopCaller[] {
  const byId = new Map<string, TopCaller>();
  for (const caller of callers)
    byId.set(caller.id, { ...caller, count: caller.count + (byId.get(caller.id)?.count ?? 0) });
  return [...byId.values()].sort((a, b) => b.count - a.count).slice(0, TOP_SIZE);
}

/** Adds up the activity of one policy over several minutes or instances. */
export function mergeActivity(policy: string, parts: readonly PolicyActivity[]): PolicyActivity {
  return {
    policy,
    counts: parts.reduce((sum, part) => addResults(sum, part.counts), noResults()),
    byRequests: topOf(parts.flatMap((part) => part.byRequests)),
    byRefusals: topOf(parts.flatMap((part) => part.byRefusals)),
    // An instance of version 0.1 reports none.
    byShadowRefusals: topOf(parts.flatMap((part) => part.byShadowRefusals ?? [])),
  };
}

/** An alert replaces its forerunner, or one caller at a limit per second would fill the list. */
export function withAlert(alerts: NearLimitEvent[], alert: NearLimitEvent): NearLimitEvent[] {
  const others = alerts.filter(
    ({ policy, caller, limit }) =>
      caller.id !== alert.caller.id || policy !== alert.policy || limit !== alert.limit,
  );
  return [alert, ...others.slice(0, MAX_ALERTS - 1)];
}

export function mergeReports(reports: readonly Report[], now: number): Report {
  const points = new Map<number, TrafficPoint>();
  const activities = new Map<string, PolicyActivity[]>();
  for (const { traffic, policies } of reports) {
    for (const point of traffic) {
      const sum = points.get(point.at);
      if (!sum) points.set(point.at, { ...point });
      else {
        addResults(sum, point);
        sum.batches += point.batches;
        sum.latencySumMs += point.latencySumMs;
        sum.latencyMaxMs = Math.max(sum.latencyMaxMs, point.latencyMaxMs);
      }
    }
    for (const part of policies)
      activities.set(part.policy, [...(activities.get(part.policy) ?? []), part]);
  }
  const isRecent = ({ at }: { at: number }): boolean => at > now - RECENT_MS;
  return {
    traffic: [...points.values()].filter(isRecent).sort((a, b) => a.at - b.at),
    policies: [...activities].map(([policy, parts]) => mergeActivity(policy, parts)),
    nearLimit: reports
      .flatMap((report) => report.nearLimit)
      .filter(isRecent)
      .sort((a, b) => a.at - b.at)
      .reduce(withAlert, []),
  };
}
