import { causeOf } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';

/** Short enough that a change whose message was lost still arrives within a second. */
export const TICK_MS = 500;
const IDLE_AFTER_MS = 8000;
/** Some services bill each command. */
const IDLE_GAP_MS = 11_000;

/** Something that an instance does regularly, with one command as a rule. */
export interface Chore {
  /** While the instance is busy. */
  readonly everyMs: number;
  /** Whether it is needed now. One that says nothing always is. */
  readonly isNeeded?: (idle: boolean) => boolean;
  /** Whether it has to keep its pace although the instance is idle. */
  readonly isPressing?: () => boolean;
  readonly run: () => Promise<unknown>;
}

interface Task {
  readonly chore: Chore;
  startedAt: number;
  running: boolean;
  askedFor: boolean;
  failure: string | undefined;
}

interface Listener {
  /** A count that grows while decisions are being made. */
  activity(): number;
  failed(): void;
  ticked(): void;
  wentIdle(): void;
}

/**
 * Runs each chore at its own pace while decisions are being made. Once they stop, the chores take
 * turns at one every eleven seconds. One that has failed keeps its pace until it succeeds.
 */
export class Housekeeping {
  idle = false;
  private readonly tasks: Task[];
  private timer: NodeJS.Timeout | undefined;
  private activity = -1;
  private activeAt = 0;
  private lastRunAt = 0;

  constructor(
    chores: Chore[],
    private readonly listener: Listener,
  ) {
    this.tasks = chores.map((chore) => ({
      chore,
      startedAt: -Infinity,
      running: false,
      askedFor: false,
      failure: undefined,
    }));
  }

  /** Why a chore failed the last time that it ran. */
  get failure(): string | undefined {
    return this.tasks.find(({ failure }) => failure)?.failure;
  }

  start(): void {
    this.timer = setInterval(() => void this.tick(), TICK_MS).unref();
  }

  close(): void {
    clearInterval(this.timer);
  }

  /** Has these run at the next tick, idle or not. */
  askFor(...chores: Chore[]): void {
    for (const task of this.tasks) if (chores.includes(task.chore)) task.askedFor = true;
  }

  /** Resolves when the chores that were due have ended. */
  async tick(): Promise<void> {
    const now = performance.now();
    const activity = this.listener.activity();
    if (activity !== this.activity) this.activeAt = now;
    this.activity = activity;
    const wasIdle = this.idle;
    this.idle = now - this.activeAt >= IDLE_AFTER_MS;
    if (this.idle && !wasIdle) this.listener.wentIdle();
    this.listener.ticked();
    await Promise.all(this.dueAt(now).map((task) => this.run(task, now)));
  }

  private dueAt(now: number): Task[] {
    const free = this.tasks.filter(({ running }) => !running);
    const needed = free.filter(({ chore }) => chore.isNeeded?.(this.idle) ?? true);
    const paced = needed.filter(
      ({ chore, failure, startedAt }) =>
        (!this.idle || failure || chore.isPressing?.()) &&
        // Timers are not exact, and a chore that is a moment early would lose a whole tick.
        now - startedAt > (failure ? TICK_MS : chore.everyMs) - TICK_MS / 2,
    );
    const due = free.filter((task) => task.askedFor || paced.includes(task));
    if (due.length > 0 && !this.idle) this.lastRunAt = now;
    if (!this.idle || now - this.lastRunAt < IDLE_GAP_MS) return due;
    this.lastRunAt = now;
    const others = needed.filter((task) => !due.includes(task));
    return [...due, ...others.sort((a, b) => a.startedAt - b.startedAt).slice(0, 1)];
  }

  private async run(task: Task, now: number): Promise<void> {
    task.startedAt = now;
    task.askedFor = false;
    task.running = true;
    task.failure = await task.chore.run().then(ignore, causeOf);
    task.running = false;
    if (task.failure) this.listener.failed();
  }
}
