import { createLimiter } from 'nestjs-sluice/core';
import { RateLimitPrometheusModule } from 'nestjs-sluice/prometheus';
import { Registry } from 'prom-client';
import { Relay } from '../soak/relay.cjs';
import { MAX_LOAD } from '../../lib/stores/redis/batch/batch';
import { atOnce, inTurn, passed, startLimiter, testClock } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startRedis, until } from '../support/redis.cjs';
import { scriptCalls, untilStore, usedInRedis, warnings } from './servers';

const ALGORITHMS = ['sliding-log', 'sliding-window', 'token-bucket', 'fixed-window'];
const MINUTE = 60_000;

/** Instances on one Redis, each behind a relay of its own, and a limiter that looks on. */
async function fleet(api, { policies, ...options } = {}) {
  const server = await forThisTest(startRedis());
  const clock = testClock();
  const shared = { policies: { api, ...policies }, clock, timeout: '5s' };
  const { limiter: onlooker } = await startLimiter({ ...shared, redis: server.url });
  async function start(metadata) {
    const relay = await forThisTest(Relay.before(server));
    const instance = await startLimiter({ ...shared, ...options, redis: relay.url }, metadata);
    return {
      ...instance,
      relay,
      consume: (cost, caller = 'a') => instance.limiter.consume('api', caller, { cost }),
      goDown: async () => {
        relay.set('down');
        await instance.limiter.peek('api', 'bystander');
        await untilStore('down', instance);
      },
      comeBack: () => (relay.set('none'), untilStore('up', instance)),
    };
  }
  const used = async (caller = 'a') =>
    (await onlooker.peek('api', caller)).limits.map((limit) => limit.used);
  async function expectUsed(...amounts) {
    await until(async () => `${await used()}` === `${amounts}`).catch(() => {});
    expect(await used()).toEqual(amounts);
  }
  return { server, clock, onlooker, start, used, expectUsed };
}

