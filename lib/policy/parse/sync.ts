import { FIRST_CUSTOM_ID } from '../../algorithms/algorithm-catalog.js';
import { mistake } from '../../util/errors.js';
import type { Limit, Sync } from '../../model/limit.js';
import { parseDuration } from './duration.js';
import { shareOf } from './policy-fields.js';
import { isRecord, optional, parseBoolean, parseFields } from './values.js';

const DEFAULT_EVERY_MS = 1000;
const MAX_EVERY_MS = 60_000;
const DEFAULT_OVERSHOOT = 0.05;
const MAX_OVERSHOOT = 0.5;

/** Gives nothing for limits that are to be decided exactly. */
export type SyncFor = (limits: readonly Limit[]) => Sync | undefined;

/** Whether a time and a total tell enough of a limit's state to decide by. */
export function canSync({ concurrent, id }: Limit): boolean {
  return !concurrent && id < FIRST_CUSTOM_ID;
}

function parseEvery(value: unknown, place: string): number {
  const everyMs = parseDuration(value, place);
  if (everyMs <= MAX_EVERY_MS) return everyMs;
  throw mistake(place, value, "give at most '1m'.");
}

function parseOvershoot(value: unknown, place: string): number {
  const share = shareOf(value);
  if (share > 0 && share <= MAX_OVERSHOOT) return share;
  throw mistake(place, value, "give a share of the quota up to a half, such as 0.05 or '5%'.");
}

export function parseSync(value: unknown, place: string): SyncFor | undefined {
  if (!isRecord(value) && !parseBoolean(value, place)) return undefined;
  const options = isRecord(value) ? parseFields(value, place, ['every', 'overshoot']) : {};
  const everyMs =
    optional(options.every, (given) => parseEvery(given, `${place}.every`)) ?? DEFAULT_EVERY_MS;
  const overshoot =
    optional(options.overshoot, (given) => parseOvershoot(given, `${place}.overshoot`)) ??
    DEFAULT_OVERSHOOT;
  return (limits) => {
    const margin = Math.floor(overshoot * Math.min(...limits.map(({ burst }) => burst)));
    return margin > 0 && limits.every(canSync) ? { everyMs, margin } : undefined;
  };
}
