import { inTurn } from '../support/app';
import { withPolicy } from './with-policy';

const ACME = { org: 'acme' };

it('looks up a caller who has run out five times at once, and then once a second', async () => {
  const plan = jest.fn(async () => '1/d');
  const { consume, clock } = await withPolicy('memory', { by: 'org', limit: '9/m', plan });
  const lookUpsAfter = async (ms) => {
    clock.advance(ms);
    plan.mockClear();
    await inTurn(20, () => consume(1, ACME));
    return plan.mock.calls.length;
  };
  expect(await lookUpsAfter(0)).toBe(6);
  expect(await lookUpsAfter(999)).toBe(0);
  expect(await lookUpsAfter(1)).toBe(1);
  expect(await lookUpsAfter(1000)).toBe(1);
  expect(await lookUpsAfter(60_000)).toBe(6);
});