describe('usage during an outage', () => {
  it('lets a monthly quota be passed by the excess of one outage at most', async () => {
    const { start, expectUsed } = await fleet({ limit: '1000/calendar-month' });
    const instances = await inTurn(3, () => start());
    const onAll = (act) => Promise.all(instances.map(act));
    let admitted = 0;
    const traffic = (calls) =>
      onAll(async ({ consume }) => {
        const decisions = await atOnce(calls, () => consume(1));
        admitted += passed(decisions);
      });
    for (let outage = 0; outage < 5; outage++) {
      await traffic(20);
      await onAll(({ goDown }) => goDown());
      await traffic(150);
      await onAll(({ comeBack }) => comeBack());
      await expectUsed(admitted);
    }
    expect(admitted).toBe(1020);
  });

  it.each(ALGORITHMS)('comes back under %s when it would have without one', async (algorithm) => {
    const api = { limit: '64/32m', algorithm };
    const { start, clock, used } = await fleet(api);
    const { consume, goDown, comeBack, limiter } = await start();
    const twin = await createLimiter(
      { policies: { api }, clock },
      { logger: { info() {}, warn() {} } },
    );
    afterTest(() => twin.close());
    await goDown();
    for (const minutes of [0, 20, 9, 5, 7]) {
      clock.advance(minutes * MINUTE);
      await Promise.all([consume(15), twin.consume('api', 'a', { cost: 15 })]);
    }
    clock.advance(MINUTE);
    await comeBack();
    await limiter.peek('api', 'a');
    for (let step = 0; step < 15; step++, clock.advance(5 * MINUTE))
      expect(await used()).toEqual([(await twin.peek('api', 'a')).limits[0].used]);
  });

  it.each([
    ['sliding-log', [16, 11, 1]],
    ['sliding-window', [8, 5, 2]],
    ['fixed-window', [1, 1, 1]],
  ])('takes its place under %s behind what others have used since', async (algorithm, expected) => {
    const { start, clock, onlooker, used } = await fleet({ limit: '100/h', algorithm });
    const { consume, goDown, comeBack, limiter } = await start();
    await goDown();
    clock.advance(40 * MINUTE);
    await consume(5);
    clock.advance(15 * MINUTE);
    await consume(10);
    clock.advance(38 * MINUTE);
    await onlooker.consume('api', 'a');
    await comeBack();
    await limiter.peek('api', 'a');
    const [first] = await used();
    const later = await inTurn(2, async () => (clock.advance(13 * MINUTE), (await used())[0]));
    expect([first, ...later]).toEqual(expected);
  });

  it('brings the blocks that it has earned, and no block that was lifted', async () => {
    const { start, clock, onlooker } = await fleet({ limit: '2/m', block: '1h' });
    const { consume, goDown, comeBack, limiter } = await start();
    await goDown();
    await inTurn(3, () => consume(1));
    const [refunded] = await inTurn(3, () => consume(1, 'b'));
    await limiter.settle(refunded, 0);
    clock.advance(10 * MINUTE);
    await comeBack();
    await until(async () => !(await onlooker.peek('api', 'a')).allowed);
    expect(await onlooker.peek('api', 'a')).toMatchObject({ retryAfterMs: 50 * MINUTE });
    expect(await limiter.peek('api', 'b')).toMatchObject({ allowed: true, degraded: false });
  });

  it.each([
    ['deny', 'known'],
    ['deny', 'new'],
    ['allow', 'known'],
    ['local', 'new'],
  ])('earns no second share of sync under %s for a %s caller', async (outage, caller) => {
    const api = { limit: '1000/h', sync: { every: '1m' }, outage };
    const { start, onlooker, expectUsed } = await fleet(api, { timeout: '300ms' });
    const instance = await start();
    const { consume, relay, limiter, stats } = instance;
    await limiter.peek('api', caller === 'known' ? 'a' : 'b');
    await onlooker.consume('api', 'a', { cost: 1000 });
    expect(await consume(1)).toMatchObject({ allowed: true, degraded: false });
    relay.set('losing replies');
    await limiter.peek('api', 'a');
    await instance.comeBack();
    await until(async () => (await stats.snapshot()).owed === 0);
    expect(await consume(1)).toMatchObject({ allowed: false, reason: 'limit' });
    await expectUsed(1001);
  });

  it('of one caller takes few entries, however long the outage', async () => {
    const { start, clock, server, expectUsed } = await fleet({
      limit: ['1000/s', '1M/calendar-month'],
    });
    const { consume, goDown, comeBack } = await start();
    await goDown();
    await inTurn(20_000, () => (clock.advance(20), consume(1)));
    clock.advance(2000);
    const before = await server.commandStats('mget');
    await comeBack();
    await expectUsed(0, 20_000);
    expect((await server.commandStats('mget')).calls - before.calls).toBeLessThan(20);
  });

  it('is written back in rounds, between which live checks are answered', async () => {
    const { start, server } = await fleet({ limit: '5/h' });
    const { consume, goDown, comeBack } = await start();
    await goDown();
    await atOnce(20_000, (index) => consume(1, `caller${index}`));
    await comeBack();
    await until(async () => (await server.admin.dbsize()) > 200);
    expect(await consume(1, 'caller19999')).toMatchObject({ degraded: false, remaining: 3 });
    expect(await server.admin.dbsize()).toBeLessThan(20_000);
    await until(async () => (await server.admin.keys('*:api:*')).length === 20_000);
  });

  it('is written back on closing, though the instance has yet to notice that Redis is back', async () => {
    const { start, server, used } = await fleet({ limit: ['100/h', { concurrent: 5 }] });
    const { consume, goDown, relay, module, logs } = await start();
    await consume(3);
    await goDown();
    await atOnce(5000, (index) => consume(4, index === 0 ? 'a' : `caller${index}`));
    relay.set('none');
    await module.close();
    expect(await used()).toEqual([7, 0]);
    expect(await server.admin.keys('*:api:*')).toHaveLength(5000);
    expect(logs.join()).not.toContain('dropped');
  });

  it('that Redis refuses for good is tried ever more seldom, and kept until it is taken', async () => {
    const { start, server, expectUsed } = await fleet({ limit: '100/h' });
    const { consume } = await start();
    const allowed = ['probe*', 'batch*', '{*'].map((pattern) => `~rl:1:${pattern}`);
    await server.admin.acl('SETUSER', 'default', 'resetkeys', ...allowed);
    const refusals = async () =>
      Number(/errorstat_NOPERM:count=(\d+)/.exec(await server.admin.info('errorstats'))[1]);
    const startedAt = performance.now();
    await consume(4);
    await until(async () => (await refusals()) >= 8, 20_000);
    expect(performance.now() - startedAt).toBeGreaterThan(1200);
    await server.admin.acl('SETUSER', 'default', '~*');
    await expectUsed(4);
  });

  it('is logged as lost when the instance closes without Redis', async () => {
    const { start } = await fleet({ limit: '100/h' });
    const { consume, goDown, module, logs } = await start();
    await goDown();
    await consume(4);
    await module.close();
    expect(warnings(logs).at(-1)).toMatch(/under 'api'.* dropped 1 .* closing without Redis/);
  });

  it('gives way, when there is too much, to what lasts longer, and says so', async () => {
    const { start, expectUsed } = await fleet(
      { limit: '9/calendar-month' },
      { policies: { flood: { limit: '5/m' } } },
    );
    const registry = new Registry();
    const instance = await start({ imports: [RateLimitPrometheusModule.forRoot({ registry })] });
    const { consume, goDown, comeBack, limiter, logs } = instance;
    await goDown();
    await consume(4);
    for (let user = 0; user < 100_000; user++) await limiter.consume('flood', `user${user}`);
    expect(warnings(logs).at(-1)).toMatch(/under 'flood'.* dropped 10000 .* at most 100000/);
    const metrics = await registry.metrics();
    expect(metrics).toContain('sluice_journal_dropped_total{policy="flood"} 10000');
    expect(metrics).toContain('sluice_journal_dropped_total{policy="api"} 0');
    await comeBack();
    await expectUsed(4);
  }, 60_000);
});

