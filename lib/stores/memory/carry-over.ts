// Starts a limit from the usage that other limits have recorded in its counter, so that a change of
// window or algorithm gives no second quota. Twin of lua/carry-over.lua.
import { WINDOWS } from '../../algorithms/algorithm-catalog.js';
import { mulDiv } from '../../algorithms/arithmetic.js';
import type { Limit } from '../../model/limit.js';
import { withUsage, type Segment } from './segments.js';

const SLIDING_LOG = 1;
const SLIDING_WINDOW = 2;
const CONCURRENCY = 5;
const MAX_ENTRIES_READ = 32;

function codeOf(id: number): number {
  return Math.floor(id / WINDOWS);
}

function countsCost(id: number): boolean {
  return codeOf(id) >= SLIDING_LOG && codeOf(id) < CONCURRENCY;
}

/** Counts a log's hits after `cutoff`. Past `MAX_ENTRIES_READ` entries, it counts the whole log. */
function loggedSince({ count, data }: Segment, cutoff: number): number {
  let used = count;
  for (let index = data.length - 2, read = 0; index > 0; index -= 2, read++) {
    if (read === MAX_ENTRIES_READ) return count + data[0];
    if (data[index] <= cutoff) break;
    used += data[index + 1];
  }
  return used;
}

/** An upper bound on the part of a segment's usage, at its last change, that falls in the limit's window. */
function usageUnder(limit: Limit, segment: Segment): number {
  const code = codeOf(segment.id);
  const window = segment.id % WINDOWS;
  let used = segment.count;
  if (code === SLIDING_LOG) {
    used = loggedSince(segment, segment.time - limit.window);
  } else if (code === SLIDING_WINDOW) {
    const [carried, part] = mulDiv(segment.data[0] ?? 0, window - (segment.time % window), window);
    used += carried + (part > 0 ? 1 : 0);
  }
  return window > limit.window ? Math.min(used, limit.burst) : used;
}

/** Raises a limit's own segment to the highest usage of the former limits that were charged after it and `resetAt`. */
export function withUsageCarried(
  limit: Limit,
  own: Segment,
  former: readonly Segment[],
  now: number,
  resetAt: number,
): Segment {
  if (limit.concurrent || (own.expiresAt > 0 && !countsCost(limit.id))) return own;
  const since = Math.max(own.time, now - limit.window, resetAt);
  let used = 0;
  let at = now;
  for (const other of former) {
    if (!countsCost(other.id) || other.time <= since) continue;
    const usage = usageUnder(limit, other);
    if (usage <= used) continue;
    used = usage;
    at = Math.min(other.time, now);
  }
  if (used === 0) return own;
  const missing = used - (limit.burst - withUsage(own, limit, at, 0).remaining);
  return missing > 0 ? withUsage(own, limit, at, missing) : own;
}
