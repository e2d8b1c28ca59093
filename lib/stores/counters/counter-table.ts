import { detached, Identity, type CallerKind } from '../../model/identity.js';
import { runAfter, type Clock } from '../../util/time.js';
import { Counter, type CounterGroup } from './counter.js';

const SWEEP_INTERVAL_MS = 1000;
/** The pause between parts of a sweep that finds much to remove. It caps the sweep's share of the CPU. */
const BUSY_SWEEP_INTERVAL_MS = 10;
const PINNED_SWEEP_INTERVAL_MS = 3_600_000;
const SWEEP_SIZE = 500;
const CALLER_KEY = /^([^:]+:)([a-z][:#][^~]+)$/;

/** The id of the caller in the key of a counter, or in one that extends it. */
export function callerIn(key: string): string | undefined {
  return /^[^:{]+:([a-z][:#][^~]+)/.exec(key)?.[1];
}

/** One policy's groups. With them, a look-up does not have to build a key. */
type Groups = Record<'plain' | 'hashed', Partial<Record<CallerKind, CounterGroup>>>;

export interface EvictionHooks {
  /** Whether a counter holds something that must not be lost. */
  isPinned(counter: Counter): boolean;
  /** Called when a counter is evicted because the table is full. */
  evicted?(counter: Counter): void;
}

/**
 * The counters that this instance knows of. Past `maxKeys` it evicts by the CLOCK algorithm, which is
 * close to LRU and costs a look-up only one write. Pinned counters stay, outside that bound.
 */
export class CounterTable {
  eviction: EvictionHooks = { isPinned: () => false };
  private readonly byPrefix = new Map<string, Groups>();
  private readonly marks: CounterGroup = { prefix: '', counters: new Map() };
  private readonly groups = [this.marks];
  private ring: Counter[] = [];
  private evictionIndex = 0;
  private sweepIndex = 0;
  private timer: NodeJS.Timeout | undefined;
  private pinnedTimer: NodeJS.Timeout | undefined;

  constructor(
    readonly maxKeys: number,
    private readonly clock: Clock,
  ) {}

  get size(): number {
    return this.ring.length;
  }

  /** A caller's counter under a policy's prefix. A new counter is not in the table until it is listed. */
  of(prefix: string, identity: Identity): Counter {
    const groups = this.byPrefix.get(prefix);
    const group = (identity.isHashed ? groups?.hashed : groups?.plain)?.[identity.kind];
    return group?.counters.get(identity.name) ?? this.create(prefix, identity);
  }

  /** A counter that marks something as done, such as an alert or a grant. Its key can have any form. */
  mark(key: string, hashSlot: number): Counter {
    return this.marks.counters.get(key) ?? new Counter(this.marks, key, hashSlot);
  }

  /** The counter with this key. It may not be listed. */
  byKey(key: string): Counter | undefined {
    const [, prefix, id] = CALLER_KEY.exec(key) ?? [];
    const identity = prefix && Identity.fromId(id);
    return identity ? this.of(prefix, identity) : this.marks.counters.get(key);
  }

  /** The listed counter with this key, if there is one. */
  find(key: string): Counter | undefined {
    const isKnown = this.byPrefix.has(key.slice(0, key.indexOf(':') + 1));
    const counter = isKnown ? this.byKey(key) : this.marks.counters.get(key);
    return counter?.status === 'unlisted' ? undefined : counter;
  }

  /** A caller's listed counters and marks, under every policy. */
  ofCaller(callerId: string): Counter[] {
    const own = [...this.byPrefix.keys()].flatMap((prefix) => this.find(prefix + callerId) ?? []);
    return [
      ...own,
      ...[...this.marks.counters.values()].filter(({ key }) => callerIn(key) === callerId),
    ];
  }

  /** Returns the counter to use in place of one that a request has held. That one may have been replaced. */
  current(held: Counter): Counter {
    if (held.status === 'idle') held.status = 'used';
    return held.status === 'unlisted' ? (held.group.counters.get(held.name) ?? held) : held;
  }

  /** Returns the current counter, and adds it to the table. A pinned one rejoins the eviction ring. */
  list(held: Counter): Counter {
    const counter = this.current(held);
    if (counter.status === 'used' || counter.status === 'idle') return counter;
    counter.status = 'idle';
    counter.group.counters.set(counter.name, counter);
    counter.alias?.group.counters.set(counter.alias.name, counter);
    if (this.ring.length < this.maxKeys) this.ring.push(counter);
    else this.evictFor(counter);
    this.timer ??= runAfter(SWEEP_INTERVAL_MS, this.sweep);
    return counter;
  }

  *all(): Iterable<Counter> {
    for (const group of this.groups) {
      // A counter with an alias is in two groups.
      for (const counter of group.counters.values()) if (counter.group === group) yield counter;
    }
  }

  clear(): void {
    // Empty each counter too, since a request may still hold it and list it again.
    for (const counter of this.all())
      Object.assign(counter, new Counter(counter.group, counter.name, counter.hashSlot));
    for (const { counters } of this.groups) counters.clear();
    this.ring = [];
    clearTimeout(this.timer);
    clearTimeout(this.pinnedTimer);
    this.timer = this.pinnedTimer = undefined;
  }

  private groupOf(prefix: string, { kind, isHashed, idPrefix }: Identity): CounterGroup {
    const groups = this.byPrefix.get(prefix) ?? { plain: {}, hashed: {} };
    const byKind: Groups['plain'] = isHashed ? groups.hashed : groups.plain;
    if (!byKind[kind]) {
      byKind[kind] = { prefix: prefix + idPrefix, counters: new Map() };
      this.groups.push(byKind[kind]);
      this.byPrefix.set(prefix, groups);
    }
    return byKind[kind];
  }

  /** A name that a key cannot hold is hashed here, once. After that its alias finds the counter. */
  private create(prefix: string, identity: Identity): Counter {
    const group = this.groupOf(prefix, identity);
    const name = detached(identity.name);
    const stored = identity.asStored();
    if (stored === identity) return new Counter(group, name, identity.hashSlot);
    const counter = this.of(prefix, stored);
    counter.alias = { group, name };
    if (counter.status !== 'unlisted') group.counters.set(name, counter);
    return counter;
  }

  /** Replaces the next idle counter in the ring. The used counters that it passes become idle. */
  private evictFor(counter: Counter): void {
    const { ring, eviction } = this;
    let index = this.evictionIndex % ring.length;
    for (; ring[index].status === 'used'; index = (index + 1) % ring.length)
      ring[index].status = 'idle';
    const victim = ring[index];
    ring[index] = counter;
    this.evictionIndex = index + 1;
    if (eviction.isPinned(victim)) {
      victim.status = 'pinned';
      this.pinnedTimer ??= runAfter(PINNED_SWEEP_INTERVAL_MS, this.sweepPinned);
    } else {
      eviction.evicted?.(victim);
      this.unlist(victim);
    }
  }

  private unlist(counter: Counter): void {
    counter.status = 'unlisted';
    counter.group.counters.delete(counter.name);
    counter.alias?.group.counters.delete(counter.alias.name);
  }

  /** Returns to the ring the pinned counters whose accounts have expired. */
  private readonly sweepPinned = (): void => {
    for (const counter of this.all())
      if (counter.status === 'pinned' && !this.eviction.isPinned(counter)) this.list(counter);
    this.pinnedTimer = runAfter(PINNED_SWEEP_INTERVAL_MS, this.sweepPinned);
  };

  /** Removes the expired counters from one part of the ring. It goes on soon if a tenth had expired. */
  private readonly sweep = (): void => {
    const { ring, size } = this;
    const now = this.clock();
    const end = Math.min(this.sweepIndex || size, size);
    this.sweepIndex = Math.max(0, end - SWEEP_SIZE);
    for (let index = end - 1; index >= this.sweepIndex; index--) {
      const counter = ring[index];
      const isLive = counter.expiresAt > now || (counter.lookup?.neededUntil ?? 0) > now;
      if (isLive || this.eviction.isPinned(counter)) continue;
      this.unlist(counter);
      ring[index] = ring[ring.length - 1];
      ring.pop();
    }
    const delayMs =
      size - ring.length >= SWEEP_SIZE / 10 ? BUSY_SWEEP_INTERVAL_MS : SWEEP_INTERVAL_MS;
    this.timer = ring.length > 0 ? runAfter(delayMs, this.sweep) : undefined;
  };
}
