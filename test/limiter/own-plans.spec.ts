import fc from 'fast-check';
import { inTurn, passed, STORES } from '../support/app';
import { withPolicy } from './with-policy';

const quotas = fc.constantFrom(0, 1, 5, 7, 30, 2029, '7', '1k');
const anchors = fc.constantFrom(
  undefined,
  new Date(0),
  '2029-01-31',
  '2029-07-05T09:30:00Z',
  new Date('2029-03-30T23:00:07.005Z'),
);
const shapes = fc.constantFrom(
  (quota, anchor) => ({ quota, window: 'calendar-month', anchor }),
  (quota, anchor) => ({ quota, window: '7d', anchor, timeZone: 'America/New_York' }),
  (quota, anchor) => ['5/s', { quota, window: 'calendar-month', anchor }],
  (quota, anchor) => [
    { quota: 7, window: 'calendar-day', anchor },
    { quota, window: 'calendar-month', anchor, timeZone: 'Asia/Tokyo' },
  ],
  (quota, anchor) => [
    { quota: 5, window: '7d', anchor: '2029-01-31' },
    { quota, window: 'calendar-month', anchor },
  ],
  (quota) => ({ limit: `${quota}/5m`, block: `${parseInt(quota) + 1}m` }),
  (quota) => ({ limit: `${quota}/5m`, block: `${parseInt(quota) || 1}m` }),
  (quota) => ({ quota, window: '1m', burst: 7 }),
  (quota) => ['7/m', `${quota}/m`],
);
const answers = fc.tuple(shapes, quotas, anchors).map(([shape, ...own]) => shape(...own));

it.each(STORES)('plans that are nearly alike each hold as written, on %s', async (store) => {
  const plans = fc.sample(answers, { seed: 7, numRuns: 300 });
  const fields = { by: 'org', limit: '1/m' };
  const plan = ({ org }) => plans[org];
  const { limiter, policies } = await withPolicy(
    store,
    { ...fields, plan },
    { policies: { written: fields } },
  );
  const figures = ({ allowed, limits }) => [
    allowed,
    limits.map(({ policy, name, ...rest }) => ({ ...rest, name: name.slice(policy.length) })),
  ];
  const expectAlike = () =>
    inTurn(plans.length, async (org) => {
      const own = await limiter.consume('api', { org }, { cost: 3 });
      const written = await limiter.consume('written', { org }, { cost: 3, limit: plans[org] });
      expect([plans[org], figures(own)]).toEqual([plans[org], figures(written)]);
    });
  await expectAlike();
  await expectAlike();
  // After a live change they are read from their text.
  for (const name of ['api', 'written']) await policies.set(name, { block: '1h' });
  await expectAlike();
});

it('a plan holds while thousands of others are in use', async () => {
  const plan = ({ org }) => ({ quota: 3 + Number(org), window: 'calendar-month' });
  const { consume } = await withPolicy('memory', { by: 'org', limit: '1/m', plan });
  const first = await inTurn(2, () => consume(1, { org: 0 }));
  await inTurn(3000, (org) => consume(1, { org: org + 1 }));
  expect(passed([...first, ...(await inTurn(3, () => consume(1, { org: 0 })))])).toBe(3);
});

it.each([
  ['ip', (ip) => ({ ip })],
  ['country', (ip) => ({ ip, country: ip.endsWith('1') ? 'DE' : 'FR' })],
])('an async tier that reads %s answers for that alone', async (fact, factsAt) => {
  const tier = jest.fn(async (caller) =>
    ['192.0.2.1', 'DE'].includes(caller[fact]) ? 'pro' : 'free',
  );
  const policy = { by: 'user', limit: '2/m', tiers: { pro: '9/m' } };
  const { limiter } = await withPolicy('memory', policy, { identify: { tier } });
  const quotaAt = async (index) =>
    (await limiter.peek('api', { user: 'ann', ...factsAt(`192.0.2.${1 + (index % 2)}`) })).quota;
  expect(await inTurn(4, quotaAt)).toEqual([9, 2, 9, 2]);
  tier.mockClear();
  expect(await inTurn(4, quotaAt)).toEqual([9, 2, 9, 2]);
  expect(tier).not.toHaveBeenCalled();
});
