import { atOnce, inTurn, passed, startLimiter, STORES } from '../support/app';
import { until } from '../support/redis.cjs';
import { withPolicy } from './with-policy';

const others = (consume, count) => inTurn(count, (index) => consume(1, { user: `other${index}` }));

describe.each(STORES)('on the %s store', (store) => {
  it('a name that has to be hashed is one caller, by its text and by its id', async () => {
    const { consume, limiter, events } = await withPolicy(store, { by: 'user', limit: '2/m' });
    const refused = [];
    events.refused$.subscribe(({ caller }) => refused.push(caller.id));
    const caller = { user: 'Zoë Müller' };
    expect(passed(await atOnce(3, () => consume(1, caller)))).toBe(2);
    await until(() => refused.length > 0);
    expect(refused).toEqual([expect.stringMatching(/^u#/)]);
    await limiter.reset('api', { id: refused[0] });
    expect(passed(await inTurn(3, () => consume(1, caller)))).toBe(2);
  });

  it('a slot stays free after its caller is reset, and a later one is still renewed', async () => {
    const { consume, limiter, clock, remaining } = await withPolicy(store, {
      limit: { concurrent: 3 },
    });
    const [before] = await inTurn(2, () => consume());
    await limiter.reset('api', 'ann');
    const after = await consume();
    for (let turn = 0; turn < 5; turn++) {
      clock.advance(9000);
      await limiter.release(await consume(1, 'bob'));
      expect(await remaining()).toBe(2);
    }
    await limiter.release(before);
    expect(await remaining()).toBe(2);
    await limiter.release(after);
    expect(await remaining()).toBe(3);
  });

  it('credits outlast a table that is full', async () => {
    const { consume, limiter } = await withPolicy(
      store,
      { by: 'user', limit: '1/m' },
      { maxKeys: 5 },
    );
    await limiter.grant('api', { user: 'ann' }, 2);
    await others(consume, 50);
    expect(passed(await inTurn(5, () => consume(1, { user: 'ann' })))).toBe(3);
  });
});

it('a use that sync owes outlasts a table that is full', async () => {
  const policy = { by: 'user', limit: '1000/h', sync: { every: '1m' } };
  const { consume, module, settings } = await withPolicy('redis', policy, { maxKeys: 5 });
  const { limiter: observer } = await startLimiter(settings);
  const left = async () => (await observer.peek('api', { user: 'ann' })).remaining;
  await inTurn(3, () => consume(1, { user: 'ann' }));
  await others(consume, 50);
  await consume(1, { user: 'ann' });
  expect(await left()).toBe(1000);
  await module.close();
  await until(async () => (await left()) === 996);
});
