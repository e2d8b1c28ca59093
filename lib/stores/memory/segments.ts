// The state of an in-process counter: a segment for each limit, then any others. See lua/format.lua.
import { FIRST_CUSTOM_ID } from '../../algorithms/algorithm-catalog.js';
import type { AlgorithmResult, Taken } from '../../model/algorithm.js';
import type { Limit } from '../../model/limit.js';

/** Segments form a linked list. Most counters have one, and an array would cost each 50 more bytes. */
export interface Segment {
  readonly id: number;
  expiresAt: number;
  time: number;
  count: number;
  data: number[];
  readonly next: Segments;
}

/** A counter's first segment, or undefined if it has none. */
export type Segments = Segment | undefined;

/** The segments that are not a limit's. A block ends when it expires, and a `count` of 1 makes it a pause. */
export const Id = { block: 0, skew: 1, streak: 2, trial: 3, shortReset: 4 };
/** A segment that is further in the future than this was written before the clock stepped back. */
export const CLOCK_JITTER_MS = 50;
const NO_DATA: number[] = [];
const BLANK = blankSegment(0);

export function blankSegment(id: number, next?: Segment): Segment {
  return { id, expiresAt: 0, time: 0, count: 0, data: NO_DATA, next };
}

export function toArray(first: Segments): Segment[] {
  const segments: Segment[] = [];
  for (let segment = first; segment; segment = segment.next) segments.push(segment);
  return segments;
}

/** Links copies of the segments, and returns the first. */
export function toList(segments: readonly Segment[]): Segments {
  let next: Segments;
  for (const { id, expiresAt, time, count, data } of segments.toReversed())
    next = { id, expiresAt, time, count, data: data.length > 0 ? [...data] : NO_DATA, next };
  return next;
}

export function find(segment: Segments, id: number | undefined): Segments {
  while (segment && segment.id !== id) segment = segment.next;
  return segment;
}

/** Gives the segment with this id new fields, or removes it if those have expired. */
export function replaced(
  first: Segments,
  id: number,
  fields: Partial<Segment>,
  now: number,
): Segments {
  const others = toArray(first).filter((other) => other.id !== id);
  const segment = { ...blankSegment(id), ...fields, id };
  return toList(segment.expiresAt > now ? [...others, segment] : others);
}

export function expiryOf(segment: Segments): number {
  return segment ? Math.max(segment.expiresAt, expiryOf(segment.next)) : 0;
}

/** Whether a counter has one segment for each limit, in order, and no other. Nearly all do. */
export function isPlain(segment: Segments, limits: readonly Limit[], now: number): boolean {
  for (let position = 0; position < limits.length; position++) {
    if (segment?.id !== limits[position].id) return false;
    if (segment.time > now + CLOCK_JITTER_MS && segment.id < FIRST_CUSTOM_ID) return false;
    segment = segment.next;
  }
  return segment === undefined;
}

/** Runs a limit's algorithm on its segment. A soft limit is charged like a settlement, so it never refuses. */
export function decide(
  segment: Segment,
  now: number,
  limit: Limit,
  cost: number,
  taken: Taken | undefined,
): AlgorithmResult {
  if (limit.soft) taken ??= { at: now, cost: 0 };
  return limit.algorithm.decide(segment.expiresAt > now ? segment : BLANK, now, limit, cost, taken);
}

/** Stores a result. `data` is overwritten in place where it can be, which spares the garbage collector. */
export function update(segment: Segment, result: AlgorithmResult, now: number): void {
  const { resetMs, data } = result;
  segment.expiresAt = resetMs > 0 ? now + resetMs : 0;
  segment.time = result.time;
  segment.count = result.count;
  if (data === segment.data) return;
  if (data.length !== segment.data.length) segment.data = data.slice();
  else for (let index = 0; index < data.length; index++) segment.data[index] = data[index];
}

/** Returns a copy of a segment with `cost` added at time `at`, even past the quota. */
export function withUsage(
  segment: Segment,
  limit: Limit,
  at: number,
  cost: number,
): Segment & { remaining: number } {
  const result = limit.algorithm.decide(segment, at, limit, cost, { at, cost: 0 });
  const { resetMs, time, count, data, remaining } = result;
  return { ...segment, expiresAt: at + resetMs, time, count, data: [...data], remaining };
}
