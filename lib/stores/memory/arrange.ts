// Twin of lua/arrange.lua, which explains the segments of a counter that is not plain.
import { FIRST_CUSTOM_ID } from '../../algorithms/algorithm-catalog.js';
import type { Limit } from '../../model/limit.js';
import { withUsageCarried } from './carry-over.js';
import {
  blankSegment,
  BLOCK_ID,
  CLOCK_JITTER_MS,
  toArray,
  toList,
  type Segment,
  type Segments,
} from './segments.js';

/** The segment whose `count` is the skew: how far the counter's clock is ahead of the store's. */
const SKEW_ID = 1;
/** A larger step back gets no skew. When the clock is corrected, the jump would refill quotas. */
const MAX_SKEW_MS = 60_000;
const MAX_FORMER_LIMITS = 32;

export function skewIn(segment: Segments): number {
  while (segment && segment.id !== SKEW_ID) segment = segment.next;
  return segment?.count ?? 0;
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

/** Returns a segment for each limit, then the live segments of former limits, any block and any skew. */
export function arrange(first: Segments, limits: readonly Limit[], now: number): Segments {
  const segments = toArray(first);
  const skew = newSkew(segments, skewIn(first), now);
  const live = segments.filter(({ expiresAt }) => expiresAt > now + skew);
  const former = live
    .filter(({ id }) => id !== BLOCK_ID && !limits.some((limit) => limit.id === id))
    .sort((one, other) => other.time - one.time || one.id - other.id);

  const arranged = limits.map((limit) => {
    const own = live.find(({ id }) => id === limit.id) ?? blankSegment(limit.id);
    return withUsageCarried(limit, own, former, now + skew);
  });
  arranged.push(...former.slice(0, MAX_FORMER_LIMITS), ...live.filter(({ id }) => id === BLOCK_ID));
  if (skew > 0) arranged.push({ ...blankSegment(SKEW_ID), count: skew });
  return toList(arranged);
}
