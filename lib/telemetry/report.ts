import type { CallerInfo, Customer } from '../model/identity.js';

/** How far back statistics reach. */
export const RECENT_MS = 300_000;
export const POINT_MS = 5000;
const TOP_SIZE = 20;
const MAX_ALERTS = 50;

/** `'shadow'` is a refusal that was not enforced, and `'degraded'` is any decision made without Redis. */
export const RESULTS = ['allowed', 'refused', 'shadow', 'degraded'] as const;

const COUNTS = [...RESULTS, 'degradedRefusals', 'shed'] as const;

/** Decisions by result, the `degraded` ones that refused, and the requests shed under overload. */
export type ResultCounts = Record<(typeof COUNTS)[number], number>;

/** What chose the limits of a caller's latest request. Its id alone does not tell. */
export interface ReportedPlanDetails {
  readonly tier?: string;
  /** As JSON. */
  readonly plan?: string;
  readonly country?: string;
}

/** The same facts as a check holds them. A plan is turned into JSON only for a report. */
export type PlanDetails = Omit<ReportedPlanDetails, 'plan'> & {
  readonly plan?: { readonly text: string };
};

export function reportedDetails(details: PlanDetails | undefined): ReportedPlanDetails | undefined {
  return details && { ...details, plan: details.plan?.text };
}

/** A caller and how often it was seen. The count never overstates. */
export interface TopCaller extends CallerInfo, ReportedPlanDetails {
  readonly count: number;
  /** Of an API key's account. */
  org?: string;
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

/** A caller has used `nearLimit` of its quota and credits together. */
export interface NearLimitEvent extends Customer {
  readonly policy: string;
  readonly caller: CallerInfo;
  /** The limit's name. */
  readonly limit: string;
  /** The share of `nearLimit` that has been reached, from 0 to 1. */
  readonly threshold: number;
  readonly quota: number;
  /** With any credits. */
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
  /** The callers whose requests were shed, or in shadow mode would have been. */
  readonly byShed: TopCaller[];
  /** The latest alert for each caller and limit, the newest first. */
  readonly nearLimit: (NearLimitEvent & ReportedPlanDetails)[];
}

export function noResults(): ResultCounts {
  return { allowed: 0, refused: 0, shadow: 0, degraded: 0, degradedRefusals: 0, shed: 0 };
}

export function addResults(sum: ResultCounts, more: ResultCounts, sign = 1): ResultCounts {
  // The report of a 0.2 instance lacks some counts.
  for (const name of COUNTS) sum[name] += sign * (more[name] ?? 0);
  return sum;
}

export function totalOf(counts: ResultCounts): number {
  return RESULTS.reduce((total, result) => total + counts[result], counts.shed);
}

/** Sums the counts of each caller, and returns the most frequent. */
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
    byShadowRefusals: topOf(parts.flatMap((part) => part.byShadowRefusals)),
  };
}

/** Keeps one alert for each caller and limit, or a caller with a one-second window would fill the list. */
export function withAlert(alerts: NearLimitEvent[], alert: NearLimitEvent): NearLimitEvent[] {
  const others = alerts.filter(
    ({ policy, caller, limit }) =>
      caller.id !== alert.caller.id || policy !== alert.policy || limit !== alert.limit,
  );
  return [alert, ...others.slice(0, MAX_ALERTS - 1)];
}

/** Sums the points that share a start, and drops those that are too old. */
export function mergeTraffic(points: readonly TrafficPoint[], now: number): TrafficPoint[] {
  const sums = new Map<number, TrafficPoint>();
  for (const point of points.filter(({ at }) => at > now - RECENT_MS)) {
    const sum = sums.get(point.at);
    if (!sum) sums.set(point.at, { ...noResults(), ...point });
    else {
      addResults(sum, point);
      sum.batches += point.batches;
      sum.latencySumMs += point.latencySumMs;
      sum.latencyMaxMs = Math.max(sum.latencyMaxMs, point.latencyMaxMs);
    }
  }
  return [...sums.values()].sort((a, b) => a.at - b.at);
}

export function mergeReports(one: Report, other: Report, now: number): Report {
  const policies = new Map(one.policies.map((activity) => [activity.policy, activity]));
  for (const activity of other.policies) {
    const known = policies.get(activity.policy);
    const parts = known ? [known, activity] : [activity];
    policies.set(activity.policy, mergeActivity(activity.policy, parts));
  }
  return {
    traffic: mergeTraffic([...one.traffic, ...other.traffic], now),
    policies: [...policies.values()],
    byShed: topOf([...one.byShed, ...(other.byShed ?? [])]),
    nearLimit: [...one.nearLimit, ...other.nearLimit]
      .filter(({ at }) => at > now - RECENT_MS)
      .sort((a, b) => a.at - b.at)
      .reduce(withAlert, []),
  };
}
