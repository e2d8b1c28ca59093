import { MemoryStore } from '../../lib/stores/memory/memory-store';
import { testClock } from '../support/app';
import { check, rule } from './bare-stores';

describe('the in-process store', () => {
  beforeEach(() => jest.useFakeTimers());
  afterEach(() => jest.useRealTimers());

  it('frees 100,000 callers once they expire, with one timer', () => {
    const clock = testClock();
    const store = new MemoryStore(250_000, clock);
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

  it.each([
    ['was reset', (store, other) => store.reset(other), 4],
    ['was cleared', (store) => store.clear(), 4],
    ['has grown', (store, other) => store.consume([other]), 1],
  ])('does not follow a bookmark to a counter that %s', (_name, change, remaining) => {
    const clock = testClock();
    const store = new MemoryStore(100, clock);
    const plain = check('caller', rule('5/m'));
    const marked = { ...plain, bookmark: { key: 'caller' } };
    store.consume([marked]);
    store.consume([marked]);
    clock.advance(10);
    change(store, plain);
    expect(store.consume([marked])[0].outcomes[0].remaining).toBe(remaining);
    expect(store.peek(plain).outcomes[0].remaining).toBe(remaining);
  });

  it('frees the slot of a check that cost nothing', () => {
    const store = new MemoryStore(100, testClock());
    const slots = rule({ concurrent: 2 });
    store.consume([check('caller', slots)]);
    const [free] = store.consume([check('caller', slots, 0)]);
    expect(store.settle(free, { cost: 0, slots: -1 }).outcomes[0].remaining).toBe(1);
  });

  it.each([100, 12_000])(
    'stays under a cap of %i, and keeps refusing a caller who keeps calling',
    (cap) => {
      const store = new MemoryStore(cap, testClock());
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
