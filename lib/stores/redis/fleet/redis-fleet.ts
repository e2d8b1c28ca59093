import { randomUUID } from 'node:crypto';
import { LUA } from '../../../generated/lua.js';
import type { Counts, Fleet, StoreStatus } from '../../../model/fleet.js';
import { RateLimitConfigError } from '../../../util/errors.js';
import { attempt, ignore, inTime } from '../../../util/maybe-promise.js';
import type { Clock } from '../../../util/time.js';
import type { Dispatcher } from '../batch/dispatcher.js';
import { warnOfSetup } from '../connection/setup-check.js';
import type { RedisLink } from '../link.js';
import { HEARTBEAT_MS, Housekeeping, type Tasks } from './housekeeping.js';
import { RedisSettings } from './redis-settings.js';

const MAX_START_WAIT_MS = 2500;
const ALIVE_FOR_MS = 3 * HEARTBEAT_MS;
/** An idle instance dates its heartbeat this far ahead, which covers the wait for its next one. */
const IDLE_FOR_MS = 90_000;
/** After a fault, the other instances need this long to send their heartbeats again. */
const HOLD_COUNT_MS = 1.5 * HEARTBEAT_MS;
const TTL_MS = 300_000;
/** Far more than a histogram has, so that one HSCAN reads it all. */
const ALL_FIELDS = 100_000;

/** The instances that share one Redis. Each keeps a heartbeat in a list there, and counts the others. */
export class RedisFleet implements Fleet {
  readonly events: Fleet['events'];
  readonly settings: RedisSettings;
  readonly clock: Clock;
  instances = 1;
  private readonly id = randomUUID();
  private readonly key: string;
  private readonly housekeeping: Housekeeping;
  private unsentReport: string | undefined;
  private holdCountUntil = 0;
  private isSetupChecked = false;
  private isClosed = false;

  constructor(
    private readonly link: RedisLink,
    private readonly dispatcher: Dispatcher,
  ) {
    const redisClock = (): number => dispatcher.now();
    this.events = link.channel;
    this.clock = link.testClock ?? redisClock;
    this.settings = new RedisSettings(link, redisClock);
    this.key = link.layout.shared('instances');
    const tasks: Tasks = {
      poll: () => this.settings.poll(),
      subscribe: () => link.channel.keepAlive(),
      heartbeat: (isIdle) => this.sendHeartbeat(isIdle),
      count: () => this.count(),
      renew: () => this.renew(),
      report: () => this.sendReport(),
      checkSetup: () => this.checkSetup(),
    };
    link.channel.on('forgotten', () => (this.unsentReport = undefined));
    this.housekeeping = new Housekeeping(link, dispatcher, tasks, () => this.holdCount());
  }

  get status(): StoreStatus {
    return this.dispatcher.health.status;
  }

  announceRefresh(callerId: string): void {
    this.link.channel.announceRefresh(callerId);
  }

  async forget(callerId: string): Promise<void> {
    this.link.channel.announceForgetting(callerId);
    const name = JSON.stringify(callerId.slice(2));
    await this.link.connection.run(async (client) => {
      const keys = (await client.zrangebyscore(this.key, '-inf', '+inf')).map(
        (id) => `${this.key}:${id}`,
      );
      // A running instance shares its report again, without the caller.
      const removals = keys.map(async (key) => {
        const report = await client.get(key);
        if (report?.includes(`"${callerId}"`) || report?.includes(name)) await client.del(key);
      });
      await Promise.all(removals);
    });
  }

  shareReport(report: string): void {
    this.unsentReport = report;
  }

  otherReports(): Promise<string[]> {
    return this.link.connection.run(async (client) => {
      const ids = await client.zrangebyscore(this.key, this.dispatcher.now() - TTL_MS, '+inf');
      const others = ids.filter((id) => id !== this.id);
      const reports = await Promise.all(others.map((id) => client.get(`${this.key}:${id}`)));
      return reports.filter((report) => report !== null);
    });
  }

