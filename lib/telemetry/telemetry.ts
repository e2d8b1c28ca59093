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

/** An instance shares the activity of its busiest policies only, which bounds its report. */
const MAX_SHARED_POLICIES = 100;
const TICK_MS = 1000;

/** Keeps the figures that metrics, statistics and the admin page show, and shares them with the fleet. */
export class Telemetry {
  /** A near-limit alert costs a call to the store, so alerts are looked for only if a module shows them. */
  showsAlerts = false;
  private readonly stats = new Map<string, PolicyStats>();
  /** Caches the last look-up, since most decisions are under the same policy as the one before. */
  private latest: PolicyStats | undefined;
  private traffic: TrafficPoint[] = [];
  private alerts: NearLimitEvent[] = [];
  /** The totals that `traffic` already includes. */
  private counted = noResults();
  private minuteStartedAt = 0;
  private tickedAt = 0;
  private sharedAt = 0;
  private needsSharing = false;
  private ticking = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly enabled: boolean,
    private readonly fleet: Fleet,
    readonly batches: BatchStats,
  ) {}

  get all(): PolicyStats[] {
    return [...this.stats.values()];
  }

  statsOf(policy: string): PolicyStats {
    if (this.latest?.policy === policy) return this.latest;
    const known = this.stats.get(policy);
    this.latest = known ?? new PolicyStats(policy);
    if (!known) this.stats.set(policy, this.latest);
    return this.latest;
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
    for (const stats of this.stats.values()) stats.forget(callerId);
    this.alerts = this.alerts.filter(
      ({ caller, org, user, account }) =>
        ![caller.id, ...idsOfNames({ org, user, apiKey: account })].includes(callerId),
    );
    this.needsSharing = true;
  }

  start(): void {
    if (!this.enabled) return;
    this.tickedAt = this.fleet.clock();
    this.minuteStartedAt = this.tickedAt;
    this.timer = runEvery(TICK_MS, () => void this.tick());
  }

  close(): void {
    clearInterval(this.timer);
  }

  /** Covers all instances, or only this one while Redis is down. */
  async report(): Promise<Report> {
    const [own, others] = await Promise.all([
      this.ownReport(Infinity),
      this.fleet.otherReports().catch(() => []),
    ]);
    const now = this.fleet.clock();
    let sum = mergeReports({ traffic: [], policies: [], nearLimit: [] }, own, now);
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
      policies.push(stats.recent());
      await nextTurn();
    }
    this.addToTraffic(this.fleet.clock());
    return { traffic: this.traffic, policies, nearLimit: this.alerts };
  }

  private async tick(): Promise<void> {
    if (this.ticking) return;
    this.ticking = true;
    const now = this.fleet.clock();
    this.addToTraffic(now);
    if (now - this.minuteStartedAt >= MINUTE_MS) {
      this.minuteStartedAt = now;
      for (const stats of this.all.filter(({ recentDecisions }) => recentDecisions > 0)) {
        stats.endMinute(now);
        this.needsSharing = true;
        await nextTurn();
      }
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
    const totals = noResults();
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