describe('a call that gets no answer', () => {
  const api = { limit: ['1M/h', { concurrent: 200 }] };
  const HICCUPS = ['holding replies', 'losing replies', 'holding requests', 'frozen'];

  it.each(HICCUPS)(
    'leaves no reservation and no slot behind, with the network %s',
    async (fault) => {
      const { start, expectUsed } = await fleet(api, { timeout: '300ms' });
      const { consume, limiter, relay, comeBack } = await start();
      relay.set(fault);
      const decisions = await atOnce(12, () => consume(4000));
      expect(decisions).toMatchObject(Array(12).fill({ allowed: true, degraded: true }));
      const finish = (decision) =>
        limiter.settle(decision, 100).then(() => limiter.release(decision));
      await Promise.all(decisions.slice(0, 6).map(finish));
      await comeBack();
      await expectUsed(24_600, 6);
      await Promise.all(decisions.slice(6).map(finish));
      await expectUsed(1200, 0);
    },
  );

  it.each([...HICCUPS, 'none'])(
    'settles once, with the network %s or Redis frozen',
    async (fault) => {
      const { start, server, expectUsed } = await fleet(api, { timeout: '300ms' });
      const { consume, limiter, relay, comeBack } = await start();
      const decisions = await atOnce(100, () => consume(50));
      if (fault === 'none') server.freeze();
      else relay.set(fault);
      await Promise.all(
        decisions.map((decision, index) => limiter.settle(decision, index % 2 ? 10 : 60)),
      );
      server.thaw();
      await comeBack();
      await limiter.peek('api', 'a');
      await expectUsed(3500, 100);
    },
  );

  it('is not charged if it was refused without Redis', async () => {
    const { start, expectUsed } = await fleet({ ...api, outage: 'deny' }, { timeout: '300ms' });
    const { consume, relay, comeBack } = await start();
    relay.set('holding replies');
    const decision = consume(7);
    await expectUsed(7, 1);
    expect(await decision).toMatchObject({ reason: 'outage' });
    await comeBack();
    await expectUsed(0, 0);
  });

  it('needs only as many records in Redis as batches are in flight', async () => {
    const { start, server } = await fleet({ limit: '1M/h' });
    const { consume } = await start();
    await inTurn(50, () => atOnce(3 * MAX_LOAD, (index) => consume(1, `caller${index}`)));
    const records = await server.admin.keys('rl:1:batch.*');
    expect([records.length, (await scriptCalls(server)) >= 150]).toEqual([3, true]);
    expect(await server.admin.pttl(records[0])).toBeGreaterThan(0);
  });
});