  addCounts(name: string, counts: Counts, ttlMs: number): Promise<unknown> {
    const key = this.link.layout.shared(`usage:${name}`);
    return this.link.connection.run((client) =>
      client.eval(LUA['add-counts'], 1, key, ttlMs, ...counts.flat()),
    );
  }

  readCounts(names: readonly string[]): Promise<Counts> {
    return this.link.connection.run(async (client) => {
      const keys = names.map((name) => this.link.layout.shared(`usage:${name}`));
      const pages = await Promise.all(keys.map((key) => client.hscan(key, 0, 'COUNT', ALL_FIELDS)));
      const flat = pages.flatMap(([, fields]) => fields);
      return flat.flatMap((field, at): Counts => (at % 2 ? [] : [[field, Number(flat[at + 1])]]));
    });
  }

  /** Waits for Redis, so that the first requests are decided there, but not for long. */
  async start(): Promise<void> {
    const connecting = Promise.all([this.dispatcher.start(), this.link.channel.keepAlive()]);
    await attempt(() => inTime(connecting, MAX_START_WAIT_MS), ignore);
    const { cause } = this.status;
    if (cause?.includes('Error compiling script')) {
      await this.close();
      throw new RateLimitConfigError(`algorithms holds Lua that Redis cannot compile: ${cause}`);
    }
    await this.settings.load();
    if (!this.isClosed) await this.housekeeping.start();
  }

  async close(): Promise<void> {
    if (this.isClosed) return;
    this.isClosed = true;
    this.housekeeping.close();
    const { connection, channel } = this.link;
    if (this.dispatcher.isUp)
      await Promise.all([this.leave().catch(ignore), channel.announceLeaving()]);
    this.dispatcher.health.isClosed = true;
    channel.close();
    connection.close();
  }

  private async checkSetup(): Promise<void> {
    if (this.isSetupChecked || !this.dispatcher.isUp) return;
    await warnOfSetup(this.link);
    this.isSetupChecked = true;
  }

  private async sendHeartbeat(isIdle: boolean): Promise<void> {
    const { connection, channel } = this.link;
    const now = this.dispatcher.now();
    const time = isIdle ? now + IDLE_FOR_MS : now;
    const added = await connection.run((client) => client.zadd(this.key, time, this.id));
    if (added === 0) return;
    // Either this instance is new, or Redis has lost the whole list.
    this.holdCount();
    channel.announceChange();
    await this.renew();
    await connection.run((client) => client.zremrangebyscore(this.key, '-inf', now - TTL_MS));
  }

  private async count(): Promise<void> {
    const since = this.dispatcher.now() - ALIVE_FOR_MS;
    const alive = await this.link.connection.run((client) =>
      client.zcount(this.key, since, '+inf'),
    );
    this.instances = Math.max(alive, performance.now() < this.holdCountUntil ? this.instances : 1);
  }

  /** For a while, the count may rise but not fall. */
  private holdCount(): void {
    if (this.instances > 1) this.holdCountUntil = performance.now() + HOLD_COUNT_MS;
  }

  private async renew(): Promise<void> {
    await this.link.connection.run((client) => client.pexpire(this.key, TTL_MS));
  }

  /** An old heartbeat takes this instance out of the count, and keeps its report readable. */
  private async leave(): Promise<void> {
    const time = this.dispatcher.now() - ALIVE_FOR_MS - 1;
    await this.link.connection.run((client) => client.zadd(this.key, 'XX', time, this.id));
  }

  private async sendReport(): Promise<void> {
    const report = this.unsentReport;
    if (report === undefined) return;
    await this.link.connection.run((client) =>
      client.psetex(`${this.key}:${this.id}`, TTL_MS, report),
    );
    if (this.unsentReport === report) this.unsentReport = undefined;
  }
}
