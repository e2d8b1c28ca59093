import { setTimeout as sleep } from 'node:timers/promises';
import type { Fleet, FreedListener, StoreStatus } from '../../../model/fleet.js';
import { ignore } from '../../../util/maybe-promise.js';
import type { Clock } from '../../../util/clock.js';
import { Housekeeping, TICK_MS, type Chore } from './housekeeping.js';
import { HEARTBEAT_MS, Presence } from './presence.js';
import { RedisSettings } from './redis-settings.js';
import type { BatchQueues } from '../batch/batch-queues.js';
import type { RedisLink } from '../link.js';
import { warnOfSetup } from '../connection/setup-check.js';

/** A refresh travels as the reset of a caller's look-ups. No counter's key starts like this. */
const LOOKUPS = '?';
const TIDYING_MS = 60_000;
const MAX_START_WAIT_MS = 2500;
const LOAD_ATTEMPTS = 3;
/** More than it takes to notice an outage, or to reconnect after one. */
const FAILED_TICKS_TO_WARN = 6;

/** The instances that share one Redis. */
export class RedisFleet implements Fleet {
  readonly settings: RedisSettings;
  readonly clock: Clock;
  private readonly presence: Presence;
  private readonly housekeeping: Housekeeping;
  private unsharedReport: string | undefined;
  private setupChecked = false;
  private failedTicks = 0;
  private warned = false;
  private closed = false;

  constructor(
    private readonly link: RedisLink,
    private readonly queues: BatchQueues,
  ) {
    const redisClock = (): number => queues.now();
    this.clock = link.testClock ?? redisClock;
    this.settings = new RedisSettings(link, redisClock);
    this.presence = new Presence(link, redisClock);

    const chores = this.chores();
    this.housekeeping = new Housekeeping(Object.values(chores), {
      activity: () => queues.batches.total,
      failed: () => this.examine(),
      ticked: () => this.warnOfFailures(),
      wentIdle: () => this.housekeeping.askFor(chores.heartbeat),
    });
    link.channel.onChanged(() => {
      this.housekeeping.askFor(chores.settings, chores.heartbeat, chores.count);
      this.settings.poll().catch(ignore);
    });
    link.connection.onClosed(() => this.housekeeping.askFor(chores.settings, chores.heartbeat));
  }

  get status(): StoreStatus {
    return this.queues.status;
  }

  get instances(): number {
    return this.presence.instances;
  }

  onFreed(listener: FreedListener): void {
    this.link.channel.onFreed(listener);
  }

  announceRefresh(callerId: string): void {
    this.link.channel.announceFreed(LOOKUPS + callerId, true);
  }

  onRefreshed(listener: (callerId: string) => void): void {
    this.onFreed((key) => key.startsWith(LOOKUPS) && listener(key.slice(LOOKUPS.length)));
  }

  onManyFreed(listener: () => void): void {
    this.link.channel.onManyFreed(listener);
  }

  /** Waits for Redis, so that the first requests are shared, but not for one that is absent. */
  async start(): Promise<void> {
    const { channel, connection } = this.link;
    const waiting = new AbortController();
    try {
      await Promise.race([
        Promise.all([this.queues.start(), channel.keepAlive()]),
        sleep(MAX_START_WAIT_MS, undefined, { signal: waiting.signal }),
      ]);
    } catch (error) {
      await this.close();
      throw error;
    } finally {
      waiting.abort();
    }
    for (let attempt = 0; attempt < LOAD_ATTEMPTS && connection.ready; attempt++)
      if (await this.settings.load().then(() => true, ignore)) break;
    if (this.closed) return;
    this.housekeeping.start();
    if (this.isUp) await this.housekeeping.tick();
  }

  shareReport(report: string): void {
    this.unsharedReport = report;
  }

  otherReports(): Promise<string[]> {
    return this.presence.otherReports();
  }

  async close(): Promise<void> {
    if (this.closed) return;
    this.closed = true;
    this.housekeeping.close();
    const { connection, channel } = this.link;
    if (this.isUp)
      await Promise.all([this.presence.leave().catch(ignore), channel.announceLeaving()]);
    this.queues.close();
    channel.close();
    connection.close();
  }

  private get isUp(): boolean {
    return this.link.connection.ready && this.status.state === 'up';
  }

  private chores(): Record<string, Chore> {
    const { presence, settings, link } = this;
    const whileBusy = (idle: boolean): boolean => !idle;
    const isDeaf = (): boolean => !link.channel.live || link.channel.failure !== undefined;
    return {
      settings: { everyMs: TICK_MS, isPressing: isDeaf, run: () => settings.poll() },
      subscription: {
        everyMs: HEARTBEAT_MS,
        isPressing: isDeaf,
        run: () => link.channel.keepAlive(),
      },
      heartbeat: { everyMs: HEARTBEAT_MS, run: () => presence.beat(this.housekeeping.idle) },
      count: { everyMs: HEARTBEAT_MS, isNeeded: whileBusy, run: () => presence.count() },
      keeping: { everyMs: TIDYING_MS, run: () => presence.keepEntries() },
      tidying: { everyMs: TIDYING_MS, isNeeded: whileBusy, run: () => presence.dropOldEntries() },
      report: {
        everyMs: TICK_MS,
        isNeeded: () => this.unsharedReport !== undefined,
        run: () => this.sendReport(),
      },
      setup: {
        everyMs: TICK_MS,
        isNeeded: () => !this.setupChecked && this.isUp,
        isPressing: () => true,
        run: () => warnOfSetup(link).then(() => (this.setupChecked = true)),
      },
    };
  }

  private async sendReport(): Promise<void> {
    const report = this.unsharedReport as string;
    await this.presence.shareReport(report);
    if (this.unsharedReport === report) this.unsharedReport = undefined;
  }

  private examine(): void {
    if (this.closed) return;
    this.presence.doubtCount();
    this.queues.examine();
  }

  /** An outage has a log line of its own. This one is for a Redis that does decide. */
  private warnOfFailures(): void {
    const cause = this.housekeeping.failure ?? this.link.channel.failure;
    this.failedTicks = cause && this.status.state === 'up' ? this.failedTicks + 1 : 0;
    if (this.failedTicks < FAILED_TICKS_TO_WARN || this.warned) return;
    this.warned = true;
    this.link.log.warn(
      this.housekeeping.failure
        ? `Redis decides requests, but the instances cannot keep in touch through it (${cause}). Live changes or the count of instances may not work. Check that its ACL has the commands in docs/production.md.`
        : `Redis decides requests, but the instances cannot keep in touch by messages (${cause}). They poll for live changes instead, and a flood of refusals may reach Redis. If Redis has an ACL, check that it has the channel in docs/production.md.`,
    );
  }
}
