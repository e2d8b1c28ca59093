/** Counts the batches that Redis has answered. */
export class BatchStats {
  total = 0;
  /** The number of checks in the latest batch. */
  latestSize = 0;
  /** The figures since the last call of `takeRecent`. */
  recent = { batches: 0, latencySumMs: 0, latencyMaxMs: 0 };
  readonly listeners: ((checks: number, latencyMs: number) => void)[] = [];

  add(checks: number, latencyMs: number): void {
    const { recent } = this;
    this.total++;
    this.latestSize = checks;
    recent.batches++;
    recent.latencySumMs += latencyMs;
    if (latencyMs > recent.latencyMaxMs) recent.latencyMaxMs = latencyMs;
    for (const listener of this.listeners) listener(checks, latencyMs);
  }

  takeRecent(): BatchStats['recent'] {
    const { recent } = this;
    this.recent = { batches: 0, latencySumMs: 0, latencyMaxMs: 0 };
    return recent;
  }
}
