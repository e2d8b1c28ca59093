/** The throughput and latency of some requests over a period. Rates are per millisecond. */
export class Sample {
  ms = 0;
  responses = 0;
  /** The sum of the responses' latencies, and the part of it that is from late ones. */
  totalMs = 0;
  lateMs = 0;
  /** The time that requests spent in flight during the period, finished or not. */
  inFlightMs = 0;
  private sumOfSquares = 0;

  get rate(): number {
    return Math.max(this.responses, 1) / this.ms;
  }

  get meanInFlight(): number {
    return this.inFlightMs / this.ms;
  }

  /** The mean latency of the responses so far. */
  get meanMs(): number {
    return this.totalMs / this.responses;
  }

  /** The mean latency by Little's law, which includes the requests that have not finished. */
  get latencyMs(): number {
    return this.inFlightMs / Math.max(this.responses, 1);
  }

  /** The mean latency weighted by latency, so that quick responses among slow ones hardly count. */
  get weightedMs(): number {
    return this.sumOfSquares / this.totalMs;
  }

  /** The effective sample size under those weights. It is 0 until the slow requests finish. */
  get effectiveSize(): number {
    return this.totalMs > this.inFlightMs * 0.7 ? this.totalMs / this.weightedMs : 0;
  }

  get isMostlyLate(): boolean {
    return this.lateMs > this.totalMs / 2;
  }

  record(latencyMs: number, isLate: boolean): void {
    this.responses++;
    this.totalMs += latencyMs;
    this.sumOfSquares += latencyMs ** 2;
    if (isLate) this.lateMs += latencyMs;
  }

  add(other: Sample): void {
    this.ms += other.ms;
    this.responses += other.responses;
    this.totalMs += other.totalMs;
    this.lateMs += other.lateMs;
    this.inFlightMs += other.inFlightMs;
    this.sumOfSquares += other.sumOfSquares;
  }
}
