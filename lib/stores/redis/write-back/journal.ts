import type { Rule } from '../../../model/limit.js';
import type { CounterTable } from '../../counters/counter-table.js';
import { Listing, type Counter } from '../../counters/counter.js';
import { listFrom, type PendingWrite } from './pending-write.js';

export const MAX_ENTRIES = 100_000;
/** Making room takes a look at every entry, so it makes this much at once. */
const ROOM = MAX_ENTRIES / 10;
/** Each time that a counter owes this many more, its older uses are merged. */
const COMPACT_EVERY = 64;

/** Keeps the entries that counters owe Redis, merged and within their bound. */
export class Journal {
  /** The counters that owe more than deferred uses. */
  readonly stalled = new Set<Counter>();
  /** Of all entries but the deferred ones, which `sync` bounds by admitting no more. */
  size = 0;
  deferred = 0;

  /** @param onDropped Hears of entries that still mattered, and for which there was no room. */
  constructor(
    private readonly table: CounterTable,
    private readonly onDropped: (entries: PendingWrite[]) => void,
  ) {}

  /** The latest use under this rule that has yet to be sent. */
  waitingUse({ owed }: Counter, rule: Rule): PendingWrite | undefined {
    let latest: PendingWrite | undefined;
    for (let entry = owed; entry; entry = entry.next)
      if (entry.rule === rule && entry.isWaitingUse) latest = entry;
    return latest;
  }

  add(counter: Counter, entry: PendingWrite, now: number): void {
    if (entry.isWaitingUse && !entry.isDeferred) {
      const latest = this.waitingUse(counter, entry.rule);
      if (latest?.absorb(entry, now)) return void (entry.mergedInto = latest);
    }
    let count = 1;
    let last: PendingWrite | undefined;
    for (let owed = counter.owed; owed; owed = owed.next, count++) last = owed;
    // A refund can lift a block, so it must not follow one that was earned without its charge.
    if (last && !entry.refunds) last.next = entry;
    else {
      entry.next = counter.owed;
      counter.owed = entry;
    }
    this.table.add(counter);
    if (entry.isDeferred) return void this.deferred++;

    this.size++;
    this.stalled.add(counter);
    if (count % COMPACT_EVERY === 0) this.compact(counter, now);
    if (this.size > MAX_ENTRIES) this.makeRoom(now);
  }

  /** From now on a deferred use is like one that was admitted during an outage. */
  stall(counter: Counter, entry: PendingWrite): void {
    entry.isDeferred = false;
    this.deferred--;
    this.size++;
    this.stalled.add(counter);
  }

  /** One that goes without being confirmed counts as dropped from then on. */
  remove(counter: Counter, goes: (entry: PendingWrite) => boolean): void {
    let kept: PendingWrite | undefined;
    for (let entry = counter.owed, next; entry; entry = next) {
      next = entry.next;
      if (!goes(entry)) {
        kept = entry;
        continue;
      }
      if (kept) kept.next = next;
      else counter.owed = next;
      entry.next = undefined;
      if (entry.state !== 'confirmed') entry.state = 'dropped';
      if (entry.isDeferred) this.deferred--;
      else this.size--;
      // Its answer may have been lost.
      if (!entry.isDeferred && entry.rule.sync)
        counter.staleUntil = Math.max(counter.staleUntil ?? 0, entry.countsUntil);
    }
    if (kept) return;
    if (this.stalled.size > 0) this.stalled.delete(counter);
    if (counter.listing === Listing.pinned) this.table.add(counter);
  }

  private compact(counter: Counter, now: number): void {
    const latest = new Map<Rule, PendingWrite>();
    this.remove(counter, (entry) => {
      if (!entry.isWaitingUse) return false;
      if (entry.endsAt <= now) return true;
      const earlier = latest.get(entry.rule);
      if (earlier?.absorb(entry, now)) entry.mergedInto = earlier;
      else latest.set(entry.rule, entry);
      return entry.mergedInto !== undefined;
    });
  }

  /** Drops the entries that end soonest, so that a flood under a short limit costs no monthly usage. */
  private makeRoom(now: number): void {
    const entries = [...this.stalled].flatMap(({ owed }) => listFrom(owed));
    const ends = Float64Array.from(entries, ({ endsAt }) => endsAt).sort();
    const toGo = ROOM + this.size - MAX_ENTRIES - 1;
    const latestToGo = ends[toGo - 1];
    let tiesToGo = toGo - ends.indexOf(latestToGo);
    const dropped: PendingWrite[] = [];
    for (const counter of this.stalled) {
      this.remove(counter, (entry) => {
        if (entry.isDone(now)) return true;
        const { endsAt } = entry;
        const goes = endsAt < latestToGo || (endsAt === latestToGo && tiesToGo-- > 0);
        if (goes) dropped.push(entry);
        return goes;
      });
    }
    this.onDropped(dropped);
  }
}
