import { Controller, Get } from '@nestjs/common';
import { RateLimit, RateLimitConfigError } from 'nestjs-sluice';
import { atOnce, inTurn, passed, START, startApp, statuses, STORES } from '../support/app';
import { ANN, BOB, startLive } from './live-limiter';

describe.each(STORES)('on the %s store', (store) => {
  describe('a live change', () => {
    it('sets the limit and keeps usage, as does going back', async () => {
      const { policies, call } = await startLive(store);
      await inTurn(4, () => call());
      await policies.set('api', { limit: '20/m' });
      expect(await call()).toMatchObject({ quota: 20, remaining: 15 });
      await policies.set('api', { limit: '3/m' });
      expect((await call()).allowed).toBe(false);
      await policies.restore('api');
      expect(await call()).toMatchObject({ quota: 10, remaining: 4 });
    });

    it('lets a caller who was just refused in at once', async () => {
      const { policies, call } = await startLive(store);
      expect(passed(await inTurn(12, () => call()))).toBe(10);
      await policies.set('api', { limit: '11/m' });
      expect(passed(await inTurn(2, () => call()))).toBe(1);
    });

    it("keeps a bucket's level when its rate is raised a hundred times", async () => {
      const bucket = (quota) => ({ quota, window: '1m', burst: 16 });
      const { policies, call } = await startLive(store, { limit: bucket(30) });
      await inTurn(3, () => call());
      await policies.set('api', { limit: bucket(3000) });
      expect(await call()).toMatchObject({ allowed: true, remaining: 12 });
    });

    it('changes tiers and countries entry by entry', async () => {
      const { policies, call } = await startLive(store, { tiers: { pro: '50/m', old: '5/m' } });
      await policies.set('api', { tiers: { team: '30/m', old: null }, countries: { de: '2/m' } });
      await policies.set('api', { countries: { FR: 'deny' } });
      const quotaOf = async (facts) => (await call({ ...ANN, ...facts })).quota;
      expect(await quotaOf({ tier: 'pro' })).toBe(50);
      expect(await quotaOf({ tier: 'team' })).toBe(30);
      expect(await quotaOf({ tier: 'old' })).toBe(10);
      expect(await quotaOf({ country: 'DE' })).toBe(2);
      expect((await call({ ...BOB, country: 'FR' })).reason).toBe('denied');
    });

    it('switches between off, shadow and enforce', async () => {
      const { policies, call } = await startLive(store);
      await policies.set('api', { mode: 'off' });
      expect(passed(await inTurn(12, () => call(BOB)))).toBe(12);
      await policies.set('api', { mode: 'shadow' });
      expect(passed(await inTurn(12, () => call(ANN)))).toBe(12);
      await policies.set('api', { mode: 'enforce' });
      expect([(await call(ANN)).allowed, (await call(BOB)).remaining]).toEqual([false, 9]);
    });

    it('reaches an inline policy by the name of its place', async () => {
      @Controller()
      class Orders {
        @RateLimit({ limit: '1/h' }) @Get() list() {}
      }
      const { http, policies } = await startApp({ store, controllers: [Orders] });
      expect(policies.list()).toMatchObject([{ name: 'Orders.list', inline: true }]);
      await policies.set('Orders.list', { limit: '2/h' });
      expect(await statuses(3, () => http.get('/'))).toEqual([200, 200, 429]);
    });

    it.each([
      [{ limit: '5/M' }, /5\/M/],
      [{ limit: '1/m', mode: 'shadwo' }, /Did you mean 'shadow'/],
      [{ tiers: { pro: 'lots' } }, /tiers\.pro/],
      [{ limit: null }, /limit/],
      [{ by: 'ip' }, /only the code/],
      [{ limits: '1/m' }, /Did you mean 'limit'/],
      [{ nearLimit: NaN }, /nearLimit/],
    ])('alters nothing when it is %j', async (changes, message) => {
      const { policies, call } = await startLive(store);
      await policies.set('api', { limit: '7/m' });
      const error = await policies.set('api', changes).catch((thrown) => thrown);
      expect(error).toBeInstanceOf(RateLimitConfigError);
      expect(error.message).toMatch(message);
      expect(policies.list()[0].changes).toEqual({ limit: '7/m' });
      expect((await call()).quota).toBe(7);
    });

    it('loses none of many that are made at once', async () => {
      const { policies } = await startLive(store);
      await atOnce(20, (index) => policies.set('api', { tiers: { [`t${index}`]: '1/m' } }));
      expect(Object.keys(policies.list()[0].options.tiers)).toHaveLength(20);
    });

    it('is not made by editing what list gives', async () => {
      const { policies, call } = await startLive(store, { tiers: { pro: ['50/m'] } });
      policies.list()[0].options.tiers.pro[0] = '1/m';
      await policies.set('api', { limit: '7/m' });
      expect((await call({ ...ANN, tier: 'pro' })).quota).toBe(50);
    });
  });

  describe('an override', () => {
    it('gives one caller another limit, with its usage, until it is removed', async () => {
      const { policies, call } = await startLive(store);
      await call();
      await policies.override('api', ANN, { limit: '100/m' });
      await policies.restore('api');
      expect(await call()).toMatchObject({ quota: 100, remaining: 98 });
      expect((await call(BOB)).quota).toBe(10);
      await policies.removeOverride('api', ANN);
      expect(await call()).toMatchObject({ quota: 10, remaining: 7 });
    });

    it('lifts the limit', async () => {
      const { policies, call } = await startLive(store);
      await policies.override('api', ANN, { limit: 'unlimited' });
      expect(passed(await atOnce(30, () => call()))).toBe(30);
    });

    it('bans until it expires', async () => {
      const { policies, call, clock } = await startLive(store);
      await policies.override('api', ANN, { limit: 'deny', for: '1h' });
      clock.advance(3_599_999);
      expect(await call()).toMatchObject({ reason: 'denied', retryAfterMs: 1 });
      expect(policies.overrides('api')).toMatchObject([{ expiresAt: START + 3_600_000 }]);
      clock.advance(1);
      expect((await call()).allowed).toBe(true);
      expect(policies.overrides('api')).toEqual([]);
      expect((await policies.lookUp('api', ANN)).override).toBeUndefined();
    });

    it("takes a caller as statistics show it, and keeps its label if that is the id's", async () => {
      const { policies, stats, call } = await startLive(store);
      const zoe = { user: 'Zoë Smith' };
      await call(zoe);
      const [top] = (await stats.topCallers('api')).byRequests;
      await policies.override('api', top, { limit: 'deny' });
      expect((await call(zoe)).reason).toBe('denied');
      expect(policies.overrides('api')[0].caller.label).toBe('Zoë Smith');
      await policies.override('api', { ...top, label: 'someone else' }, { limit: 'deny' });
      expect(policies.overrides('api')[0].caller.label).toBe(top.id);
    });

    it.each([
      {},
      { limit: 'lots' },
      { limit: 'deny', for: 60 },
      { limit: 'deny', for: '0s' },
      { limit: 'deny', ttl: '1h' },
    ])('alters nothing when it is %j', async (options) => {
      const { policies } = await startLive(store);
      await expect(policies.override('api', ANN, options)).rejects.toThrow(RateLimitConfigError);
      expect(policies.overrides('api')).toEqual([]);
    });
  });
});
