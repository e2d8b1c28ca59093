import type { LimitFigures, AlgorithmResult, StoreAlgorithm, Taken } from '../model/algorithm.js';
import { LUA } from '../generated/lua.js';
import { alignDown, MAX_COUNT } from './arithmetic.js';

/** How far into a state its older entries start, and how far into a text. */
const OLDER = 3;
const FIRST_ENTRY = 1;

/** A text with the entries from `live` on. Its sum is yet to be set. */
function textFrom(counter: readonly number[], live: number, end: number): number[] {
  return live <= end ? counter.slice(live - 1, end) : [0];
}

/** Only a debt or a changed quota overfills the log. Then the oldest hits join the next ones. */
function keepWithin(text: number[], maxEntries: number): void {
  if (text.length <= FIRST_ENTRY + maxEntries * 2) return;
  const [, oldest] = text.splice(FIRST_ENTRY, 2);
  text[FIRST_ENTRY + 1] += oldest;
}

/** Where the first entry from the time `since` on starts, or the text's length. */
function find(text: number[], since: number): number {
  let start = FIRST_ENTRY;
  while (start < text.length && text[start] < since) start += 2;
  return start;
}

/** Takes up to `amount` from the entry that holds a hit made at `takenAt`. */
function refund(text: number[], takenAt: number, amount: number): number {
  const start = find(text, takenAt);
  if (start === text.length) return 0;
  const given = Math.min(amount, text[start + 1]);
  if ((text[start + 1] -= given) === 0) text.splice(start, 2);
  return given;
}

/** Adds hits that are older than the last entry. */
function insert(text: number[], at: number, hits: number, slice: number): void {
  const start = find(text, at);
  const sliceStart = alignDown(at, slice);
  if (text[start] < sliceStart + slice) text[start + 1] += hits;
  else if (start > FIRST_ENTRY && text[start - 2] >= sliceStart)
    text.splice(start - 2, 2, at, text[start - 1] + hits);
  else text.splice(start, 0, at, hits);
}

/** The time of the entry, from `start` on, whose expiry frees `needed`. They hold that much. */
function freeingTime(entries: readonly number[], start: number, needed: number): number {
  while ((needed -= entries[start + 1]) > 0) start += 2;
  return entries[start];
}

/**
 * Never more than the quota in any span of the window. The state is the time and count of the newest
 * entry. If there are older ones, the text is their sum, then their times and counts, oldest first.
 */
export class SlidingLog implements StoreAlgorithm {
  readonly name = 'sliding-log';
  readonly lua = LUA['sliding-log'];

  decide(
    counter: readonly number[],
    from: number,
    end: number,
    now: number,
    limit: LimitFigures,
    cost: number,
    taken?: Taken,
  ): AlgorithmResult {
    const { quota } = limit;
    // A hit counts while it is later than this.
    const edge = now - limit.window;
    let newestAt = counter[from];
    let newest = newestAt > edge ? counter[from + 1] : 0;
    let live = from + OLDER;
    let sum = live < end ? counter[live - 1] : 0;
    for (; live < end && counter[live] <= edge; live += 2) sum -= counter[live + 1];
    let text = live > from + OLDER ? textFrom(counter, live, end) : undefined;

    let used = sum + newest;
    let wait = 0;
    if (!taken && used + cost > quota) {
      const needed = used + cost - quota;
      if (cost > quota) wait = Infinity;
      else wait = (needed > sum ? newestAt : freeingTime(counter, live, needed)) - edge;
    } else if (taken && used > 0 && (cost < 0 || now < newestAt)) {
      text ??= textFrom(counter, live, end);
      text.push(newestAt, newest);
      if (cost < 0 && taken.at > edge) {
        used -= refund(text, taken.at, -cost);
      } else if (cost > 0 && now > newestAt - limit.window && used + cost <= MAX_COUNT) {
        insert(text, now, cost, limit.slice);
        used += cost;
      }
      [newestAt, newest] = used > 0 ? text.splice(-2) : [0, 0];
      keepWithin(text, limit.maxEntries);
    } else if (cost > 0 && used + cost <= MAX_COUNT) {
      // A clock that steps back must not reorder the entries.
      const at = newest === 0 || now > newestAt ? now : newestAt;
      if (newest > 0 && alignDown(at, limit.slice) > newestAt) {
        (text ??= textFrom(counter, live, end)).push(newestAt, newest);
        keepWithin(text, limit.maxEntries);
        newest = 0;
      }
      newestAt = at;
      newest += cost;
      used += cost;
    }
    if (text) text[0] = used - newest;

    const needed = Math.max(0, used - quota) + 1;
    const refillAt =
      needed > used - newest
        ? newestAt
        : freeingTime(text ?? counter, text ? FIRST_ENTRY : live, needed);
    return {
      retryAfterMs: wait,
      remaining: quota - used,
      resetMs: used > 0 ? newestAt - edge : 0,
      refillMs: used > 0 && quota > 0 ? refillAt - edge : 0,
      time: newestAt,
      count: newest,
      text,
    };
  }
}
