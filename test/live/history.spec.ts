import { Cluster } from 'ioredis';
import { RateLimitConfigError, RateLimitStoreError } from 'nestjs-sluice';
import { atOnce, inTurn, START, STORES } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startCluster, startRedis, until } from '../support/redis.cjs';
import { ANN, BOB, fleetOf, startLive } from './live-limiter';
import { SETTINGS } from './stored-overrides';

const CALLER = { kind: 'user', id: 'u:ann', label: 'ann' };
const actions = (entries) => entries.map(({ action }) => action);

describe.each(STORES)('on the %s store', (store) => {
  it('says who changed what, when, and from what', async () => {
    const tiers = { Pro: '50/m', old: '5/m', kept: '6/m' };
    const { policies, limiter, clock } = await startLive(store, { tiers });
    const signed = { author: '<b>ops</b>', note: 'Two\nlines, "quoted"' };
    const changes = { limit: '20/m', tiers: { pro: '60/m', old: null, team: '9/m' } };
    await policies.set('api', changes, signed);
    clock.advance(1000);
    await policies.restore('api', { author: ' lead ' });
    await policies.override('api', ANN, { limit: ' DENY ', for: '1h', ...signed });
    await policies.override('api', ANN, { limit: '7/m' });
    await policies.removeOverride('api', ANN, { note: 'Paid' });
    await limiter.reset('api', ANN, signed);

    const later = { at: START + 1000, policy: 'api' };
    const ofAnn = { ...later, caller: CALLER };
    const ban = { limit: 'deny', expiresAt: START + 3_601_000 };
    expect(await policies.history()).toEqual([
      { ...ofAnn, ...signed, action: 'reset', before: [{ name: 'api-1m', used: 0 }] },
      { ...ofAnn, note: 'Paid', action: 'removeOverride', before: { limit: '7/m' } },
      { ...ofAnn, action: 'override', before: ban, after: { limit: '7/m' } },
      { ...ofAnn, ...signed, action: 'override', after: ban },
      {
        ...later,
        author: 'lead',
        action: 'restore',
        before: { limit: '20/m', tiers: { Pro: '60/m', old: null, team: '9/m' } },
        after: { limit: '10/m', tiers: { Pro: '50/m', old: '5/m', team: null } },
      },
      {
        ...signed,
        at: START,
        action: 'set',
        policy: 'api',
        before: { limit: '10/m', tiers: { pro: '50/m', old: '5/m', team: null } },
        after: changes,
      },
    ]);
  });

  it('has nothing of a call that is refused or alters nothing', async () => {
    const { policies } = await startLive(store);
    await policies.restore('api');
    await policies.removeOverride('api', ANN);
    await inTurn(2, () => policies.set('api', { limit: '3/m' }));
    await inTurn(2, () => policies.override('api', ANN, { limit: 'deny' }));
    await expect(policies.set('api', { limit: 'lots' })).rejects.toThrow(RateLimitConfigError);
    await expect(policies.restore('api', { author: {} })).rejects.toThrow(/author is .*give text/);
    await expect(policies.restore('api', { note: 'x'.repeat(1001) })).rejects.toThrow(/1000/);
    await expect(policies.restore('api', { auther: 'a' })).rejects.toThrow(/mean 'author'/);
    expect(actions(await policies.history())).toEqual(['override', 'set']);
  });

  it('does not show an override that had ended as the one before', async () => {
    const { policies, clock } = await startLive(store);
    await policies.override('api', ANN, { limit: 'deny', for: '1m' });
    clock.advance(60_000);
    await policies.override('api', ANN, { limit: '7/m' });
    expect((await policies.history())[0].before).toBeUndefined();
  });

  it('keeps the last 10,000 entries, and finds those of a caller among them', async () => {
    const { policies, limiter } = await startLive(store);
    await policies.override('api', BOB, { limit: 'deny' });
    await policies.override('api', ANN, { limit: 'deny' });
    await atOnce(9999, (user) => policies.override('api', { user }, { limit: 'deny' }));
    expect(await policies.history({ max: 20_000 })).toHaveLength(10_000);
    expect(await policies.history({ policy: 'api' })).toHaveLength(100);
    expect(await policies.history({ caller: BOB })).toEqual([]);
    expect(await policies.history({ policy: 'api', caller: ANN })).toMatchObject([
      { caller: CALLER },
    ]);
    await limiter.reset('api', ANN);
    expect(actions(await policies.history({ caller: CALLER }))).toEqual(['reset']);
    await expect(policies.history({ max: 0 })).rejects.toThrow(/max is 0/);
  });
});

it('chains the changes that instances on a Cluster make at once', async () => {
  const { nodes } = await forThisTest(startCluster());
  const redis = new Cluster(nodes, { lazyConnect: true });
  afterTest(() => redis.disconnect());
  const instances = await inTurn(2, fleetOf({ redis, timeout: '5s' }));
  await atOnce(10, async (at) => {
    const { policies } = instances[at % 2];
    await policies.set('api', { limit: `${20 + at}/m` });
    await policies.override('api', ANN, { limit: `${20 + at}/m` });
  });
  await instances[0].limiter.reset('api', ANN);
  const entries = await instances[1].policies.history();
  expect(entries).toHaveLength(21);
  for (const kind of ['set', 'override']) {
    const chain = entries.filter(({ action }) => action === kind);
    expect(chain.slice(0, -1).map(({ before }) => before)).toEqual(
      chain.slice(1).map(({ after }) => after),
    );
  }
});

it('gets no entry for a change that is put back after a loss of data', async () => {
  const server = await forThisTest(startRedis());
  const [{ policies }] = await inTurn(2, fleetOf({ redis: server.url, timeout: '5s' }));
  await policies.set('api', { limit: '3/m' });
  await server.admin.save();
  await policies.override('api', ANN, { limit: 'deny' });
  await server.kill();
  await expect(policies.history()).rejects.toThrow(RateLimitStoreError);
  await server.start();
  await until(() => server.admin.hexists(SETTINGS, 'override u:ann api').catch(() => false));
  await until(() => policies.history().catch(() => false));
  expect(actions(await policies.history())).toEqual(['set']);
});
