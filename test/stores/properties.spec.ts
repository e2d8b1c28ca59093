import fc from 'fast-check';
import { atOnce, inTurn, START, STORES } from '../support/app';
import {
  ALGORITHMS,
  amounts,
  anyLimit,
  bareStore,
  check,
  figures,
  freshKey,
  rates,
  rule,
  SEED,
} from './bare-stores';

const quotas = fc.integer({ min: 1, max: 120 });
const lengths = fc.integer({ min: 20, max: 2000 });
const traffic = fc.array(
  fc.record({ gap: amounts(700), cost: fc.oneof(fc.constant(1), fc.integer({ min: 1, max: 25 })) }),
  { minLength: 30, maxLength: 90 },
);
const smallLimit = fc.oneof(...ALGORITHMS.map((name) => rates(name, quotas, lengths)));

function holds(...parts) {
  return fc.assert(fc.asyncProperty(...parts), { seed: SEED, numRuns: 40 });
}

describe.each(STORES)('the %s store', (kind) => {
  let store, clock;
  beforeEach(async () => ({ store, clock } = await bareStore(kind)));

  async function consume(key, limits, cost) {
    return (await store.consume([check(key, limits, cost)]))[0];
  }

  async function send(key, limits, calls) {
    clock.set(START);
    return inTurn(calls.length, (index) => {
      clock.advance(calls[index].gap);
      return consume(key, limits, calls[index].cost);
    });
  }

  function usedIn(admitted, from, to) {
    return admitted
      .filter(({ at }) => at > from && at <= to)
      .reduce((sum, { cost }) => sum + cost, 0);
  }

  it('admits at most the quota in any span of a sliding log, and refuses at most one slice late', () =>
    holds(rates('sliding-log', quotas, lengths), traffic, async (limit, calls) => {
      const limits = rule(limit);
      const { quota, window, slice } = limits.limits[0];
      const admitted = [];
      for (const receipt of await send(freshKey(), limits, calls)) {
        const { fits, at, cost } = receipt;
        if (fits) expect(usedIn(admitted, at - window, at) + cost).toBeLessThanOrEqual(quota);
        else expect(usedIn(admitted, at - window - (slice - 1), at) + cost).toBeGreaterThan(quota);
        if (fits) admitted.push(receipt);
      }
    }));

  it('gives the answers of GCRA from a token bucket', () =>
    holds(
      rates(
        'token-bucket',
        amounts(1e12).map((quota) => quota || 1),
      ),
      traffic,
      async (limit, calls) => {
        const limits = rule(limit);
        const [quota, window, burst] = ['quota', 'window', 'burst'].map((field) =>
          BigInt(limits.limits[0][field]),
        );
        // The theoretical arrival time, in 1/quota of a millisecond.
        let arrival = 0n;
        for (const { fits, at, cost } of await send(freshKey(), limits, calls)) {
          const now = BigInt(at) * quota;
          const next = (arrival > now ? arrival : now) + BigInt(cost) * window;
          expect(fits).toBe(next - now <= burst * window);
          if (fits) arrival = next;
        }
      },
    ));

  it('is not changed by a refusal', () =>
    holds(fc.array(smallLimit, { minLength: 1, maxLength: 3 }), traffic, async (limit, calls) => {
      const limits = rule(limit);
      const admitted = (await send(freshKey(), limits, calls)).filter(({ fits }) => fits);
      const alone = admitted.map(({ at, cost }, index) => ({
        gap: at - (admitted[index - 1]?.at ?? START),
        cost,
      }));
      expect((await send(freshKey(), limits, alone)).map(figures)).toEqual(admitted.map(figures));
    }));

  it('advertises the exact wait, and the exact time until a limit is whole', () =>
    holds(smallLimit, traffic, fc.integer({ min: 0, max: 300 }), async (limit, calls, debt) => {
      const [key, limits] = [freshKey(), rule(limit)];
      const paid = (await send(key, limits, calls)).findLast(({ fits }) => fits);
      if (paid) await store.settle(paid, { cost: debt, slots: 0 });
      const now = clock();
      const { burst } = limits.limits[0];
      const peek = (cost, after) => {
        clock.set(now + after);
        return store.peek(check(key, limits, cost));
      };
      for (const cost of [1, Math.ceil(burst / 2), burst]) {
        const [{ retryAfterMs, resetMs }] = (await peek(cost, 0)).outcomes;
        expect((await peek(cost, retryAfterMs)).fits).toBe(true);
        if (retryAfterMs > 0) expect((await peek(cost, retryAfterMs - 1)).fits).toBe(false);
        if (cost === burst) expect(resetMs).toBe(retryAfterMs);
      }
    }));

  it('advertises the exact time until one more unit fits, in every kind of answer', () =>
    holds(smallLimit, traffic, fc.integer({ min: -5, max: 150 }), async (limit, calls, change) => {
      const [key, limits] = [freshKey(), rule(limit)];
      async function expectExact(receipt) {
        const [{ quota, remaining, refillMs }] = receipt.outcomes;
        if (remaining === quota) return expect(refillMs).toBe(0);
        const fitsAfter = async (ms) => {
          clock.set(receipt.at + ms);
          return (await store.peek(check(key, limits, remaining + 1))).fits;
        };
        expect([await fitsAfter(refillMs - 1), await fitsAfter(refillMs)]).toEqual([false, true]);
        clock.set(receipt.at);
      }
      clock.set(START);
      for (const [index, { gap, cost }] of calls.slice(0, 30).entries()) {
        clock.advance(gap);
        const receipt = await consume(key, limits, cost);
        await expectExact(receipt);
        if (!receipt.fits || index % 7 !== 6) continue;
        await expectExact(await store.settle(receipt, { cost: Math.max(-cost, change), slots: 0 }));
        await expectExact(await store.peek(check(key, limits)));
      }
    }));

  it('is back where it was after a refund or a release', () =>
    holds(
      fc.array(anyLimit, { minLength: 1, maxLength: 3 }),
      traffic,
      amounts(50),
      async (limit, calls, cost) => {
        const [key, limits] = [freshKey(), rule(limit)];
        await send(key, limits, calls.slice(0, 5));
        const remaining = async () =>
          (await store.peek(check(key, limits))).outcomes.map((outcome) => outcome.remaining);
        const before = await remaining();
        const receipt = await consume(key, limits, cost);
        if (receipt.fits) await store.settle(receipt, { cost: -cost, slots: -1 });
        expect(await remaining()).toEqual(before);
      },
    ));

  it('keeps a blocked caller out for exactly the wait that it gave', () =>
    holds(smallLimit, fc.integer({ min: 1, max: 5000 }), async (limit, blockMs) => {
      const [key, limits] = [freshKey(), rule(limit, blockMs)];
      clock.set(START);
      await consume(key, limits, limits.limits[0].burst);
      const { blockedMs, outcomes } = await consume(key, limits, 1);
      expect(blockedMs).toBe(blockMs);
      clock.advance(Math.max(blockMs, outcomes[0].retryAfterMs) - 1);
      expect((await store.peek(check(key, limits))).fits).toBe(false);
      clock.advance(1);
      expect((await consume(key, limits, 1)).fits).toBe(true);
    }));

  it('answers a batch as it answers the same checks one by one', () => {
    const wanted = fc.record({
      key: fc.nat(2),
      rule: fc.nat(1),
      cost: fc.constantFrom(1, 1, 1, 0, 4),
    });
    const requests = fc.array(
      fc.uniqueArray(wanted, { minLength: 1, maxLength: 2, selector: ({ key }) => key }),
      { minLength: 40, maxLength: 100 },
    );
    const rules = fc.array(fc.tuple(fc.oneof(smallLimit, anyLimit), fc.constantFrom(0, 1000)), {
      minLength: 2,
      maxLength: 2,
    });
    return holds(rules, requests, async (limits, calls) => {
      const parsed = limits.map(([limit, blockMs]) => rule(limit, blockMs));
      const run = async (sendAll) => {
        const keys = [freshKey(), freshKey(), freshKey()];
        const checksOf = (index) =>
          calls[index].map(({ key, rule, cost }) => check(keys[key], parsed[rule], cost));
        return (await sendAll(calls.length, (index) => store.consume(checksOf(index))))
          .flat()
          .map(figures);
      };
      expect(await run(atOnce)).toEqual(await run(inTurn));
    });
  });
});
