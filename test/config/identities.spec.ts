import calculateSlot from 'cluster-key-slot';
import fc from 'fast-check';
import { Identity } from '../../lib/model/identity';
import { atOnce, passed, sharedRedis, startLimiter, STORES, storeOptions } from '../support/app';

const LONG = 'x'.repeat(200_000);
const ALIKE = ['ann', 'Ann', 'ann ', 'a:b', 'a', '{a}', '}', 'é', 'e\u0301', '\ud800', '\ud801'];
const ODD = ['\0', '\r\n', '__proto__', '用户', '😀', '192.0.2.1', `${LONG}1`, `${LONG}2`];
const RANDOM = fc.sample(fc.string({ unit: 'binary', minLength: 1 }), { seed: 7, numRuns: 100 });
const CALLERS = [
  ...[...new Set([...ALIKE, ...ODD, ...RANDOM])].flatMap((text) => [text, { user: text }]),
  { ip: '192.0.2.1' },
];

async function start(options) {
  const policies = { api: { by: ['user', () => undefined], limit: '1/h' } };
  const { limiter } = await startLimiter({ ...options, policies });
  return () => atOnce(CALLERS.length, (index) => limiter.consume('api', CALLERS[index]));
}

describe('identities of any length or alphabet', () => {
  it.each(STORES)('each have a counter of their own with %s', async (store) => {
    const callAll = await start(storeOptions(store));
    expect(passed(await callAll())).toBe(CALLERS.length);
    expect(passed(await callAll())).toBe(0);
  });

  it('spread as Redis hashes their ids, which decides their keys on Cluster', () => {
    const identities = [...ALIKE, ...ODD, ...RANDOM].map((text) => Identity.of('user', text));
    expect(identities.map(({ hashSlot }) => hashSlot)).toEqual(
      identities.map(({ id }) => calculateSlot(id)),
    );
  });

  it('make short, printable keys with no hash tag', async () => {
    const options = storeOptions('redis');
    await (
      await start(options)
    )();
    const keys = await sharedRedis().keys(`${options.prefix}*api:[uki][:#]*`);
    expect(keys.length).toBeGreaterThanOrEqual(CALLERS.length);
    expect(keys.filter((key) => !/^[!-z]{1,100}$/.test(key))).toEqual([]);
  });
});
