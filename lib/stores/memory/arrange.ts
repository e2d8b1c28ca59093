// Twin of lua/arrange.lua, which explains the segments of a counter that is not plain.
import { FIRST_CUSTOM_ID } from '../../algorithms/algorithm-catalog.js';
import { isShort, type Limit } from '../../model/limit.js';
import { withUsageCarried } from './carry-over.js';
import {
  blankSegment,
  CLOCK_JITTER_MS,
  find,
  Id,
  toArray,
  toList,
  type Segment,
  type Segments,
} from './segments.js';

/** A larger step back gets no skew. When the clock is corrected, the jump would refill quotas. */
const MAX_SKEW_MS = 60_000;
const MAX_FORMER_LIMITS = 32;

/** How far the counter's clock is ahead of the store's. */
export function skewIn(segments: Segments): number {
  return find(segments, Id.skew)?.count ?? 0;
}

function newSkew(segments: readonly Segment[], stored: number, now: number): number {
  let ahead = 0;
  for (const { id, expiresAt, time } of segments) {
    if (id < FIRST_CUSTOM_ID && expiresAt > 0 && time - now <= MAX_SKEW_MS)
      ahead = Math.max(ahead, time - now);
  }
  if (ahead > stored + CLOCK_JITTER_MS) return ahead;
  return segments.some(({ expiresAt }) => expiresAt > now) ? stored : 0;
}

/** Returns a segment for each limit, then the live segments of former limits, and then the others. */
export function arrange(first: Segments, limits: readonly Limit[], now: number): Segments {
  const segments = toArray(first);
  const skew = newSkew(segments, skewIn(first), now);
  const live = segments.filter(({ expiresAt }) => expiresAt > now + skew);
  const former = live
    .filter(({ id }) => id > Id.shortReset && !limits.some((limit) => limit.id === id))
    .sort((one, other) => other.time - one.time || one.id - other.id);

  const resetAt = live.find(({ id }) => id === Id.shortReset)?.time ?? 0;
  const arranged = limits.map((limit) => {
    const own = live.find(({ id }) => id === limit.id) ?? blankSegment(limit.id);
    return withUsageCarried(limit, own, former, now + skew, isShort(limit) ? resetAt : 0);
  });
  arranged.push(
    ...former.slice(0, MAX_FORMER_LIMITS),
    ...live.filter(({ id }) => id <= Id.shortReset),
  );
  if (skew > 0) arranged.push({ ...blankSegment(Id.skew), count: skew });
  return toList(arranged);
}
