import { adapted } from '../../lib/algorithms/custom';
import { memoryFleet } from '../../lib/stores/memory/memory-fleet';
import { MemoryStore } from '../../lib/stores/memory/memory-store';
import { CounterTable } from '../../lib/stores/counters/counter-table';
import { testClock } from '../support/app';
import { byKeys, check, rule } from './bare-stores';

function memoryStore(maxKeys, clock) {
  const counters = new CounterTable(maxKeys, clock);
  const store = byKeys({ store: new MemoryStore(counters, memoryFleet(clock)), counters });
  return Object.defineProperty(store, 'size', { get: () => counters.size });
}

beforeEach(() => jest.useFakeTimers());
afterEach(() => jest.useRealTimers());

describe('the in-process store', () => {
  it('frees 100,000 callers once they expire, with one timer', () => {
    const clock = testClock();
    const store = memoryStore(250_000, clock);
    const [short, long] = [rule('5/m'), rule('5/h')];
    for (let caller = 0; caller < 100_000; caller++)
      store.consume([check(`caller${caller}`, short)]);
    store.consume([check('regular', long)]);
    jest.advanceTimersByTime(10_000);
    expect([store.size, jest.getTimerCount()]).toEqual([100_001, 1]);

    clock.advance(60_000);
    jest.advanceTimersByTime(10_000);
    expect(store.size).toBe(1);
    clock.advance(3_600_000);
    jest.advanceTimersByTime(10_000);
    expect([store.size, jest.getTimerCount()]).toEqual([0, 0]);
  });

  it('forgets old IPv4 callers, not the new IPv6 ones, when it is full', () => {
    const store = memoryStore(20_000, testClock());
    const limits = rule('1/h');
    const v4 = Array.from({ length: 20_000 }, (_, at) => `api:i:10.0.${at >> 8}.${at & 255}`);
    const v6 = Array.from({ length: 5000 }, (_, at) => `api:i:2001:db8:0:${at.toString(16)}::/64`);
    // The first hundred come back while the store is nearly empty, and so outlive the next hundred.
    const calls = [...v4.slice(0, 5100), ...v4.slice(0, 100), ...v4.slice(5100), ...v6];
    for (const key of calls) store.consume([check(key, limits)]);
    const forgotten = [...v4, ...v6].filter((key) => store.peek(check(key, limits)).fits);
    expect(forgotten).toEqual(v4.slice(100, 5100));
  });

  it('frees the slot of a check that cost nothing', () => {
    const store = memoryStore(100, testClock());
    const slots = rule({ concurrent: 2 });
    store.consume([check('caller', slots)]);
    const [free] = store.consume([check('caller', slots, 0)]);
    expect(store.settle(free, { cost: 0, slots: -1 }).outcomes[0].remaining).toBe(1);
  });

  it.each([100, 12_000])(
    'stays under a cap of %i, and keeps refusing a caller who keeps calling',
    (cap) => {
      const store = memoryStore(cap, testClock());
      const limits = rule('1/h');
      store.consume([check('persistent', limits)]);
      for (let caller = 0; caller < 5 * cap; caller++) {
        store.consume([check(`caller${caller}`, limits)]);
        if (caller % 40 === 0)
          expect(store.consume([check('persistent', limits)])[0].fits).toBe(false);
      }
      expect(store.size).toBe(cap);
    },
  );
});

describe("an app's algorithm in the in-process store", () => {
  /** Counts up to 5. `change` may spoil its answer to a cost that fits. */
  function counting(change) {
    const plain = rule('5/m');
    const decide = ([used = 0], _now, _limit, cost) =>
      used + cost > 5
        ? { retryAfterMs: 400, remaining: 5 - used, resetMs: 1000, state: [used] }
        : change({
            retryAfterMs: 0,
            remaining: 5 - used - cost,
            resetMs: 1000,
            state: [used + cost],
          });
    const algorithm = adapted({ name: 'counting', lua: '', decide });
    return { ...plain, limits: [{ ...plain.limits[0], algorithm }] };
  }

  it('is charged once for a request that passes, and asked when more would fit', () => {
    const change = jest.fn((step) => step);
    const store = memoryStore(100, testClock());
    const checks = [check('first', rule('5/m')), check('second', counting(change))];
    expect(store.consume(checks)[1].outcomes).toMatchObject([{ remaining: 4, refillMs: 400 }]);
    expect(change).toHaveBeenCalledTimes(1);
  });

  it.each([undefined, 7])('fails with %s for a state, and keeps the usage', (state) => {
    let calls = 0;
    const limits = counting((step) => (++calls === 2 ? { ...step, state } : step));
    const store = memoryStore(100, testClock());
    const remaining = () => store.consume([check('caller', limits)])[0].outcomes[0].remaining;
    expect(remaining()).toBe(4);
    expect(remaining).toThrow('not iterable');
    expect(remaining()).toBe(3);
  });

  it('is forgotten when it says that its limit is whole', () => {
    let calls = 0;
    const limits = counting((step) => (++calls === 2 ? { ...step, resetMs: 0 } : step));
    const store = memoryStore(100, testClock());
    store.consume([check('caller', limits)]);
    store.consume([check('caller', limits)]);
    expect(store.peek(check('caller', limits, 0)).outcomes[0].remaining).toBe(5);
    jest.advanceTimersByTime(1000);
    expect(store.size).toBe(0);
  });
});
