import { inTurn, startApp, storeOptions, STORES, testClock } from '../support/app';
import { afterTest } from '../support/cleanup';
import { until } from '../support/redis.cjs';
import { examplesIn, runExample } from './examples';

const DAY = 86_400_000;
const [api, job] = examplesIn('docs/billing.md').map(runExample);

describe.each(STORES)('the LLM API on the %s store', (store) => {
  async function start() {
    const mails = [];
    Object.assign(globalThis, {
      accounts: { byKey: async (key) => ({ id: key, org: key.split('-')[0] }) },
      mail: { send: (org, text) => mails.push(`${org}: ${text}`) },
      model: { complete: async (prompt) => ({ text: 'ok', tokens: JSON.parse(prompt) }) },
    });
    afterTest(() => ['accounts', 'mail', 'model'].forEach((name) => delete globalThis[name]));
    const clock = testClock();
    const { app, http, limiter } = await startApp(
      { controllers: [api.CompletionsController], providers: [api.Payments] },
      { ...api.limits, redis: undefined, ...storeOptions(store), clock },
    );
    const payments = app.get(api.Payments);
    return {
      limiter,
      clock,
      mails,
      payments,
      pay: (org, credits) => payments.paid({ id: `${org} ${credits}`, org, credits }),
      /** The prompt is the number of tokens that the answer takes. */
      ask: (body, org = 'acme') =>
        http.post('/completions').set('x-api-key', `${org}-1`).send(body),
      balance: async () => (await limiter.peek('balance', { org: 'acme' })).remaining,
    };
  }

  it('charges each model its real cost, within a limit of its own', async () => {
    const { pay, ask, balance, payments } = await start();
    await ask({ model: 'small', prompt: '5' }).expect(429);
    await inTurn(2, () => pay('acme', 100_000));
    await ask({ model: 'large', prompt: '3000', maxTokens: 4000 }).expect(201);
    await ask({ model: 'large', prompt: '1', maxTokens: 4000 }).expect(429, /"policy":"large"/);
    await ask({ model: 'small', prompt: '70', maxTokens: 4000 }).expect(201);
    expect(await balance()).toBe(69_930);
    expect(await payments.refunded({ id: 'r', org: 'acme', credits: 100_000 })).toBe(69_930);
  });

  it.each([
    [{ model: 'large', prompt: 'breaks the model' }, 500],
    [{ model: 'large', prompt: '0', maxTokens: 'many' }, 201],
    [{ model: 'huge', prompt: '5' }, 400],
    [{ model: ['small'], prompt: '5' }, 400],
    [undefined, 400],
  ])('charges nothing for %j', async (body, status) => {
    const { pay, ask, balance } = await start();
    await pay('acme', 10_000);
    await ask(body).expect(status);
    expect(await balance()).toBe(10_000);
  });

  it('sends one email when the balance is low, and another after a top-up', async () => {
    const { pay, ask, mails } = await start();
    await pay('acme', 1000);
    await ask({ model: 'small', prompt: '100', maxTokens: 1000 }).expect(201);
    await inTurn(9, () => ask({ model: 'small', prompt: '100', maxTokens: 100 }).expect(201));
    await pay('acme', 4000);
    await ask({ model: 'small', prompt: '3500', maxTokens: 4000 }).expect(201);
    await until(() => mails.length > 1);
    expect(mails).toEqual(['acme: You have 200 credits left.', 'acme: You have 500 credits left.']);
  });

  it('has each final day billed once, however often the job runs', async () => {
    const { pay, ask, clock, limiter } = await start();
    const billed = new Map();
    const service = { record: async ({ key, ...usage }) => billed.set(key, usage) };
    for (const org of ['acme', 'beta']) await pay(org, 100_000);
    await inTurn(10, async (day) => {
      for (const org of ['acme', 'beta']) await ask({ model: 'large', prompt: `${day + 1}` }, org);
      clock.advance(DAY);
      if (day % 3 === 0)
        await inTurn(2, () => job.sendFinalDays(limiter, service, new Date(clock())));
    });
    const acme = [...billed.values()].filter(({ org }) => org === 'acme');
    expect(acme.map(({ quantity }) => quantity)).toEqual([10, 20, 30, 40, 50, 60, 70, 80, 90]);
    expect(acme[0].day).toEqual(new Date('2030-01-15'));
    expect(billed.size).toBe(18);
  });
});
