import { randomUUID } from 'node:crypto';
import type { Clock } from '../../../util/clock.js';
import { command } from '../connection/command.js';
import type { RedisLink } from '../link.js';

export const HEARTBEAT_MS = 2000;
const ALIVE_FOR_MS = 3 * HEARTBEAT_MS;
/** An idle instance dates its heartbeat this far ahead, which covers the wait for its next turn. */
const IDLE_FOR_MS = 90_000;
/** After a fault, the others need this long to report again. */
const REGROUPING_MS = 1.5 * HEARTBEAT_MS;
const REPORT_LIFETIME_MS = 300_000;

/** This instance's entry among those that share a Redis, and what it knows of the others. */
export class Presence {
  instances = 1;
  private readonly id = randomUUID();
  private regroupedAt = 0;

  constructor(
    private readonly link: RedisLink,
    private readonly redisClock: Clock,
  ) {}

  async beat(idle: boolean): Promise<void> {
    const time = this.redisClock() + (idle ? IDLE_FOR_MS : 0);
    const added = await command(this.link, (client) => client.zadd(this.key, time, this.id));
    if (added === 0) return;
    // This instance is new, or Redis has lost the entry, and then the others' too.
    this.doubtCount();
    this.link.channel.announceChange();
    await this.keepEntries();
  }

  async count(): Promise<void> {
    const since = this.redisClock() - ALIVE_FOR_MS;
    const alive = await command(this.link, (client) => client.zcount(this.key, since, '+inf'));
    this.instances = Math.max(alive, performance.now() < this.regroupedAt ? this.instances : 1);
  }

  /** For a while, the count may rise but not fall. */
  doubtCount(): void {
    if (this.instances > 1) this.regroupedAt = performance.now() + REGROUPING_MS;
  }

  async keepEntries(): Promise<void> {
    await command(this.link, (client) => client.pexpire(this.key, REPORT_LIFETIME_MS));
  }

  async dropOldEntries(): Promise<void> {
    const until = this.redisClock() - REPORT_LIFETIME_MS;
    await command(this.link, (client) => client.zremrangebyscore(this.key, '-inf', until));
  }

  /** An old time keeps this instance's report readable, and takes it out of the count. */
  async leave(): Promise<void> {
    const time = this.redisClock() - ALIVE_FOR_MS - 1;
    await command(this.link, (client) => client.zadd(this.key, 'XX', time, this.id));
  }

  async shareReport(report: string): Promise<void> {
    await command(this.link, (client) =>
      client.psetex(this.link.layout.report(this.id), REPORT_LIFETIME_MS, report),
    );
  }

  otherReports(): Promise<string[]> {
    return command(this.link, async (client) => {
      const ids = await client.zrangebyscore(this.key, '-inf', '+inf');
      const reports = await Promise.all(
        ids.filter((id) => id !== this.id).map((id) => client.get(this.link.layout.report(id))),
      );
      return reports.filter((report) => report !== null);
    });
  }

  private get key(): string {
    return this.link.layout.instances;
  }
}
