import { setImmediate as nextTurn } from 'node:timers/promises';
import type { BatchListener, BatchStats } from './batch-stats.js';
import { mistake } from '../util/errors.js';
import type { Fleet } from '../model/fleet.js';
import { MINUTE_MS, PolicyStats } from './policy-stats.js';
import {
  addResults,
  mergeReports,
  noResults,
  POINT_MS,
  RECENT_MS,
  totalOf,
  withAlert,
  type NearLimitEvent,
  type PolicyActivity,
  type Report,
  type SeenTerms,
  type TrafficPoint,
} from './report.js';

/** An instance shares the activity of its busiest policies only, which bounds its report. */
const MAX_SHARED_POLICIES = 100;
const TICK_MS = 1000;

/** Counts once what metrics, statistics and the admin page all show. */
export class Telemetry {
  /** Finding a near-limit alert costs a call to the store, so it is done only for a viewer. */
  showsAlerts = false;
  private readonly stats = new Map<string, PolicyStats>();
  /** Most decisions are under the policy of the one before. */
  private latest: PolicyStats | undefined;
  private traffic: TrafficPoint[] = [];
  private alerts: NearLimitEvent[] = [];
  private counted = noResults();
  private minuteStartedAt = 0;
  private tickedAt = 0;
  private sharedAt = 0;
  private unshared = false;
  private ticking = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly enabled: boolean,
    private readonly fleet: Fleet,
    private readonly batches: BatchStats,
  ) {}

  get all(): PolicyStats[] {
    return [...this.stats.values()];
  }

  statsOf(policy: string): PolicyStats {
    if (this.latest?.policy === policy) return this.latest;
    this.latest = this.stats.get(policy);
    if (!this.latest) this.stats.set(policy, (this.latest = new PolicyStats(policy)));
    return this.latest;
  }

  addViewer(name: string): void {
    if (!this.enabled)
      throw mistake('telemetry', false, `${name} would have nothing to show. Remove one of them.`);
    this.showsAlerts = true;
  }

  onBatch(listener: BatchListener): void {
    this.batches.listeners.push(listener);
  }

  alerted(event: NearLimitEvent & SeenTerms): void {
    if (!this.enabled) return;
    this.statsOf(event.policy).nearLimitAlerts++;
    this.alerts = withAlert(this.alerts, event);
    this.unshared = true;
  }

  start(): void {
    if (!this.enabled) return;
    this.minuteStartedAt = this.tickedAt = this.fleet.clock();
    this.timer = setInterval(() => void this.tick(), TICK_MS).unref();
  }

  close(): void {
    clearInterval(this.timer);
  }

  /** Over all instances. While Redis is down, it covers this one alone. */
  async report(): Promise<Report> {
    const [own, others] = await Promise.all([
      this.ownReport(Infinity),
      this.fleet.otherReports().catch(() => []),
    ]);
    const now = this.fleet.clock();
    return others.reduce(
      (sum, text) => {
        try {
          return mergeReports([sum, JSON.parse(text) as Report], now);
        } catch {
          return sum;
        }
      },
      mergeReports([own], now),
    );
  }

  /** One policy for each turn of the event loop, so that many of them never hold it up. */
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
        this.unshared = true;
        await nextTurn();
      }
    }
    const due = performance.now() - this.sharedAt >= 2 * TICK_MS;
    if (this.unshared && due && this.fleet.status.store === 'redis') {
      this.unshared = false;
      this.sharedAt = performance.now();
      this.fleet.shareReport(JSON.stringify(await this.ownReport(MAX_SHARED_POLICIES)));
    }
    this.ticking = false;
  }

  /** Puts what has happened since the last call in the point in which that span began. */
  private addToTraffic(now: number): void {
    const totals = noResults();
    for (const stats of this.stats.values()) addResults(totals, stats.totals);
    const added = addResults({ ...totals }, this.counted, -1);
    const at = this.tickedAt - (this.tickedAt % POINT_MS);
    const batches = this.batches.takeRecent();
    if (this.enabled && (totalOf(added) > 0 || batches.batches > 0)) {
      const latest = { traffic: [{ at, ...added, ...batches }], policies: [], nearLimit: [] };
      this.traffic = mergeReports(
        [{ ...latest, traffic: this.traffic }, latest],
        now,
      ).traffic.slice(-RECENT_MS / POINT_MS);
      this.unshared = true;
    }
    this.counted = totals;
    this.tickedAt = now;
  }
}
