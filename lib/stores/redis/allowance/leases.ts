import type { Lease, Rule } from '../../../model/limit.js';
import { inSameRows } from '../../../model/usage-row.js';
import { attempt, ignore } from '../../../util/maybe-promise.js';
import { runAfter, type Clock } from '../../../util/time.js';
import { Check } from '../../check.js';
import type { CounterTable } from '../../counters/counter-table.js';
import type { Counter } from '../../counters/counter.js';
import type { Store } from '../../store.js';
import { HotCallers } from './hot-callers.js';

const MAX_COUNTERS = 10_000;
const MAX_RULES_PER_COUNTER = 8;
const FIRST_CHUNK_SIZE = 32;
const CHUNK_GROWTH = 4;
const SWEEP_INTERVAL_MS = 50;

interface LeaseStore extends Pick<Store, 'settle'> {
  /** Charges a check in Redis, unless Redis is down. `onAnswer` runs in the order of Redis's answers. */
  buy(check: Check, onAnswer: () => boolean): Promise<unknown> | undefined;
}

/** What this instance has leased of one counter under one rule. Each tier has a rule of its own. */
interface ActiveLease {
  readonly counter: Counter;
  readonly rule: Rule;
  readonly options: Lease;
  /** Each chunk is quota that one charge has paid for. */
  chunks: { readonly charge: Check; readonly endsAt: number; left: number }[];
  nextSize: number;
  usedAt: number;
  /** Redis's last answer under this rule. */
  answer?: Check;
  /** True if the latest answer did not come from Redis. No chunk is bought then. */
  isDegraded?: boolean;
  buying?: Promise<unknown>;
}

function unspentIn({ chunks }: ActiveLease): number {
  return chunks.reduce((sum, { left }) => sum + left, 0);
}

function noteAnswer(lease: ActiveLease, check: Check): void {
  lease.isDegraded = check.source !== 'store';
  if (lease.isDegraded) return;
  // Keep only the usage. Its waits and its spent credits do not apply to other checks.
  lease.answer = check.copy();
  lease.answer.outcomes = check.outcomes.map((outcome) => ({ ...outcome, retryAfterMs: 0 }));
  lease.answer.credits &&= { ...lease.answer.credits, spent: [], beyond: 0 };
}

