import { randomUUID } from 'node:crypto';
import type { Fleet, StoreStatus } from '../../../model/fleet.js';
import { causeOf, RateLimitConfigError } from '../../../util/errors.js';
import { attempt, ignore, inTime } from '../../../util/maybe-promise.js';
import { runEvery, type Clock } from '../../../util/time.js';
import type { BatchQueues } from '../batch/batch-queues.js';
import { warnOfSetup } from '../connection/setup-check.js';
import type { RedisLink } from '../link.js';
import { RedisSettings } from './redis-settings.js';

const MAX_START_WAIT_MS = 2500;
/** Short enough that a live change whose message was lost still arrives within a second. */
const TICK_MS = 500;
const HEARTBEAT_MS = 2000;
const IDLE_AFTER_MS = 8000;
/** An idle instance runs only one of these tasks in each gap, because some services bill each command. */
const IDLE_TASKS = ['renew', 'poll', 'subscribe', 'heartbeat', 'report'] as const;
const IDLE_GAP_MS = 11_000;
/** Longer than it takes to notice an outage, or to reconnect after one. */
const FAILED_TICKS_TO_WARN = 6;
const ALIVE_FOR_MS = 3 * HEARTBEAT_MS;
/** An idle instance dates its heartbeat this far ahead, which covers the wait for its next one. */
const IDLE_FOR_MS = 90_000;
/** After a fault, the other instances need this long to send their heartbeats again. */
const HOLD_COUNT_MS = 1.5 * HEARTBEAT_MS;
const TTL_MS = 300_000;

type Task = (typeof IDLE_TASKS)[number] | 'count' | 'checkSetup';

/**
 * The instances that share one Redis. Each keeps a heartbeat in a list there, and counts the others.
 * One timer runs all of these regular tasks. A task that fails is retried at each tick.
 */
export class RedisFleet implements Fleet {
  readonly events: Fleet['events'];
  readonly settings: RedisSettings;
  readonly clock: Clock;
  instances = 1;
  private readonly id = randomUUID();
  private readonly key: string;
  private unsentReport: string | undefined;
  private holdCountUntil = 0;
  private isSetupChecked = false;
  private isClosed = false;

  private readonly due = new Set<Task>();
  private readonly running = new Set<Task>();
  private readonly failures = new Map<Task, string>();
  private timer: NodeJS.Timeout | undefined;
  private ticks = 0;
  private batchCount = -1;
  private busyAt = 0;
  private isIdle = false;
  private failedTicks = 0;
  private hasWarned = false;
  private readonly tasks: Record<Task, () => Promise<void>> = {
    poll: () => this.settings.poll(),
    subscribe: () => this.link.channel.keepAlive(),
    heartbeat: () => this.sendHeartbeat(),
    count: () => this.count(),
    renew: () => this.renew(),
    report: () => this.sendReport(),
    checkSetup: () => this.checkSetup(),
  };

  constructor(
    private readonly link: RedisLink,
    private readonly queues: BatchQueues,
  ) {
    const redisClock = (): number => queues.now();
    this.events = link.channel;
    this.clock = link.testClock ?? redisClock;
    this.settings = new RedisSettings(link, redisClock);
    this.key = link.layout.shared('instances');
    link.channel.on('changed', () => this.schedule('poll', 'heartbeat', 'count'));
    link.connection.on('lost', () => this.schedule('poll', 'heartbeat'));
  }

  get status(): StoreStatus {
    return this.queues.health.status;
  }

  announceRefresh(callerId: string): void {
    this.link.channel.announceRefresh(callerId);
  }

  shareReport(report: string): void {
    this.unsentReport = report;
  }

  otherReports(): Promise<string[]> {
    return this.link.connection.run(async (client) => {
      const ids = await client.zrangebyscore(this.key, this.queues.now() - TTL_MS, '+inf');
      const others = ids.filter((id) => id !== this.id);
      const reports = await Promise.all(others.map((id) => client.get(`${this.key}:${id}`)));
      return reports.filter((report) => report !== null);
    });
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
    if (this.isClosed) return;
    this.timer = runEvery(TICK_MS, () => void this.tick());
    if (this.queues.isUp) await this.tick();
  }

