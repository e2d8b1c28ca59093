import fc from 'fast-check';
import { provisional as inShadow, whileUnsure } from '../../lib/policy/temporary-rules';
import { atOnce, testClock } from '../support/app';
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
  startTimes,
} from './bare-stores';

const index = fc.nat(1000);
const share = fc.double({ min: 0, max: 1.2, noNaN: true });
/** A cost is a plain amount, or a share of the quota, so that large quotas run out too. */
const cost = fc.oneof(
  { weight: 3, arbitrary: fc.constant(1) },
  amounts(1e12),
  fc.record({ share }),
);
const target = fc.record({ key: fc.nat(1), rule: index, cost });
const action = fc.oneof(
  {
    weight: 10,
    arbitrary: fc.record({
      consume: fc.uniqueArray(target, { minLength: 1, selector: ({ key }) => key }),
      times: fc.constantFrom(1, 1, 1, 3, 40),
    }),
  },
  { weight: 3, arbitrary: fc.record({ advance: fc.record({ share }) }) },
  { weight: 3, arbitrary: fc.record({ advance: fc.integer({ min: -20, max: 300 }) }) },
  { weight: 1, arbitrary: fc.record({ advance: fc.integer({ min: -9000, max: -40 }) }) },
  {
    weight: 2,
    arbitrary: fc.record({
      writeBack: target,
      age: fc.record({ share }),
      blockMs: fc.constantFrom(0, 0, 500),
      paid: fc.constantFrom(0, 0, 0.5, 1),
      id: fc.option(fc.nat(3), { freq: 2 }),
    }),
  },
  {
    weight: 4,
    arbitrary: fc.record({
      settle: index,
      actual: fc.oneof(fc.constant(0), cost),
      slots: fc.integer({ min: -1, max: 1 }),
    }),
  },
  { weight: 1, arbitrary: fc.record({ peek: target }) },
  { weight: 1, arbitrary: fc.record({ reset: target }) },
  { weight: 1, arbitrary: fc.record({ resetShort: target }) },
  {
    weight: 2,
    arbitrary: fc.record({
      grant: target,
      sign: fc.constantFrom(1, 1, 1, -1),
      lifeMs: fc.constantFrom(200, 5000, 1e12),
    }),
  },
  { weight: 1, arbitrary: fc.record({ pause: target, forMs: fc.constantFrom(0, 20, 100) }) },
);

function scenarios(limit) {
  const rules = fc.record({
    limits: fc.array(limit, { minLength: 1, maxLength: 3 }),
    blockMs: fc.constantFrom(0, 0, 0, 150, 3_600_000, [20, 150, 700], [1, 60_000]),
    provisional: fc.constantFrom(false, false, false, 'unsure', 'shadow'),
  });
  return fc.record({
    start: startTimes,
    keepMs: fc.constantFrom(0, 1e13),
    rules: fc.array(rules, { minLength: 1, maxLength: 3 }),
    actions: fc.array(action, { minLength: 20, maxLength: 60 }),
  });
}

