import type { Fleet, StoreStatus } from '../../../model/fleet.js';
import { RateLimitConfigError } from '../../../util/errors.js';
import { attempt, ignore, inTime } from '../../../util/maybe-promise.js';
import type { Clock } from '../../../util/time.js';
import type { BatchQueues } from '../batch/batch-queues.js';
import type { RedisLink } from '../link.js';
import { Housekeeping } from './housekeeping.js';
import { Presence } from './presence.js';
import { RedisSettings } from './redis-settings.js';

const MAX_START_WAIT_MS = 2500;

/** The instances that share one Redis. */
export class RedisFleet implements Fleet {
  readonly events: Fleet['events'];
  readonly settings: RedisSettings;
  readonly clock: Clock;
  private readonly presence: Presence;
  private readonly housekeeping: Housekeeping;
  private isClosed = false;

  constructor(
    private readonly link: RedisLink,
    private readonly queues: BatchQueues,
  ) {
    const redisClock = (): number => queues.now();
    this.events = link.channel;
    this.clock = link.testClock ?? redisClock;
    this.settings = new RedisSettings(link, redisClock);
    this.presence = new Presence(link, redisClock);
    this.housekeeping = new Housekeeping(link, queues, this.presence, this.settings);
  }

  get status(): StoreStatus {
    return this.queues.health.status;
  }

  get instances(): number {
    return this.presence.instances;
  }

  announceRefresh(callerId: string): void {
    this.link.channel.announceRefresh(callerId);
  }

  shareReport(report: string): void {
    this.presence.unsentReport = report;
  }

  otherReports(): Promise<string[]> {
    return this.presence.otherReports();
  }

  /** Waits for Redis, so that the first requests are decided there, but not for long. */
  async start(): Promise<void> {
    const connecting = Promise.all([this.queues.start(), this.link.channel.keepAlive()]);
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
    if (this.queues.isUp)
      await Promise.all([this.presence.leave().catch(ignore), channel.announceLeaving()]);
    this.queues.close();
    channel.close();
    connection.close();
  }
}
