import { memoize } from '../../lib/callers/memoize';

describe('the memory of recent callers', () => {
  let computed, recall;
  const visit = (count, name = 'caller') => {
    const before = computed;
    for (let index = 0; index < count; index++) recall(`${name}${index}`);
    return computed - before;
  };
  beforeEach(() => {
    computed = 0;
    recall = memoize((text) => ({ text, ordinal: ++computed }));
  });

  it('works out each of 20,000 callers once', () => {
    expect([visit(20_000), visit(20_000)]).toEqual([20_000, 0]);
  });

  it('holds at most 24,000 of a crowd', () => {
    visit(100_000);
    expect(visit(100_000)).toBeGreaterThanOrEqual(76_000);
  });

  it('lets a regular in among a crowd', () => {
    visit(100_000);
    for (let call = 0; call < 1000; call++) visit(1, 'regular');
    expect(visit(1, 'regular')).toBe(0);
  });
});
