// How a counter is laid out. It does the job of lua/segments.lua, with numbers for bytes.
import { FIRST_CUSTOM_ID } from '../../algorithms/algorithm-catalog.js';
import type { AlgorithmResult, Taken } from '../../model/algorithm.js';
import type { Limit } from '../../model/limit.js';

/** A generation, then a segment for each limit: id, expiry time, the segment's length, and the algorithm's state. */
export type State = number[];

/** A segment that has been copied out of its counter. */
export interface Segment {
  readonly id: number;
  readonly expiresAt: number;
  readonly time: number;
  readonly count: number;
  readonly text: readonly number[];
}

export const FIRST_SEGMENT = 1;
export const BLOCK_ID = 0;
export const LEAD_ID = 1;
/** A state whose time is further ahead than this was written before the clock stepped back. */
export const CLOCK_JITTER_MS = 50;
const EXPIRY = 1;
export const LENGTH = 2;
const STATE = 3;
const COUNT = 4;
const TEXT = 5;
/** A new state. The hole and the NaN make it the kind of array that V8 sees for every other. */
const BLANK = Object.assign(new Array<number>(3), [0, 0, NaN]);
const NO_TEXT: readonly number[] = [];

function segmentEnd(state: State, from: number): number {
  return from + state[from + LENGTH];
}

/** Whether it holds a segment for each limit, in order, and nothing else. It usually does. */
export function isPlain(state: State, limits: readonly Limit[], now: number): boolean {
  let from = FIRST_SEGMENT;
  for (let position = 0; position < limits.length; position++) {
    const { id } = limits[position];
    if (from === state.length || state[from] !== id) return false;
    if (state[from + STATE] > now + CLOCK_JITTER_MS && id < FIRST_CUSTOM_ID) return false;
    from += state[from + LENGTH];
  }
  return from === state.length;
}

export function blankState(generation: number, limits: readonly Limit[]): State {
  const state = new Array<number>(FIRST_SEGMENT + limits.length * TEXT);
  state[0] = generation;
  for (let position = 0, from = FIRST_SEGMENT; position < limits.length; position++, from += TEXT) {
    state[from] = limits[position].id;
    state[from + LENGTH] = TEXT;
    state[from + EXPIRY] = state[from + STATE] = state[from + COUNT] = 0;
  }
  return state;
}

export function blankSegment(id: number): Segment {
  return { id, expiresAt: 0, time: 0, count: 0, text: NO_TEXT };
}

export function segmentsOf(state: State): Segment[] {
  const segments: Segment[] = [];
  for (let from = FIRST_SEGMENT; from < state.length; from = segmentEnd(state, from)) {
    segments.push({
      id: state[from],
      expiresAt: state[from + EXPIRY],
      time: state[from + STATE],
      count: state[from + COUNT],
      text: state.slice(from + TEXT, segmentEnd(state, from)),
    });
  }
  return segments;
}

export function append(state: State, { id, expiresAt, time, count, text }: Segment): void {
  state.push(id, expiresAt, TEXT + text.length, time, count, ...text);
}

/** Takes `cost` from a segment at some time, without asking. Gives the new one, and what remains. */
export function afterTaking(
  segment: Segment,
  limit: Limit,
  at: number,
  cost: number,
): Segment & Pick<AlgorithmResult, 'remaining'> {
  const state = [segment.time, segment.count, ...segment.text];
  const step = limit.algorithm.decide(
    state,
    0,
    state.length,
    at,
    limit,
    cost,
    { at, cost: 0 },
    segment.expiresAt,
  );
  const { time, count, text = segment.text, remaining } = step;
  return { id: limit.id, expiresAt: at + step.resetMs, time, count, text, remaining };
}

/** What a limit's algorithm makes of the segment at `from`. */
export function stepAt(
  state: State,
  from: number,
  now: number,
  limit: Limit,
  amount: number,
  taken: Taken | undefined,
): AlgorithmResult {
  const live = state[from + EXPIRY] > now;
  const start = live ? from + STATE : 0;
  const end = live ? from + state[from + LENGTH] : TEXT - STATE;
  if (limit.soft) taken ??= { at: now, cost: 0 };
  const endsAt = live ? state[from + EXPIRY] : 0;
  return limit.algorithm.decide(
    live ? state : BLANK,
    start,
    end,
    now,
    limit,
    amount,
    taken,
    endsAt,
  );
}

/** Writes a step into the segment at `from`. Gives a new array if the text's length has changed. */
export function withStep(state: State, from: number, step: AlgorithmResult, now: number): State {
  const text = step.text ?? (state[from + EXPIRY] > now ? undefined : NO_TEXT);
  if (text && TEXT + text.length !== state[from + LENGTH])
    state = resized(state, from, text.length);
  state[from + EXPIRY] = step.resetMs > 0 ? now + step.resetMs : 0;
  state[from + STATE] = step.time;
  state[from + COUNT] = step.count;
  if (text)
    for (let index = 0; index < text.length; index++) state[from + TEXT + index] = text[index];
  return state;
}

/** A copy with room for a text of another length. V8 would give an array that grows 16 spare places. */
function resized(state: State, from: number, textLength: number): State {
  const end = segmentEnd(state, from);
  const growth = from + TEXT + textLength - end;
  const copy = new Array<number>(state.length + growth);
  for (let index = 0; index < from + TEXT; index++) copy[index] = state[index];
  for (let index = end; index < state.length; index++) copy[index + growth] = state[index];
  copy[from + LENGTH] = TEXT + textLength;
  return copy;
}

/** Where the segment with this id starts, or 0. */
function find(state: State, id: number): number {
  let from = FIRST_SEGMENT;
  while (from < state.length && state[from] !== id) from = segmentEnd(state, from);
  return from < state.length ? from : 0;
}

export function blockedFor(state: State, now: number): number {
  const from = find(state, BLOCK_ID);
  return from === 0 ? 0 : Math.max(0, state[from + EXPIRY] - now);
}

/** A pause is a block with a count of 1. */
export function isPaused(state: State, now: number): boolean {
  const from = find(state, BLOCK_ID);
  return from !== 0 && state[from + COUNT] > 0 && state[from + EXPIRY] > now;
}

export function setBlock(state: State, endsAt: number, pauses = false): void {
  if (find(state, BLOCK_ID) === 0) append(state, blankSegment(BLOCK_ID));
  const from = find(state, BLOCK_ID);
  state[from + EXPIRY] = endsAt;
  state[from + COUNT] = Number(pauses);
}

/** How far the counter's own time runs ahead of the store's. */
export function leadOf(state: State): number {
  const from = find(state, LEAD_ID);
  return from === 0 ? 0 : state[from + COUNT];
}

export function expiryOf(state: State): number {
  let latest = 0;
  for (let from = FIRST_SEGMENT; from < state.length; from = segmentEnd(state, from)) {
    latest = Math.max(latest, state[from + EXPIRY]);
  }
  return latest;
}
