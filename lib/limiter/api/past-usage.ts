// Reads what callers have used, by day or by billing period.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MAX_COUNT } from '../../algorithms/arithmetic.js';
import { DAY_MS } from '../../calendar/time-zone.js';
import type { GivenCaller } from '../../callers/given-caller.js';
import {
  customerIn,
  digest,
  Identity,
  idOf,
  type CallerInfo,
  type Customer,
} from '../../model/identity.js';
import type { StoredUsage } from '../../model/usage-row.js';
import { parseTime } from '../../policy/parse/dates.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import { mistake, redisDidNot } from '../../util/errors.js';
import { attempt } from '../../util/maybe-promise.js';
import { parseObject, withDefault } from '../../util/parse-object.js';
import { oneOf } from '../../util/parse-values.js';
import type { Engine } from '../engine.js';

/** Which rows to give: those that overlap the range. By default that is all that are kept. */
export interface UsageQuery {
  /** Default `'day'`. */
  by?: 'day' | 'period';
  /** A Date or ISO text. Text without an offset is in UTC. */
  from?: Date | string | null;
  /** Likewise. A row that starts at this time is left out. */
  to?: Date | string | null;
}

/** What a caller has used in one day or one billing period. */
export interface PastUsage {
  /** Stable, for a billing service's idempotency key. */
  readonly id: string;
  /** In milliseconds since the epoch. */
  readonly start: number;
  readonly end: number;
  /** All that was admitted, whatever paid for it. */
  readonly used: number;
  readonly creditsUsed: number;
  /** The period's, at the latest charge. `Infinity` without a calendar limit. */
  readonly quota: number;
  /** The part of `used` that neither the quota nor credits have paid for. */
  readonly overage: number;
  /** It ended over a day ago, and will never change. */
  readonly final: boolean;
}

/** A row of `usageReport`. */
export interface ReportedUsage extends PastUsage, Customer {
  readonly caller: CallerInfo;
}

type Parts = Pick<Engine, 'registry' | 'counters' | 'store' | 'clock'>;

const QUERY_FIELDS = {
  by: withDefault(oneOf(['day', 'period']), 'day'),
  from: parseTime,
  to: parseTime,
};
/** A range may be this much longer than `keepUsage`, so that it can be made of whole months. */
const RANGE_SLACK_MS = 31 * DAY_MS;
/** A report lets other work in after this long. */
const MAX_BUSY_MS = 1;

/** Checks a query, and gives the function that picks its rows. */
function selectorFor(
  { name, prefix, current }: PolicyEntry,
  query: UsageQuery,
  now: number,
): (usage: StoredUsage) => PastUsage[] {
  const { keepMs } = current;
  if (!keepMs) throw mistake('The policy', name, 'it keeps no usage. Give it keepUsage: true.');
  const {
    by,
    from = -Infinity,
    to = Infinity,
  } = parseObject(query, 'the query', QUERY_FIELDS, {
    placeOf: (field) => `The query's ${field}`,
    skipBlanks: true,
  });
  if (from > to) throw mistake("The query's from", query.from, 'it is after to. Swap them.');
  if (to - from > keepMs + RANGE_SLACK_MS && to - from < Infinity) {
    const fix = `the range is too long, since '${name}' keeps ${Math.floor(keepMs / DAY_MS)} days. Shorten it, or leave from out.`;
    throw mistake("The query's from", query.from, fix);
  }
  const [after, before] = [Math.max(from, now - keepMs), Math.max(to, from + 1)];
  return (usage) => {
    const rows = usage[by].filter(
      (row) =>
        row.end > after && row.start < before && (row.used || row.creditsUsed || row.overage),
    );
    const owner = rows.length > 0 && digest(prefix + usage.callerId);
    return rows.map(({ start, end, used, creditsUsed, quota, overage }) => ({
      id: `${owner}-${by}-${start}`,
      start,
      end,
      used,
      creditsUsed,
      quota: quota < MAX_COUNT ? quota : Infinity,
      overage,
      final: end + DAY_MS <= now,
    }));
  };
}

export async function pastUsageOf(
  { registry, counters, store, clock }: Parts,
  policy: string,
  caller: GivenCaller,
  query: UsageQuery,
): Promise<PastUsage[]> {
  const entry = registry.get(policy);
  const select = selectorFor(entry, query, clock());
  const counter = counters.of(entry.prefix, await caller.identityUnder({ entry }));
  return select(await attempt(() => store.pastUsage(counter), redisDidNot('give the past usage')));
}

/** A name that was shortened would be another customer's, so only its label shows it. */
function callerOf({ callerId, label }: StoredUsage): Customer & { caller: CallerInfo } {
  const known = (Identity.fromId(callerId) as Identity).toInfo();
  const caller = { ...known, label: label ?? known.label };
  return { caller, ...(idOf(caller.kind, caller.label) === callerId && customerIn(caller)) };
}

export async function* usageReport(
  { registry, store, clock }: Parts,
  policy: string,
  query: UsageQuery,
): AsyncGenerator<ReportedUsage> {
  const entry = registry.get(policy);
  const select = selectorFor(entry, query, clock());
  let pauseAt = performance.now() + MAX_BUSY_MS;
  try {
    for await (const usage of store.allUsage(entry.prefix)) {
      const rows = select(usage);
      const owner = rows.length > 0 && callerOf(usage);
      if (owner) for (const row of rows) yield Object.assign(row, owner);
      if (performance.now() < pauseAt) continue;
      await nextTurn();
      pauseAt = performance.now() + MAX_BUSY_MS;
    }
  } catch (error) {
    redisDidNot('give the whole report')(error);
  }
}