/** Plays a scenario on a store, and gives every answer. */
async function play({ store, clock }, scenario, keys) {
  const rules = scenario.rules.map(({ limits, blockMs, provisional }) => {
    const own = rule(limits, blockMs, scenario.keepMs);
    if (provisional === 'shadow') return inShadow(own);
    return provisional ? whileUnsure(own, { overriddenBy: (text) => rule(JSON.parse(text)) }) : own;
  });
  const sized = (amount, whole) =>
    Math.min(1e12, amount.share === undefined ? amount : Math.round(amount.share * whole));
  const checkOf = (wanted) => {
    const chosen = rules[wanted.rule % rules.length];
    return check(keys[wanted.key], chosen, sized(wanted.cost, chosen.limits[0].burst));
  };
  const answers = [];
  const [charged, adjusted] = [[], []];
  clock.set(scenario.start);
  for (const step of scenario.actions) {
    if (step.consume) {
      for (const receipts of await atOnce(step.times, () =>
        store.consume(step.consume.map(checkOf)),
      )) {
        if (receipts.every(({ fits }) => fits)) charged.push(...receipts);
        answers.push(...receipts);
      }
    } else if (step.advance !== undefined) {
      clock.advance(sized(step.advance, rules[0].limits[0].window));
    } else if (step.writeBack) {
      const { cost, ...use } = checkOf(step.writeBack);
      const madeAt = clock() - sized(step.age, use.rule.limits[0].window);
      const nothing = store.unplaced({ ...use, cost: 0 }, madeAt);
      const blockedUntil = clock() + Math.min(step.blockMs, use.rule.blockMs);
      const paid = use.rule.credited < 0 ? 0 : Math.floor(step.paid * cost);
      const id = step.id === null ? undefined : { key: `${use.key}~id${step.id}`, ttlMs: 1e13 };
      const settlement = { cost, slots: 1, madeAt, blockedUntil, paid, id };
      const receipt = await store.settle(nothing, settlement);
      if (!receipt.isRepeat) charged.push(store.unplaced({ ...use, cost }, 0).answerAs(receipt));
      answers.push(receipt);
    } else if (step.grant) {
      const wanted = checkOf(step.grant);
      const amount = step.sign * (wanted.cost + 1);
      adjusted.push(await store.adjust(wanted, { amount, expiresAt: clock() + step.lifeMs }));
    } else if (step.pause) {
      const nothing = store.unplaced(checkOf(step.pause), 0);
      const pause = { cost: 0, slots: 0, blockedUntil: clock() + step.forMs, pauses: true };
      answers.push(await store.settle(nothing, pause));
    } else if (step.peek) {
      answers.push(await store.peek(checkOf(step.peek)));
    } else if (step.reset) {
      await store.reset(checkOf(step.reset));
    } else if (step.resetShort) {
      await store.resetShort(checkOf(step.resetShort));
    } else if (charged.length > 0) {
      const [receipt] = charged.splice(step.settle % charged.length, 1);
      const change = sized(step.actual, receipt.cost) - receipt.cost;
      answers.push(await store.settle(receipt, { cost: change, slots: step.slots }));
    }
  }
  const rowsOf = (rows) =>
    rows.map(({ start, end, quota, used, creditsUsed, overage }) => [
      start,
      end,
      quota,
      used,
      creditsUsed,
      overage,
    ]);
  const usage = await atOnce(2, async (key) => {
    const { day, period } = await store.pastUsage({ key: keys[key] });
    return [rowsOf(day), rowsOf(period)];
  });
  return { answers: answers.map(figures), adjusted, usage };
}

describe('Lua and its TypeScript twin', () => {
  const subjects = [
    ...ALGORITHMS.map((name) => [name, rates(name)]),
    ['every kind of limit together', anyLimit],
    [
      'anchors and time zones',
      fc.record(
        {
          quota: amounts(1e12),
          window: fc.constantFrom('calendar-day', 'calendar-month'),
          anchor: fc.constantFrom('2020-01-31T09:00', '2020-01-20', '2020-01-03T23:30'),
          timeZone: fc.constantFrom('Europe/Berlin', 'Pacific/Auckland'),
        },
        { requiredKeys: ['quota', 'window'] },
      ),
    ],
    [
      'small quotas and prepaid limits',
      fc.record({
        quota: fc.constantFrom(0, 0, 5, 20),
        window: fc.constantFrom('calendar-day', 'calendar-month', 'calendar-year'),
        soft: fc.constant(false),
      }),
    ],
    [
      'small quotas, which are blocked often',
      rates('sliding-log', fc.constantFrom(1, 2), fc.constantFrom(30, 200)),
    ],
    [
      'soft limits',
      fc
        .oneof(...ALGORITHMS.map((name) => rates(name)))
        .map((limit) => ({ ...limit, soft: parseInt(limit.window) % 3 === 0 })),
    ],
  ];

  it.each(subjects)(
    'agree on every field under %s',
    async (_name, limit) => {
      const redis = await bareStore('redis');
      const memory = await bareStore('memory');
      const verdicts = new Set();
      await fc.assert(
        fc.asyncProperty(scenarios(limit), async (scenario) => {
          const keys = [freshKey(), freshKey()];
          const expected = await play(memory, scenario, keys);
          memory.store.clear();
          expect(await play(redis, scenario, keys)).toEqual(expected);
          for (const { fits, blockedMs } of expected.answers)
            verdicts.add(blockedMs > 0 ? 'blocked' : fits);
        }),
        { seed: SEED, numRuns: Number(process.env.PROPERTY_RUNS ?? 40) },
      );
      expect(verdicts).toEqual(new Set([true, false, 'blocked']));
    },
    600_000,
  );

  it('agree with the calendar on the first and last moment of each month for 130 years', async () => {
    const { store, clock } = await bareStore('redis', testClock());
    const monthly = rule('9/calendar-month');
    for (let month = 0; month < 130 * 12; month++) {
      const [start, end] = [Date.UTC(1975, month), Date.UTC(1975, month + 1)];
      for (const at of [start, end - 1]) {
        clock.set(at);
        const [{ outcomes }] = await store.consume([check(freshKey(), monthly)]);
        expect(outcomes[0].resetAt).toBe(end);
      }
    }
  });
});
