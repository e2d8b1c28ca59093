import fc from 'fast-check';
import { atOnce, sharedRedis } from '../support/app';
import { ALGORITHMS, bareStore, check, freshKey, rule, SEED } from './bare-stores';

describe('a counter in Redis', () => {
  it.each(ALGORITHMS)(
    'that is damaged under %s fails no check and harms no other',
    async (algorithm) => {
      const { store, prefix, clock } = await bareStore('redis');
      const redis = sharedRedis();
      const limits = rule(
        [
          { algorithm, quota: 9, window: '1m' },
          { algorithm, quota: 50, window: '1h' },
        ],
        1000,
      );
      for (let hits = 0; hits < 4; hits++) {
        await store.consume([check('sound', limits)]);
        clock.advance(500);
      }
      const sound = await redis.getBuffer(`${prefix}:1:sound`);
      const flips = fc.array(fc.tuple(fc.nat(sound.length - 1), fc.nat(255)), { maxLength: 6 });
      const damage = fc.oneof(
        fc.uint8Array({ maxLength: 200 }).map(Buffer.from),
        fc.tuple(flips, fc.nat(2 * sound.length)).map(([changes, length]) => {
          const bytes = Buffer.from(sound);
          for (const [at, value] of changes) bytes[at] = value;
          return bytes.subarray(0, length);
        }),
      );

      await fc.assert(
        fc.asyncProperty(damage, async (bytes) => {
          const keys = [freshKey(), freshKey(), freshKey()];
          await redis.set(`${prefix}:1:${keys[1]}`, bytes, 'PX', 60_000);
          const [[before], [damaged], [after]] = await atOnce(3, (index) =>
            store.consume([check(keys[index], limits)]),
          );
          expect([before, after].map(({ outcomes }) => outcomes[0].remaining)).toEqual([8, 8]);
          for (const { remaining, resetMs, retryAfterMs } of damaged.outcomes) {
            expect(
              [remaining, resetMs, retryAfterMs].every(
                (figure) => Number.isInteger(figure) && figure >= 0,
              ),
            ).toBe(true);
          }
          if (damaged.fits) await store.settle(damaged, { cost: -1, slots: 0 });
          expect(await redis.pttl(`${prefix}:1:${keys[1]}`)).not.toBe(-1);
        }),
        { seed: SEED, numRuns: Number(process.env.PROPERTY_RUNS ?? 300) },
      );
    },
    600_000,
  );

  it('stays within slots + 1 entries, through debts and changes of quota', async () => {
    const { store, prefix, clock } = await bareStore('redis');
    const redis = sharedRedis();
    const [exact, sliced] = [rule('32/m'), rule('1000000/m')];
    const [paid] = await store.consume([check('log', exact)]);
    let longest = 0;
    for (let step = 0; step < 300; step++) {
      clock.advance(step < 100 ? 1 : 700);
      await (step < 100
        ? store.settle(paid, { cost: 1, slots: 0 })
        : store.consume([check('log', sliced)]));
      longest = Math.max(longest, await redis.strlen(`${prefix}:1:log`));
    }
    const debtBytes = 62;
    expect(longest).toBe(2 + 14 + 6 + 33 * 12 + debtBytes);
  });
});
