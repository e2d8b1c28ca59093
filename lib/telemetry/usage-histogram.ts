/** Buckets end at each number with two significant digits, so that a round quota is exact. */
const EXACT_UP_TO = 100;
const BUCKETS_PER_DECADE = 90;

export function bucketOf(level: number): number {
  if (level <= EXACT_UP_TO) return level | 0;
  let width = 10;
  let skipped = BUCKETS_PER_DECADE;
  for (; level > EXACT_UP_TO * width; width *= 10) skipped += BUCKETS_PER_DECADE;
  return skipped + (((level - 1) / width) | 0) + 1;
}

/** The highest level in a bucket. */
function endOf(bucket: number): number {
  const decades = Math.max(0, Math.ceil((bucket - EXACT_UP_TO) / BUCKETS_PER_DECADE));
  return (bucket - decades * BUCKETS_PER_DECADE) * 10 ** decades;
}

/** The decisions under one limit, by their level: what the caller had used in its window. */
export class UsageHistogram {
  /**
   * Two counts for each bucket: the requests at its levels, and how many more callers reached its
   * end than that of the bucket before. Both add up over instances and hours.
   */
  readonly counts: number[] = [];

  /** @param since The time of the first decision. */
  constructor(public since: number) {}

  add(index: number, count: number): void {
    while (this.counts.length <= index) this.counts.push(0);
    this.counts[index] += count;
  }

  /** The requests whose level was above `quota`. Those of its own bucket count in proportion. */
  requestsAbove(quota: number): number {
    let requests = 0;
    for (let bucket = bucketOf(quota + 1); 2 * bucket < this.counts.length; bucket++) {
      const share = (endOf(bucket) - quota) / (endOf(bucket) - endOf(bucket - 1));
      requests += this.counts[2 * bucket] * Math.min(1, share);
    }
    return Math.round(requests);
  }

  /** How often a caller reached `level`, rounded down to two digits, in one window. */
  callersAt(level: number): number {
    let callers = 0;
    const last = bucketOf(Math.max(1, level) + 1) - 1;
    for (let bucket = 0; bucket <= last; bucket++) callers += this.counts[2 * bucket + 1] ?? 0;
    return Math.max(0, callers);
  }

  /** The highest level that callers reached at least so many times, or 0. */
  levelReachedBy(callers: number): number {
    let [level, reached] = [0, 0];
    for (let bucket = 0; 2 * bucket + 1 < this.counts.length; bucket++) {
      reached += this.counts[2 * bucket + 1];
      if (reached >= Math.max(1, callers)) level = endOf(bucket);
    }
    return level;
  }
}
