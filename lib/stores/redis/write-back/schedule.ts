import { outsideRequests } from '../../../util/outside-requests.js';
import type { Counter } from '../../counters/counter.js';

/** With this many, each counter waits nearly all of its delay, and so gathers the most. */
const LISTS_PER_DELAY = 16;

/** The order in which counters are written back. Those that fall due together share a list and a timer. */
export class Schedule {
  /** By their delays. */
  private readonly open = new Map<number, Counter[]>();
  private readonly timers = new Map<Counter[], NodeJS.Timeout>();
  private readonly due: Counter[][] = [];
  private taken = 0;

  constructor(private readonly onDue: () => void) {}

  /** Whether what is due has had to wait as long again. */
  get isBehind(): boolean {
    return this.due.length > LISTS_PER_DELAY;
  }

  isDue(list: Counter[]): boolean {
    return this.due.includes(list);
  }

  /** It falls due within `delayMs`. */
  add(counter: Counter, delayMs: number): void {
    (this.open.get(delayMs) ?? this.openList(delayMs)).push(counter);
  }

  addDue(counters: Counter[]): void {
    this.due.push(counters);
    this.onDue();
  }

  nextDue(): Counter | undefined {
    while (this.due.length > 0 && this.taken === this.due[0].length) {
      this.due[0].length = 0;
      this.due.shift();
      this.taken = 0;
    }
    return this.due[0]?.[this.taken++];
  }

  /** Makes everything due at once. */
  hurry(): void {
    this.open.clear();
    for (const list of this.timers.keys()) this.fallDue(list);
  }

  private openList(delayMs: number): Counter[] {
    const list: Counter[] = [];
    const after = (ms: number, act: () => void): void =>
      void this.timers.set(
        list,
        outsideRequests(() => setTimeout(act, ms).unref()),
      );
    this.open.set(delayMs, list);
    const dueAt = performance.now() + delayMs;
    after(delayMs / LISTS_PER_DELAY, () => {
      this.open.delete(delayMs);
      after(Math.max(0, Math.floor(dueAt - performance.now())), () => this.fallDue(list));
    });
    return list;
  }

  private fallDue(list: Counter[]): void {
    clearTimeout(this.timers.get(list));
    this.timers.delete(list);
    this.addDue(list);
  }
}