  async close(): Promise<void> {
    if (this.isClosed) return;
    this.isClosed = true;
    clearInterval(this.timer);
    const { connection, channel } = this.link;
    if (this.queues.isUp)
      await Promise.all([this.leave().catch(ignore), channel.announceLeaving()]);
    this.queues.health.isClosed = true;
    channel.close();
    connection.close();
  }

  private schedule(...tasks: Task[]): void {
    for (const task of tasks) this.due.add(task);
  }

  private async tick(): Promise<void> {
    const { channel, observer } = this.link;
    const elapsedMs = TICK_MS * this.ticks++;
    const isHeartbeatDue = elapsedMs % HEARTBEAT_MS === 0;

    const wasIdle = this.isIdle;
    if (observer.batches.total !== this.batchCount) this.busyAt = performance.now();
    this.batchCount = observer.batches.total;
    this.isIdle = performance.now() - this.busyAt >= IDLE_AFTER_MS;

    // An instance that gets no messages has to poll, even if it is idle.
    if (!this.isIdle || !channel.live || channel.failure) {
      this.schedule('poll');
      if (isHeartbeatDue) this.schedule('subscribe');
    }
    if (this.isIdle !== wasIdle || (isHeartbeatDue && !this.isIdle))
      this.schedule('heartbeat', 'count');
    if (!this.isIdle) this.schedule('report');
    if (elapsedMs % IDLE_GAP_MS === 0)
      this.schedule(IDLE_TASKS[(elapsedMs / IDLE_GAP_MS) % IDLE_TASKS.length]);
    this.schedule('checkSetup');

    this.warnOfFailures();
    const startable = [...this.due].filter((task) => !this.running.has(task));
    await Promise.all(startable.map((task) => this.run(task)));
  }

  private async run(task: Task): Promise<void> {
    this.due.delete(task);
    this.running.add(task);
    try {
      await this.tasks[task]();
      this.failures.delete(task);
    } catch (error) {
      this.failures.set(task, causeOf(error));
      this.schedule(task);
      this.holdCount();
      // Without traffic, nothing else would notice an outage.
      if (!this.isClosed) void this.queues.probe();
    }
    this.running.delete(task);
  }

  /** An outage has a log line of its own. This warning is for a Redis that does decide. */
  private warnOfFailures(): void {
    const [taskFailure] = this.failures.values();
    const cause = taskFailure ?? this.link.channel.failure;
    this.failedTicks = cause && this.queues.isUp ? this.failedTicks + 1 : 0;
    if (this.failedTicks < FAILED_TICKS_TO_WARN || this.hasWarned) return;
    this.hasWarned = true;
    this.link.log.warn(
      taskFailure
        ? `Redis decides requests, but the instances cannot keep in touch through it (${cause}). Live changes or the count of instances may not work. Check that its ACL has the commands in docs/production.md.`
        : `Redis decides requests, but the instances cannot keep in touch by messages (${cause}). They poll for live changes instead, and a flood of refusals may reach Redis. If Redis has an ACL, check that it has the channel in docs/production.md.`,
    );
  }

  private async checkSetup(): Promise<void> {
    if (this.isSetupChecked || !this.queues.isUp) return;
    await warnOfSetup(this.link);
    this.isSetupChecked = true;
  }

  private async sendHeartbeat(): Promise<void> {
    const { connection, channel } = this.link;
    const now = this.queues.now();
    const time = this.isIdle ? now + IDLE_FOR_MS : now;
    const added = await connection.run((client) => client.zadd(this.key, time, this.id));
    if (added === 0) return;
    // Either this instance is new, or Redis has lost the whole list.
    this.holdCount();
    channel.announceChange();
    await this.renew();
    await connection.run((client) => client.zremrangebyscore(this.key, '-inf', now - TTL_MS));
  }

  private async count(): Promise<void> {
    const since = this.queues.now() - ALIVE_FOR_MS;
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
    const time = this.queues.now() - ALIVE_FOR_MS - 1;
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