/** The `lease` option: buys a hot counter's quota in chunks, and spends it in the process. */
export class Leases {
  readonly byCounter = new Map<Counter, ActiveLease[]>();
  private readonly hotCallers = new HotCallers();
  private timer: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly store: LeaseStore,
    private readonly table: CounterTable,
    private readonly clock: Clock,
    private readonly fleet: { readonly instances: number; readonly clock: Clock },
  ) {}

  /** Admits a check if a chunk covers it. It never waits for a chunk, since that could double the timeout. */
  admit(check: Check): boolean {
    const lease = this.find(check) ?? this.open(check);
    if (!lease) return false;
    const { cost } = check;
    const now = this.clock();
    lease.usedAt = now;
    const chunk = lease.chunks.find(({ left, endsAt }) => left >= cost && endsAt > now);
    const admits = chunk !== undefined && lease.answer?.blockedMs === 0;
    if (admits) {
      chunk.left -= cost;
      check.answerBefore(lease.answer as Check, unspentIn(lease), 0);
      // A refund of this check goes to the chunk's charge in Redis.
      const { charge } = chunk;
      check.chargedAt = charge.chargedAt;
      check.generation = charge.generation;
      check.stamp = charge.stamp;
    }
    this.buyIfLow(lease, cost);
    return admits;
  }

  /**
   * Notes Redis's answer to a check. A refused check is tried again, as a new chunk may hold the
   * last of the quota.
   */
  admitAfterAnswer(check: Check): boolean {
    const lease = this.find(check);
    if (lease) noteAnswer(lease, check);
    return lease !== undefined && !check.fits && this.admit(check);
  }

  unspent(counter: Counter): number {
    return this.of(counter).reduce((sum, lease) => sum + unspentIn(lease), 0);
  }

  refundAll(counter: Counter): void {
    for (const lease of this.of(counter)) void this.refund(lease);
  }

  /** Forgets a counter's leases, and lets the table evict it again. */
  end(counter: Counter): void {
    if (this.byCounter.delete(counter)) this.table.list(counter);
  }

  async close(): Promise<void> {
    this.closed = true;
    const refunds = [...this.byCounter.values()].flat().map(async (lease) => {
      await Promise.all([this.refund(lease), lease.buying]);
      await this.refund(lease);
    });
    this.byCounter.clear();
    await Promise.all(refunds);
  }

  private of(counter: Counter): ActiveLease[] {
    return this.byCounter.get(counter) ?? [];
  }

  private find({ counter, rule }: Check): ActiveLease | undefined {
    return this.byCounter.get(counter)?.find((lease) => lease.rule === rule);
  }

  /** Only a hot caller gets a lease. For any other, a chunk would cost two more calls and save none. */
  private open({ counter, rule }: Check): ActiveLease | undefined {
    const others = this.byCounter.get(counter);
    const mayOpen = others
      ? others.length < MAX_RULES_PER_COUNTER
      : this.hotCallers.isHot(counter.hashSlot) && this.byCounter.size < MAX_COUNTERS;
    if (!mayOpen || this.closed) return undefined;
    // The new rule may have a lower limit, which chunks from the old rule would fill.
    this.refundAll(counter);
    const options = rule.lease as Lease;
    const lease = { counter, rule, options, chunks: [], nextSize: FIRST_CHUNK_SIZE, usedAt: 0 };
    this.byCounter.set(counter, [...this.of(counter), lease]);
    this.timer ??= runAfter(SWEEP_INTERVAL_MS, this.sweep);
    return lease;
  }

  private buyIfLow(lease: ActiveLease, cost: number): void {
    const { answer, options } = lease;
    if (lease.buying || lease.isDegraded || !answer || this.closed) return;
    // Chunks shrink as the quota runs out, so that no instance holds what another needs.
    let remaining = Infinity;
    for (const outcome of answer.outcomes) remaining = Math.min(remaining, outcome.remaining);
    const share = Math.floor(remaining / (2 * this.fleet.instances));
    const size = Math.min(Math.max(lease.nextSize, 2 * cost), options.size, share);
    if (size < Math.max(2, 2 * cost) || unspentIn(lease) * 2 > size) return;
    // Past usage books a chunk on the day that it is bought, so it must not last into the next.
    const now = this.fleet.clock();
    if (!inSameRows(lease.rule, now, now + options.ttlMs)) return;
    const charge = new Check(lease.counter, lease.rule, size);
    const endsAt = this.clock() + options.ttlMs;
    const buying = this.store.buy(charge, () => this.bought(lease, charge, endsAt));
    lease.buying = buying?.catch(() => (lease.buying = undefined));
  }

  private bought(lease: ActiveLease, charge: Check, endsAt: number): boolean {
    noteAnswer(lease, charge);
    lease.buying = undefined;
    lease.nextSize = charge.cost * CHUNK_GROWTH;
    lease.chunks = lease.chunks.filter(({ left }) => left > 0);
    if (!charge.fits) return false;
    // The other instances know nothing of a charge that the outage mode has admitted, so undo it.
    if (lease.isDegraded)
      void attempt(() => this.store.settle(charge, { cost: -charge.cost, slots: 0 }), ignore);
    else lease.chunks.push({ charge, endsAt, left: charge.cost });
    return true;
  }

  /** Refunds what is left of the chunks that have ended by `now`, or of all of them. */
  private async refund(lease: ActiveLease, now = Infinity): Promise<void> {
    const unspent = lease.chunks.filter(({ endsAt, left }) => endsAt <= now && left > 0);
    lease.chunks = lease.chunks.filter(({ endsAt }) => endsAt > now);
    const refunds = unspent.map(async ({ charge, left }) => {
      lease.nextSize = charge.cost - left;
      noteAnswer(lease, await this.store.settle(charge, { cost: -left, slots: 0 }));
    });
    await Promise.all(refunds).catch(() => (lease.isDegraded = true));
  }

  private readonly sweep = (): void => {
    const now = this.clock();
    for (const [counter, leases] of this.byCounter) {
      for (const lease of leases)
        if (lease.chunks.some(({ endsAt }) => endsAt <= now)) void this.refund(lease, now);
      const inUse = leases.filter(
        ({ chunks, buying, usedAt, options }) =>
          chunks.length > 0 || buying || usedAt + options.ttlMs > now,
      );
      if (inUse.length > 0) this.byCounter.set(counter, inUse);
      else this.end(counter);
    }
    this.timer = this.byCounter.size > 0 ? runAfter(SWEEP_INTERVAL_MS, this.sweep) : undefined;
  };
}
