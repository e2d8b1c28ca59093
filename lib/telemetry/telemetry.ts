import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Fleet } from '../model/fleet.js';
import { idsOfNames } from '../model/identity.js';
import { mistake } from '../util/errors.js';
import { runEvery } from '../util/time.js';
import type { BatchStats } from './batch-stats.js';
import { MINUTE_MS, PolicyStats } from './policy-stats.js';
import {
  addResults,
  mergeReports,
  mergeTraffic,
  noResults,
  POINT_MS,
  RECENT_MS,
  totalOf,
  withAlert,
  type NearLimitEvent,
  type PolicyActivity,
  type Report,
  type ReportedPlanDetails,
  type TrafficPoint,
} from './report.js';
import { UsageLog } from './usage-log.js';

/** An instance shares the activity of its busiest policies only, which bounds its report. */
const MAX_SHARED_POLICIES = 100;
const TICK_MS = 1000;
const FLUSH_USAGE_MS = 5000;

/** Keeps the figures that metrics, statistics and the admin page show, and shares them with the fleet. */
export class Telemetry {
  /** A near-limit alert costs a call to the store, so alerts are looked for only if a module shows them. */
  showsAlerts = false;
  readonly usage = new UsageLog(this.fleet);
  /** The requests that were shed, which belong to no policy. */
  readonly overload = new PolicyStats('');
  private readonly stats = new Map<string, PolicyStats>();
  private traffic: TrafficPoint[] = [];
  private alerts: NearLimitEvent[] = [];
  /** The totals that `traffic` already includes. */
  private counted = noResults();
  private minuteStartedAt = 0;
  private tickedAt = 0;
  private sharedAt = 0;
  private flushedAt = 0;
  private needsSharing = false;
  private ticking = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly enabled: boolean,
    private readonly fleet: Fleet,
    readonly batches: BatchStats,
    /** An account's organisation, which only an instance that has verified its key knows. */
    private readonly orgOf: (callerId: string) => string | undefined,
  ) {}

  get all(): PolicyStats[] {
    return [...this.stats.values()];
  }

  statsOf(policy: string): PolicyStats {
    if (!this.stats.has(policy)) this.stats.set(policy, new PolicyStats(policy));
    return this.stats.get(policy) as PolicyStats;
  }

  addViewer(name: string): void {
    if (!this.enabled)
      throw mistake('telemetry', false, `${name} would have nothing to show. Remove one of them.`);
    this.showsAlerts = true;
  }

  alerted(event: NearLimitEvent & ReportedPlanDetails): void {
    if (!this.enabled) return;
    this.statsOf(event.policy).nearLimitAlerts++;
    this.alerts = withAlert(this.alerts, event);
    this.needsSharing = true;
  }

  forget(callerId: string): void {
    for (const stats of [...this.all, this.overload]) stats.forget(callerId);
    this.alerts = this.alerts.filter(
      ({ caller, org, user, account }) =>
        ![caller.id, ...idsOfNames({ org, user, apiKey: account })].includes(callerId),
    );
    this.needsSharing = true;
  }

  /** Forgets the recent traffic, between tests. The totals stay, since a metric may only grow. */
  clear(): void {
    this.addToTraffic(this.fleet.clock());
    for (const stats of [...this.all, this.overload]) stats.clear();
    this.usage.clear();
    this.traffic = [];
    this.alerts = [];
  }

  start(): void {
    if (!this.enabled) return;
    this.tickedAt = this.fleet.clock();
    this.minuteStartedAt = this.tickedAt;
    this.timer = runEvery(TICK_MS, () => void this.tick());
  }

  close(): Promise<void> {
    clearInterval(this.timer);
    return this.usage.flush();
  }

  /** Covers all instances, or only this one while Redis is down. */
  async report(): Promise<Report> {
    const [own, others] = await Promise.all([
      this.ownReport(Infinity),
      this.fleet.otherReports().catch(() => []),
    ]);
    const now = this.fleet.clock();
    let sum = mergeReports({ traffic: [], policies: [], byShed: [], nearLimit: [] }, own, now);
    for (const text of others) {
      try {
        sum = mergeReports(sum, JSON.parse(text) as Report, now);
      } catch {
        // A report that cannot be read is left out.
      }
    }
    return sum;
  }

  /** Yields to the event loop after each policy, so that many policies cannot block it. */
  private async ownReport(maxPolicies: number): Promise<Report> {
    const busiest = this.all
      .map((stats) => ({ stats, decisions: stats.recentDecisions }))
      .filter(({ decisions }) => decisions > 0)
      .sort((a, b) => b.decisions - a.decisions);
    const policies: PolicyActivity[] = [];
    for (const { stats } of busiest.slice(0, maxPolicies)) {
      const activity = stats.recent();
      for (const caller of [...activity.byRequests, ...activity.byRefusals])
        if (caller.kind === 'apiKey') caller.org = this.orgOf(caller.id);
      policies.push(activity);
      await nextTurn();
    }
    this.addToTraffic(this.fleet.clock());
    const byShed = this.overload.recent().byRequests;
    return { traffic: this.traffic, policies, byShed, nearLimit: this.alerts };
  }

  private async tick(): Promise<void> {
    if (this.ticking) return;
    this.ticking = true;
    const now = this.fleet.clock();
    this.addToTraffic(now);
    if (now - this.minuteStartedAt >= MINUTE_MS) {
      this.minuteStartedAt = now;
      for (const stats of [...this.all, this.overload]) {
        if (stats.recentDecisions === 0) continue;
        stats.endMinute(now);
        this.needsSharing = true;
        await nextTurn();
      }
    }
    if (performance.now() - this.flushedAt >= FLUSH_USAGE_MS) {
      this.flushedAt = performance.now();
      void this.usage.flush();
    }
    const due = performance.now() - this.sharedAt >= 2 * TICK_MS;
    if (this.needsSharing && due && this.fleet.status.store === 'redis') {
      this.needsSharing = false;
      this.sharedAt = performance.now();
      this.fleet.shareReport(JSON.stringify(await this.ownReport(MAX_SHARED_POLICIES)));
    }
    this.ticking = false;
  }

  /** Adds what has happened since the last call to the point in which that call fell. */
  private addToTraffic(now: number): void {
    const totals = { ...this.overload.totals };
    for (const stats of this.stats.values()) addResults(totals, stats.totals);
    const added = addResults({ ...totals }, this.counted, -1);
    const at = this.tickedAt - (this.tickedAt % POINT_MS);
    const batches = this.batches.takeRecent();
    if (this.enabled && (totalOf(added) > 0 || batches.batches > 0)) {
      const points = [...this.traffic, { at, ...added, ...batches }];
      this.traffic = mergeTraffic(points, now).slice(-RECENT_MS / POINT_MS);
      this.needsSharing = true;
    }
    this.counted = totals;
    this.tickedAt = now;
  }
}
