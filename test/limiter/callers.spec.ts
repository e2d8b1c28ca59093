import { inTurn, passed } from '../support/app';
import { withPolicy } from './with-policy';

const TIERED = { by: ['apiKey', 'user', 'ip'], limit: '2/h', tiers: { pro: '50/h' } };

function start(identify, policy = TIERED) {
  return withPolicy('memory', policy, { identify: { apiKey: { verify: false }, ...identify } });
}

describe('a caller that is named in code', () => {
  const verify = async (key) => (key === 'good' ? { id: 42 } : []);

  it('gets no quota for a key that is not verified, nor the quota of an account', async () => {
    const { limiter } = await start({ apiKey: { verify } });
    await expect(limiter.consume('api', { apiKey: '42' })).rejects.toThrow('was not verified');
    const madeUp = (index) => limiter.consume('api', { apiKey: `key${index}`, ip: '192.0.2.1' });
    expect(passed(await inTurn(5, madeUp))).toBe(2);
    expect((await limiter.consume('api', { apiKey: 'good' })).remaining).toBe(1);
    expect((await limiter.consume('api', { account: 42, tier: null })).remaining).toBe(0);
  });

  it('cannot be banned by a key while its look-up fails', async () => {
    const { policies } = await start({
      apiKey: { verify: () => Promise.reject(new Error('down')) },
    });
    await expect(policies.override('api', { apiKey: 'good' }, { limit: 'deny' })).rejects.toThrow(
      'was not verified, since its look-up failed',
    );
  });

  it.each([
    ['usage', { id: 'acme' }, "The caller's id is 'acme': no caller has such an id."],
    ['refresh', { id: 7, org: 'acme' }, "The caller's id is 7: no caller has such an id."],
    ['usage', { tier: 'pro' }, 'The caller names nobody. Give a user, an organisation,'],
    ['usage', ['ann'], 'The caller is a list.'],
    ['forget', undefined, 'The caller names nobody.'],
    ['forget', { user: 1, org: 2 }, 'The caller has user and org. Give only one.'],
  ])('is rejected by %s in plain words if it is %j', async (method, caller, message) => {
    const { limiter } = await start({});
    await expect(limiter[method](caller)).rejects.toThrow(message);
  });

  it.each([
    [{ user: 1 }, 'It counts by organisation or API key, so give { org } or { apiKey }.'],
    [{ id: 'k#0123456789abcdef' }, "policy 'api' never counts by a key of your own."],
    [{ apiKey: 'bad' }, 'The API key was not verified, since it is unknown,'],
  ])('is told what the policy counts by if it is %j', async (caller, message) => {
    const { limiter } = await start({ apiKey: { verify } }, { ...TIERED, by: ['org', 'apiKey'] });
    await expect(limiter.consume('api', caller)).rejects.toThrow(message);
  });

  it('is shown by the name of its account, unless that is the key', async () => {
    const labelUnder = async (apiKey) => {
      const { policies } = await start({ apiKey });
      return (await policies.lookUp('api', { account: 'storefront' })).caller.label;
    };
    expect(await labelUnder({ verify })).toBe('storefront');
    expect(await labelUnder({ verify: false })).toMatch(/^a#/);
  });

  it('cannot be banned under a counter that everyone shares', async () => {
    const { policies, limiter } = await start({}, { by: 'global', limit: '9/m' });
    await expect(policies.override('api', { user: 'eve' }, { limit: 'deny' })).rejects.toThrow(
      'would hold for others too',
    );
    expect((await limiter.consume('api', { user: 'ann' })).allowed).toBe(true);
  });

  it('keeps an override that works through a change of algorithm', async () => {
    const { policies, limiter } = await start({});
    await policies.override(
      'api',
      { user: 'ann' },
      { limit: { quota: 60, window: '1m', burst: 7 } },
    );
    await policies.set('api', { algorithm: 'fixed-window' });
    expect((await limiter.consume('api', { user: 'ann' })).quota).toBe(7);
  });
});

describe('a tier look-up', () => {
  it.each([{ code: 404 }, { message: ['no'] }, undefined])(
    'that rejects with %p gives the base limit',
    async (reason) => {
      const { limiter, logs } = await start({ tier: () => Promise.reject(reason) });
      expect((await limiter.consume('api', { user: 'ann' })).quota).toBe(2);
      expect(logs.join()).toContain('identify.tier failed');
    },
  );

  it('that fails keeps the last answer for ten minutes, and the key out of the log', async () => {
    let down = false;
    const tier = async ({ apiKey }) =>
      down ? Promise.reject(new Error(`no row for ${apiKey}`)) : 'pro';
    const { limiter, clock, logs } = await start({ tier });
    const quota = async () => (await limiter.consume('api', { apiKey: 'sk_secret' })).quota;
    await quota();
    down = true;
    expect(await inTurn(2, () => clock.advance(301_000) && quota())).toEqual([50, 2]);
    expect(logs.join()).toContain('no row for ***');
  });

  it('is not shared between the strangers behind one counter', async () => {
    const tier = async ({ ip }) => (ip === '192.0.2.1' ? 'pro' : undefined);
    const { limiter } = await start({ tier }, { ...TIERED, by: 'global' });
    const quotas = await inTurn(
      2,
      async (index) => (await limiter.consume('api', { ip: `192.0.2.${index + 1}` })).quota,
    );
    expect(quotas).toEqual([50, 2]);
  });
});

it("keeps an API key out of the log when a plan's look-up fails", async () => {
  const plan = ({ apiKey }) => Promise.reject(new Error(`no row for ${apiKey}`));
  const { limiter, logs } = await start({}, { ...TIERED, plan });
  await limiter.consume('api', { apiKey: 'sk_secret' });
  expect(logs.join()).toContain('no row for ***');
});

describe('a tier that only verify knows', () => {
  const apiKey = { verify: async () => ({ id: 'a1', org: 'acme', tier: 'pro' }) };
  const api = { by: 'org', limit: '10/calendar-month', tiers: { pro: '1000/calendar-month' } };
  const ACME = { org: 'acme' };
  const ASKS = 'Give its apiKey or its tier too, or tier: null';

  it.each([
    ['consume', (limiter, caller) => limiter.consume('api', caller)],
    ['acquire', (limiter, caller) => limiter.acquire('api', caller)],
    ['charge', (limiter, caller) => limiter.charge('api', caller, 50)],
    ['peek', (limiter, caller) => limiter.peek('api', caller)],
    ['usage', (limiter, caller) => limiter.usage(caller)],
  ])('is not guessed by %s, which spends no credits', async (_name, call) => {
    const { limiter } = await start({ apiKey }, api);
    await limiter.grant('api', ACME, 100);
    for (const caller of [ACME, { id: 'o:acme' }, { ...ACME, account: 'a1' }])
      await expect(call(limiter, caller)).rejects.toThrow(ASKS);
    await call(limiter, { apiKey: 'key' });
    await call(limiter, { ...ACME, tier: 'pro' });
    expect(await limiter.usage({ apiKey: 'key' })).toMatchObject([{ quota: 1000, credits: 100 }]);
  });

  it.each([
    ['an account', { by: 'apiKey' }, { account: 'a1' }],
    ['a caller whose plan gives nothing', { plan: async () => undefined }, ACME],
  ])('is not guessed for %s', async (_name, policy, caller) => {
    const { limiter } = await start({ apiKey }, { ...api, ...policy });
    await expect(limiter.consume('api', caller)).rejects.toThrow(ASKS);
  });

  it.each([
    ['the caller has tier: null', {}, {}, { tier: null }, 10],
    ["the caller's tier is an empty column", {}, {}, { tier: undefined }, 10],
    ['a plan answers', {}, { plan: () => '7/m' }, {}, 7],
    ['a plan fails', {}, { plan: () => Promise.reject(new Error('down')) }, {}, 10],
    ['identify.tier is asked', { tier: () => undefined }, {}, {}, 10],
    ['keys are not verified', { apiKey: { verify: false } }, {}, {}, 10],
    ['a user is counted', {}, { by: 'user' }, { user: 'ann' }, 10],
  ])('is not asked for if %s', async (_name, identify, policy, facts, quota) => {
    const { limiter } = await start({ apiKey, ...identify }, { ...api, ...policy });
    expect((await limiter.consume('api', { ...ACME, ...facts })).quota).toBe(quota);
  });

  it('is not needed to manage a caller', async () => {
    const { limiter } = await start({ apiKey }, { ...api, keepUsage: '30d' });
    await limiter.charge('api', { apiKey: 'key' }, 1010);
    await limiter.grant('api', ACME, 100);
    await limiter.revoke('api', ACME, 1);
    await limiter.pause('api', ACME, '1m');
    expect(await limiter.pastUsage('api', ACME)).toMatchObject([{ used: 1010 }]);
    await limiter.reset('api', ACME);
    await limiter.refresh(ACME);
    await limiter.forget(ACME);
  });
});
