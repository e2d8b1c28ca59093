import type { StoreAlgorithm } from '../model/algorithm.js';
import { LUA } from '../generated/lua.js';
import { alignDown, MAX_COUNT } from './arithmetic.js';

/** `data` holds the sum of the older entries, then the time and count of each, oldest first. */
const SUM = 0;
const FIRST_ENTRY = 1;

/** Copies the entries from index `live` on. The caller sets the sum. */
function copyFrom(data: readonly number[], live: number): number[] {
  return data.length > 0 ? data.slice(live - 1) : [0];
}

/** Merges the two oldest entries of a log that is too long. Only a debt or a new quota causes that. */
function trim(log: number[], maxEntries: number): void {
  if (log.length <= FIRST_ENTRY + maxEntries * 2) return;
  const [, oldest] = log.splice(FIRST_ENTRY, 2);
  log[FIRST_ENTRY + 1] += oldest;
}

/** The index of the first entry at or after `time`, or else the log's length. */
function indexAt(log: number[], time: number): number {
  let index = FIRST_ENTRY;
  while (index < log.length && log[index] < time) index += 2;
  return index;
}

/** Takes up to `amount` off the entry that holds the hit made at `takenAt`. Returns how much it took. */
function refund(log: number[], takenAt: number, amount: number): number {
  const index = indexAt(log, takenAt);
  if (index === log.length) return 0;
  const refunded = Math.min(amount, log[index + 1]);
  log[index + 1] -= refunded;
  if (log[index + 1] === 0) log.splice(index, 2);
  return refunded;
}

/** Adds hits that are older than the last entry. They join an entry of the same slice, if there is one. */
function insert(log: number[], at: number, hits: number, slice: number): void {
  const index = indexAt(log, at);
  const sliceStart = alignDown(at, slice);
  if (log[index] < sliceStart + slice) log[index + 1] += hits;
  else if (index > FIRST_ENTRY && log[index - 2] >= sliceStart)
    log.splice(index - 2, 2, at, log[index - 1] + hits);
  else log.splice(index, 0, at, hits);
}

/** The time of the entry whose expiry frees `needed` units. The entries from `index` on must hold that many. */
function freeingTime(log: readonly number[], index: number, needed: number): number {
  for (let freed = log[index + 1]; freed < needed; freed += log[index + 1]) index += 2;
  return log[index];
}

/** Never more than the quota in any span of the window. The state's time and count are the newest entry. */
export const slidingLog: StoreAlgorithm = {
  name: 'sliding-log',
  lua: LUA['sliding-log'],

  decide(state, now, limit, cost, taken) {
    const { quota } = limit;
    // Hits up to this time have left the window.
    const cutoff = now - limit.window;
    let { data, time: newestAt } = state;
    let newest = newestAt > cutoff ? state.count : 0;
    let older = data.length > 0 ? data[SUM] : 0;
    let live = FIRST_ENTRY;
    for (; live < data.length && data[live] <= cutoff; live += 2) older -= data[live + 1];
    // The entries are copied only if they change.
    let log = live > FIRST_ENTRY ? copyFrom(data, live) : undefined;

    let used = older + newest;
    let retryAfterMs = 0;
    if (!taken && used + cost > quota) {
      const needed = used + cost - quota;
      if (cost > quota) retryAfterMs = Infinity;
      else retryAfterMs = (needed > older ? newestAt : freeingTime(data, live, needed)) - cutoff;
    } else if (taken && used > 0 && (cost < 0 || now < newestAt)) {
      // A refund, or a write-back that is older than the newest entry.
      log ??= copyFrom(data, live);
      log.push(newestAt, newest);
      if (cost < 0 && taken.at > cutoff) {
        used -= refund(log, taken.at, -cost);
      } else if (cost > 0 && now > newestAt - limit.window && used + cost <= MAX_COUNT) {
        insert(log, now, cost, limit.slice);
        used += cost;
      }
      [newestAt, newest] = used > 0 ? log.splice(-2) : [0, 0];
      trim(log, limit.maxEntries);
    } else if (cost > 0 && used + cost <= MAX_COUNT) {
      // A clock that steps back must not reorder the entries.
      const at = newest === 0 || now > newestAt ? now : newestAt;
      if (newest > 0 && alignDown(at, limit.slice) > newestAt) {
        log ??= copyFrom(data, live);
        log.push(newestAt, newest);
        trim(log, limit.maxEntries);
        newest = 0;
      }
      newestAt = at;
      newest += cost;
      used += cost;
    }
    if (log) {
      log[SUM] = used - newest;
      data = log;
    }

    const needed = Math.max(0, used - quota) + 1;
    const refillAt = needed > used - newest ? newestAt : freeingTime(data, FIRST_ENTRY, needed);
    const resetMs = used > 0 ? newestAt - cutoff : 0;
    const refillMs = used > 0 && quota > 0 ? refillAt - cutoff : 0;
    const remaining = quota - used;
    return { retryAfterMs, remaining, resetMs, refillMs, time: newestAt, count: newest, data };
  },
};
