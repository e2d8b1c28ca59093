/** In the moving sums, an event loses its weight over this time. */
const MEMORY_MS = 200;
/** Pacing begins with a turn this long in which this many requests ended. It ends once it is unused. */
const PACING = { turnMs: 80, ended: 6, unusedMs: 1000 };
/** Starts count a little in the price. So it is a little low, and finite while no request ends. */
const START_WEIGHT = 0.1;
/** The most that can be saved up: more if the loop has idled, and more if nearly all requests are served. */
const SAVINGS = { minMs: 12, idleMs: 150, maxIdleShare: 0.2, servedMs: 70, servedPower: 6 };
/** While connections wait, the budget grows at this pace, which leaves turns to accept them. */
const ACCEPTING_PACE = 0.7;
/** If the cost per request grows by `ratio`, other work fills the loop. Then pacing pauses. */
const OTHER_WORK = { ratio: 2.4, pauseMs: 400, doublingMs: 2000, minEnded: 4 };

/** What the event loop has done in some period: times in milliseconds, and numbers of requests. */
const NO_LOAD = { ms: 0, idleMs: 0, sliceMs: 0, laterMs: 0, arrived: 0, started: 0, ended: 0 };
type Load = typeof NO_LOAD;

/**
 * A token bucket of event loop time. A request pays when it starts for the work that follows its
 * awaits. Otherwise the app starts too many, works them off in one long turn, and then idles.
 */
export class StartBudget {
  /** Unset unless starts are being paced. */
  pacedSince: number | undefined;
  /** The time, the loop's total idle time and the requests in flight at the last refill. */
  last = { now: 0, idleMs: 0, inFlight: 0 };
  /** The load since then. The pacer adds its arrivals, its starts and the time of its slices. */
  load = { ...NO_LOAD };
  /** Moving sums of the load. */
  private readonly recent = { ...NO_LOAD };
  private ms = 0;
  private priceMs = 0;
  private leastCostMs = Infinity;
  private usedAt = -Infinity;
  private pausedUntil = 0;

  get allows(): boolean {
    return this.pacedSince === undefined || this.ms > 0;
  }

  /** How long until it allows a start. */
  waitMs(now: number): number {
    return this.allows ? 0 : this.last.now - this.ms - now;
  }

  spend(): void {
    if (this.pacedSince !== undefined) this.ms -= this.priceMs;
    if (!this.allows) this.usedAt = this.last.now;
  }

  /**
   * @param isLate Whether requests have waited too long.
   * @param isAccepting Whether connections are waiting to be accepted.
   */
  refill(reading: StartBudget['last'], isLate: boolean, isAccepting: boolean): void {
    const { recent } = this;
    const { now } = reading;
    const { ms, sliceMs, laterMs, ended } = this.endPeriod(reading);
    const isCrowded = laterMs > PACING.turnMs && ended >= PACING.ended;
    if (isLate || isAccepting || isCrowded) this.usedAt = now;
    this.priceMs = recent.laterMs / Math.max(recent.ended + recent.started * START_WEIGHT, 1);
    this.watchForOtherWork(now, ms);
    if (now - this.usedAt > PACING.unusedMs || now < this.pausedUntil) this.pacedSince = undefined;
    else this.pacedSince ??= now;
    const pace = isAccepting ? ACCEPTING_PACE : 1;
    this.ms = Math.min(this.ms + (ms - sliceMs) * pace, this.maxMs);
  }

  /** Completes the load since the last refill, and adds it to the moving sums. */
  private endPeriod(reading: StartBudget['last']): Load {
    const { load, last, recent } = this;
    const requests = last.inFlight + load.started;
    load.ms = reading.now - last.now;
    load.ended = requests - reading.inFlight;
    // What ran while no request was in flight, such as the app's start-up, is no request's work.
    load.idleMs = requests > 0 ? reading.idleMs - last.idleMs : load.ms - load.sliceMs;
    // The loop neither idled nor started a request, so it did the work that follows awaits.
    load.laterMs = load.ms - load.idleMs - load.sliceMs;
    const age = load.ms / MEMORY_MS;
    // The new events are taken to be spread evenly over their time.
    const weight = age > 0 ? -Math.expm1(-age) / age : 1;
    for (const field of Object.keys(load) as (keyof Load)[])
      recent[field] = recent[field] * Math.exp(-age) + load[field] * weight;
    this.last = reading;
    this.load = { ...NO_LOAD };
    return load;
  }

  /** A long turn means that work has piled up. The time that it loses to this cap lets that work drain. */
  private get maxMs(): number {
    const { ms, idleMs, arrived, ended } = this.recent;
    const idle = Math.min(idleMs / ms || 0, SAVINGS.maxIdleShare);
    const served = Math.min(ended / arrived || 0, 1) ** SAVINGS.servedPower;
    return SAVINGS.minMs + SAVINGS.idleMs * idle + SAVINGS.servedMs * served;
  }

  /** Holding requests back does not help against a background job. It only raises the cost of each. */
  private watchForOtherWork(now: number, elapsedMs: number): void {
    const { laterMs, ended } = this.recent;
    const leastMs = this.leastCostMs * 2 ** (elapsedMs / OTHER_WORK.doublingMs);
    this.leastCostMs = Math.min(leastMs, ended > OTHER_WORK.minEnded ? laterMs / ended : Infinity);
    if (this.pacedSince === undefined || this.priceMs <= this.leastCostMs * OTHER_WORK.ratio)
      return;
    this.pausedUntil = now + OTHER_WORK.pauseMs;
    this.usedAt = -Infinity;
    this.leastCostMs *= 2;
  }
}