describe('slots that are held', () => {
  it('through a long outage, or taken in it, are in Redis when it ends', async () => {
    const { start, clock, expectUsed } = await fleet({ limit: { concurrent: 5 } });
    const { consume, goDown, comeBack, limiter } = await start();
    const before = await consume();
    await goDown();
    const during = await consume();
    await inTurn(4, async () => (clock.advance(9000), limiter.release(await consume())));
    await expectUsed(0);
    await comeBack();
    await expectUsed(2);
    await Promise.all([before, during].map((decision) => limiter.release(decision)));
    await expectUsed(0);
  });

  it('are put back in a Redis that has restarted empty', async () => {
    const { start, server, onlooker } = await fleet({ limit: { concurrent: 5 } });
    const { consume } = await start();
    await atOnce(3, () => consume());
    await server.kill();
    await server.start();
    await until(async () => (await usedInRedis(onlooker, 'api', 'a')) === 3);
  });
});

describe('the fallback', () => {
  /** The second instance has seen the caller spend its month. */
  async function spent() {
    const all = await fleet({ limit: '10/calendar-month' });
    const [one, other] = await inTurn(2, () => all.start());
    const decision = await one.consume(10);
    expect(await other.consume(1)).toMatchObject({ allowed: false });
    return { ...all, one, other, decision };
  }

  /** Messages keep their order, so the earlier ones have been heard when this change has. */
  async function untilHeard(from, by) {
    await from.policies.override('api', 'marker', { limit: 'deny' });
    await until(async () => !(await by.limiter.peek('api', 'marker')).allowed);
  }

  it('forgets a caller that another instance has reset', async () => {
    const { one, other } = await spent();
    await one.limiter.reset('api', 'a');
    await untilHeard(one, other);
    await other.goDown();
    expect(await other.consume(1)).toMatchObject({ allowed: true, degraded: true, remaining: 9 });
  });

  it('follows a refund by another instance', async () => {
    const { server, one, other, decision } = await spent();
    const reads = async () => (await server.commandStats('mget')).calls;
    const before = await reads();
    await one.limiter.settle(decision, 4);
    await until(async () => (await reads()) >= before + 2);
    await other.limiter.peek('api', 'bystander');
    await other.goDown();
    expect(await other.consume(1)).toMatchObject({ allowed: true, degraded: true, remaining: 5 });
  });

  it('gives up what it counted in one outage for what Redis has said since', async () => {
    const { server, start, expectUsed } = await fleet({ limit: '10/calendar-month' });
    const { consume, goDown, comeBack } = await start();
    await goDown();
    await consume(10);
    await comeBack();
    await expectUsed(10);
    await server.admin.del(await server.admin.keys('*:api:*'));
    await consume(2);
    await goDown();
    expect(await consume(1)).toMatchObject({ allowed: true, degraded: true, remaining: 7 });
  });
});
