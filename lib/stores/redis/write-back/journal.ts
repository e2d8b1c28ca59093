import type { Settlement } from '../../../model/answer.js';
import type { Rule } from '../../../model/limit.js';
import { occasionalWarning, type Warn } from '../../../util/log.js';
import type { CounterTable } from '../../counters/counter-table.js';
import type { Counter } from '../../counters/counter.js';
import type { RedisLink } from '../link.js';
import type { PendingWrite } from './pending-write.js';

const MAX_OVERDUE = 100_000;
/** Eviction has to look at every write, so it frees a tenth of the journal at once. */
const KEPT_AFTER_EVICTION = MAX_OVERDUE - MAX_OVERDUE / 10 + 1;
/** A counter's older uses are merged each time that it gains this many writes. */
const COMPACT_EVERY = 64;

export function unsentUse({ pending }: Counter, rule: Rule): PendingWrite | undefined {
  return pending?.findLast((write) => write.rule === rule && write.isUnsentUse);
}

/** Keeps the counters' pending writes, merges them, and bounds their number. */
export class Journal {
  readonly overdueCounters = new Set<Counter>();
  /** The number of writes that wait for Redis to come back, and of those that `sync` holds back. */
  overdue = 0;
  deferred = 0;
  private readonly warn: Warn;

  constructor(
    readonly table: CounterTable,
    private readonly link: RedisLink,
  ) {
    this.warn = occasionalWarning(link.log);
  }

  add(counter: Counter, write: PendingWrite, now: number): void {
    const latest = write.isUnsentUse && !write.isDeferred && unsentUse(counter, write.rule);
    if (latest && latest.merge(write, now)) {
      write.mergedInto = latest;
      return;
    }
    const { pending } = counter;
    // A refund goes first. It can lift a block, and must not lift one that was earned after it.
    if (!pending) counter.pending = [write];
    else if (write.refunds) pending.unshift(write);
    else pending.push(write);
    this.table.list(counter);
    if (write.isDeferred) {
      this.deferred++;
      return;
    }
    this.overdue++;
    this.overdueCounters.add(counter);
    if (pending && pending.length % COMPACT_EVERY === 0) this.compact(counter, now);
    if (this.overdue > MAX_OVERDUE) this.evict(now);
  }

  markOverdue(counter: Counter, write: PendingWrite): void {
    write.isDeferred = false;
    this.deferred--;
    this.overdue++;
    this.overdueCounters.add(counter);
  }

  /** Takes a refund off a use that has not been sent. `ownPaid` is what credits paid for the refunded charge. */
  refund(counter: Counter, use: PendingWrite, { cost, slots }: Settlement, ownPaid: number): void {
    use.cost += cost;
    use.paid = Math.min(use.cost, use.paid - Math.min(ownPaid, -cost));
    use.slots += slots;
    if (use.isEmpty) this.remove(counter, (write) => write === use);
  }

  /** A reset cancels a counter's writes, except for what they do to its account. */
  afterReset(counter: Counter): void {
    this.remove(counter, (write) => !write.isMoney);
    for (const write of counter.pending ?? []) write.uses = [];
  }

  remove(counter: Counter, matches: (write: PendingWrite) => boolean): void {
    const kept: PendingWrite[] = [];
    for (const write of counter.pending ?? []) {
      if (matches(write)) this.removed(counter, write);
      else kept.push(write);
    }
    counter.pending = kept.length > 0 ? kept : undefined;
    if (counter.pending) return;
    this.overdueCounters.delete(counter);
    if (counter.status === 'pinned') this.table.list(counter);
  }

  /** Removes every write, and returns those that were still worth sending. */
  clear(now: number): PendingWrite[] {
    const lost: PendingWrite[] = [];
    for (const counter of this.table.all()) {
      if (!counter.pending) continue;
      lost.push(...counter.pending.filter((write) => !write.isObsolete(now)));
      this.remove(counter, () => true);
    }
    return lost;
  }

  reportDropped(writes: PendingWrite[], reason: string): void {
    if (writes.length === 0) return;
    const policies = writes.map(({ rule }) => rule.policy);
    for (const policy of policies) this.link.observer.entryDropped(policy);
    const names = [...new Set(policies)].slice(0, 10).join("', '");
    this.warn(
      `Redis will not hear of some usage under '${names}'. The journal has dropped ${writes.length} of its entries, because ${reason}.`,
      reason,
    );
  }

  private removed(counter: Counter, write: PendingWrite): void {
    if (write.state !== 'confirmed') write.state = 'dropped';
    if (write.isDeferred) this.deferred--;
    else this.overdue--;
    // Redis's answer to an overdue write may have been lost, so `sync` must not trust the last answer.
    if (!write.isDeferred && write.rule.sync)
      counter.staleUntil = Math.max(counter.staleUntil ?? 0, write.countsUntil);
  }

  /** Uses can be merged further once they have left the rule's shorter windows. */
  private compact(counter: Counter, now: number): void {
    const latest = new Map<Rule, PendingWrite>();
    this.remove(counter, (write) => {
      if (!write.isUnsentUse) return false;
      if (write.expiresAt <= now) return true;
      const earlier = latest.get(write.rule);
      if (earlier?.merge(write, now)) write.mergedInto = earlier;
      else latest.set(write.rule, write);
      return write.mergedInto !== undefined;
    });
  }

  /** Drops the writes that expire soonest, so that a flood under a short limit costs no monthly usage. */
  private evict(now: number): void {
    const counters = [...this.overdueCounters];
    for (const counter of counters) this.compact(counter, now);
    const victims = counters
      .flatMap(({ pending = [] }) => pending)
      .map((write) => ({ write, expiresAt: write.expiresAt }))
      .sort((one, other) => one.expiresAt - other.expiresAt || 0)
      .slice(0, Math.max(0, this.overdue - KEPT_AFTER_EVICTION))
      .map(({ write }) => write);
    const lost = new Set(victims.filter((write) => !write.isObsolete(now)));
    for (const counter of counters)
      this.remove(counter, (write) => lost.has(write) || write.isObsolete(now));
    this.reportDropped([...lost], `it holds at most ${MAX_OVERDUE}`);
  }
}
