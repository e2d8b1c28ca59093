import { randomUUID } from 'node:crypto';
import type { Clock } from '../../../util/time.js';
import type { RedisLink } from '../link.js';

export const HEARTBEAT_MS = 2000;
const ALIVE_FOR_MS = 3 * HEARTBEAT_MS;
/** An idle instance dates its heartbeat this far ahead, which covers the wait for its next one. */
const IDLE_FOR_MS = 90_000;
/** After a fault, the other instances need this long to send their heartbeats again. */
const HOLD_COUNT_MS = 1.5 * HEARTBEAT_MS;
const TTL_MS = 300_000;

/** Keeps this instance in Redis's list of instances, counts the others, and exchanges reports. */
export class Presence {
  instances = 1;
  unsentReport: string | undefined;
  private readonly id = randomUUID();
  private readonly key: string;
  private holdCountUntil = 0;

  constructor(
    private readonly link: RedisLink,
    private readonly redisClock: Clock,
  ) {
    this.key = link.layout.instances;
  }

  async sendHeartbeat(isIdle: boolean): Promise<void> {
    const { connection, channel } = this.link;
    const now = this.redisClock();
    const time = isIdle ? now + IDLE_FOR_MS : now;
    const added = await connection.run((client) => client.zadd(this.key, time, this.id));
    if (added === 0) return;
    // Either this instance is new, or Redis has lost the whole list.
    this.holdCount();
    channel.announceChange();
    await this.renew();
    await connection.run((client) => client.zremrangebyscore(this.key, '-inf', now - TTL_MS));
  }

  async count(): Promise<void> {
    const since = this.redisClock() - ALIVE_FOR_MS;
    const alive = await this.link.connection.run((client) =>
      client.zcount(this.key, since, '+inf'),
    );
    this.instances = Math.max(alive, performance.now() < this.holdCountUntil ? this.instances : 1);
  }

  /** For a while, the count may rise but not fall. */
  holdCount(): void {
    if (this.instances > 1) this.holdCountUntil = performance.now() + HOLD_COUNT_MS;
  }

  async renew(): Promise<void> {
    await this.link.connection.run((client) => client.pexpire(this.key, TTL_MS));
  }

  /** An old heartbeat takes this instance out of the count, and keeps its report readable. */
  async leave(): Promise<void> {
    const time = this.redisClock() - ALIVE_FOR_MS - 1;
    await this.link.connection.run((client) => client.zadd(this.key, 'XX', time, this.id));
  }

  async sendReport(): Promise<void> {
    const { connection, layout } = this.link;
    const report = this.unsentReport;
    if (report === undefined) return;
    await connection.run((client) => client.psetex(layout.report(this.id), TTL_MS, report));
    if (this.unsentReport === report) this.unsentReport = undefined;
  }

  otherReports(): Promise<string[]> {
    const { connection, layout } = this.link;
    return connection.run(async (client) => {
      const ids = await client.zrangebyscore(this.key, this.redisClock() - TTL_MS, '+inf');
      const others = ids.filter((id) => id !== this.id);
      const reports = await Promise.all(others.map((id) => client.get(layout.report(id))));
      return reports.filter((report) => report !== null);
    });
  }
}
