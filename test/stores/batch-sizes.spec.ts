import { underOverride } from '../../lib/policy/temporary-rules';
import { atOnce, inTurn } from '../support/app';
import { bareStore, check, freshKey, rule } from './bare-stores';

const many = (length, make) => Array.from({ length }, (_, index) => make(index));

it('answers a hot caller who runs out under the most limits', async () => {
  const { store } = await bareStore('redis');
  const own = rule(many(16, (index) => ({ quota: 9, window: `${index + 1}d`, timeZone: 'UTC' })));
  const hot = check(freshKey(), underOverride(rule(many(16, (index) => `3/${index + 1}m`)), own));
  const answers = await atOnce(200, () => store.consume([hot]));
  expect(answers.filter(([{ fits }]) => fits)).toHaveLength(3);
});

it('takes many refunds at once that each return many lots of credits', async () => {
  const { store, clock } = await bareStore('redis');
  const onlyCredits = rule('0/d');
  const refund = (charge) => store.settle(charge, { cost: -charge.cost, slots: 0 });
  const charges = await inTurn(48, async () => {
    const key = freshKey();
    const spend = async (cost) => (await store.consume([check(key, onlyCredits, cost)]))[0];
    const grant = (index) =>
      store.adjust(check(key, onlyCredits, 0), { amount: 1, expiresAt: clock() + 1e9 + index });
    // Refunds can take a caller past the 64 lots that grants stop at.
    const spent = await inTurn(2, async (round) => {
      await atOnce(64, (index) => grant(64 * round + index));
      return spend(64);
    });
    await Promise.all(spent.map(refund));
    return spend(128);
  });
  const refunds = await Promise.all(charges.map(refund));
  expect(refunds.map(({ credits }) => credits.left)).toEqual(many(48, () => 128));
});
