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

  it('works out each of 12,000 callers once', () => {
    expect([visit(12_000), visit(12_000)]).toEqual([12_000, 0]);
  });

  it('keeps few of the strangers that come after those', () => {
    visit(12_000);
    visit(10_000, 'stranger');
    expect(visit(10_000, 'stranger')).toBeGreaterThan(9000);
  });

  it('holds at most 24,000 of a crowd', () => {
    visit(500_000);
    expect(visit(500_000)).toBeGreaterThanOrEqual(476_000);
  });

  it('lets a regular in among a crowd', () => {
    visit(300_000);
    for (let call = 0; call < 1000; call++) visit(1, 'regular');
    expect(visit(1, 'regular')).toBe(0);
  });
});
