// Twin of lua/arrange.lua, which says what a mixed counter holds.
import { FIRST_CUSTOM_ID } from '../../algorithms/algorithm-catalog.js';
import type { Limit } from '../../model/limit.js';
import { withUsageCarried } from './carry-over.js';
import {
  append,
  blankSegment,
  BLOCK_ID,
  CLOCK_JITTER_MS,
  expiryOf,
  LEAD_ID,
  leadOf,
  segmentsOf,
  type State,
  type Segment,
} from './segments.js';

/** A clock that is further behind is likely to be put right, which would pass for time gone by. */
const MAX_LEAD_MS = 60_000;
const MAX_OTHERS = 32;

function leadFor(state: State, segments: readonly Segment[], now: number): number {
  const stored = leadOf(state);
  let ahead = 0;
  for (const { id, expiresAt, time } of segments) {
    if (id < FIRST_CUSTOM_ID && expiresAt > 0 && time - now <= MAX_LEAD_MS)
      ahead = Math.max(ahead, time - now);
  }
  if (ahead > stored + CLOCK_JITTER_MS) return ahead;
  return expiryOf(state) > now ? stored : 0;
}

/** A copy with a segment for each limit, then the live ones of other limits, any block and any lead. */
export function arranged(state: State, limits: readonly Limit[], now: number): State {
  const segments = segmentsOf(state);
  const lead = leadFor(state, segments, now);
  const live = segments.filter(({ expiresAt }) => expiresAt > now + lead);
  const others = live
    .filter(({ id }) => id !== BLOCK_ID && !limits.some((limit) => limit.id === id))
    .sort((one, other) => other.time - one.time || one.id - other.id);
  const block = live.find(({ id }) => id === BLOCK_ID);

  const copy = [state[0]];
  for (const limit of limits) {
    const own = live.find(({ id }) => id === limit.id) ?? blankSegment(limit.id);
    append(copy, withUsageCarried(limit, own, others, now + lead));
  }
  for (const other of others.slice(0, MAX_OTHERS)) append(copy, other);
  if (block) append(copy, block);
  if (lead > 0) append(copy, { ...blankSegment(LEAD_ID), count: lead });
  return copy;
}
