import type { Clock } from '../../util/clock.js';
import { detached, Identity, type CallerKind } from '../../model/identity.js';
import { outsideRequests } from '../../util/outside-requests.js';
import { Counter, Listing, type CounterGroup } from './counter.js';

const SWEEP_INTERVAL_MS = 1000;
const SWEEP_STEP = 500;
/** A sweep goes on while its steps find this much to remove, up to a bound on its share of the CPU. */
const WORTHWHILE_REMOVALS = SWEEP_STEP / 10;
const MAX_STEPS_PER_INTERVAL = 100;
const CALLER_KEY = /^([^:]+:)([a-z][:#][^~]+)$/;

/** One policy's groups. */
type Groups = Record<'plain' | 'hashed', Partial<Record<CallerKind, CounterGroup>>>;

export interface EvictionRules {
  /** Whether it holds something that must not be lost. */
  isPinned(counter: Counter): boolean;
  /** Hears of one that goes for want of room. */
  evicted?(counter: Counter): void;
}

/**
 * The counters that this instance knows of. Past `maxKeys` it evicts by the CLOCK algorithm, which
 * costs a look-up one write. Pinned counters stay, and no longer count toward that bound.
 */
export class CounterTable {
  rules: EvictionRules = { isPinned: () => false };
  private readonly byPrefix = new Map<string, Groups>();
  /** Those whose keys name no caller, or more than one: the marks that something has been done. */
  private readonly marks: CounterGroup = { prefix: '', counters: new Map() };
  private readonly groups = [this.marks];
  private ring: Counter[] = [];
  private hand = 0;
  /** A sweep goes from the end of the ring down. */
  private unswept = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly maxKeys: number,
    private readonly clock: Clock,
  ) {}

  get size(): number {
    return this.ring.length;
  }

  /** A caller's counter under a policy's prefix. A new one is not listed until a store adds it. */
  of(prefix: string, identity: Identity): Counter {
    const groups = this.byPrefix.get(prefix);
    const group = (identity.isHashed ? groups?.hashed : groups?.plain)?.[identity.kind];
    return group?.counters.get(identity.name) ?? this.create(prefix, identity);
  }

  /** The same for a key of any other form. */
  mark(key: string, spread: number): Counter {
    return this.marks.counters.get(key) ?? new Counter(this.marks, key, spread);
  }

  /** Gives only one that is listed. */
  find(key: string): Counter | undefined {
    const [, prefix, id] = CALLER_KEY.exec(key) ?? [];
    const identity = this.byPrefix.has(prefix) && Identity.fromId(id);
    const counter = identity ? this.of(prefix, identity) : this.marks.counters.get(key);
    return counter?.listing === Listing.none ? undefined : counter;
  }

  /** A request may hold a counter for so long that another has been listed under its key. */
  current(counter: Counter): Counter {
    if (counter.listing === Listing.none)
      return counter.group.counters.get(counter.name) ?? counter;
    if (counter.listing === Listing.listed) counter.listing = Listing.used;
    return counter;
  }

  /** Lists a current counter, or makes a pinned one evictable again. */
  add(counter: Counter): void {
    if (counter.listing === Listing.listed || counter.listing === Listing.used) return;
    counter.listing = Listing.listed;
    counter.group.counters.set(counter.name, counter);
    counter.alias?.group.counters.set(counter.alias.text, counter);
    if (this.ring.length < this.maxKeys) this.ring.push(counter);
    else this.replaceOldest(counter);
    this.timer ??= this.sweepAfter(SWEEP_INTERVAL_MS, MAX_STEPS_PER_INTERVAL);
  }

  /** Lists a counter, or gives the one that has been listed under its key. */
  list(held: Counter): Counter {
    const counter = this.current(held);
    this.add(counter);
    return counter;
  }

  *all(): Iterable<Counter> {
    for (const { counters } of this.groups) yield* counters.values();
  }

  clear(): void {
    // A request may still hold one, and bring it back.
    for (const counter of this.all())
      Object.assign(counter, new Counter(counter.group, counter.name, counter.hashSlot));
    for (const { counters } of this.groups) counters.clear();
    this.ring = [];
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  private groupOf(prefix: string, { kind, isHashed, idPrefix }: Identity): CounterGroup {
    let groups = this.byPrefix.get(prefix);
    if (!groups) this.byPrefix.set(prefix, (groups = { plain: {}, hashed: {} }));
    const byKind = isHashed ? groups.hashed : groups.plain;
    let group = byKind[kind];
    if (!group)
      this.groups.push((group = byKind[kind] = { prefix: prefix + idPrefix, counters: new Map() }));
    return group;
  }

  /** Only here is a caller's text checked, and hashed if a key cannot hold it. */
  private create(prefix: string, identity: Identity): Counter {
    const stored = identity.asStored();
    const group = this.groupOf(prefix, stored);
    if (stored === identity) return new Counter(group, detached(identity.name), identity.hashSlot);
    const counter = this.of(prefix, stored);
    counter.alias = { group: this.groupOf(prefix, identity), text: detached(identity.name) };
    if (counter.listing !== Listing.none)
      counter.alias.group.counters.set(counter.alias.text, counter);
    return counter;
  }

  private replaceOldest(counter: Counter): void {
    const { ring, rules } = this;
    for (this.hand %= ring.length; ring[this.hand].listing === Listing.used;) {
      ring[this.hand].listing = Listing.listed;
      this.hand = (this.hand + 1) % ring.length;
    }
    const oldest = ring[this.hand];
    ring[this.hand++] = counter;
    if (rules.isPinned(oldest)) return void (oldest.listing = Listing.pinned);
    rules.evicted?.(oldest);
    this.unlist(oldest);
  }

  private unlist(counter: Counter): void {
    counter.listing = Listing.none;
    counter.group.counters.delete(counter.name);
    counter.alias?.group.counters.delete(counter.alias.text);
  }

  private sweepAfter(delayMs: number, steps: number): NodeJS.Timeout {
    // A timer made during a request would otherwise keep that request's context alive.
    return outsideRequests(() => setTimeout(() => this.sweep(steps), delayMs).unref());
  }

  private sweep(steps: number): void {
    const { ring, size } = this;
    const now = this.clock();
    const from = Math.min(this.unswept || size, size);
    this.unswept = Math.max(0, from - SWEEP_STEP);
    for (let index = from - 1; index >= this.unswept; index--) {
      const counter = ring[index];
      const matters = counter.expiresAt > now || (counter.lookup?.mattersUntil ?? 0) > now;
      if (matters || this.rules.isPinned(counter)) continue;
      this.unlist(counter);
      ring[index] = ring[ring.length - 1];
      ring.length--;
    }
    const goesOn = size - ring.length >= WORTHWHILE_REMOVALS && steps > 1;
    if (ring.length === 0) this.timer = undefined;
    else if (goesOn) this.timer = this.sweepAfter(1, steps - 1);
    else this.timer = this.sweepAfter(SWEEP_INTERVAL_MS, MAX_STEPS_PER_INTERVAL);
  }
}
