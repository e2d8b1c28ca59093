import { Inject, Injectable, Module, UseGuards } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { RateLimit, RateLimitModule } from 'nestjs-sluice';
import { RateLimitTester, RateLimitTestingModule } from 'nestjs-sluice/testing';
import supertest from 'supertest';
import { captureLogs, servicesOf, statuses, STORES, storeOptions } from '../support/app';
import { afterTest } from '../support/cleanup';
import { as, AuthGuard, controllerWith, serveRoute } from '../support/routes';

/** Starts modules as an app's own tests would. */
async function boot(imports, override = (builder) => builder) {
  const { lines, logger } = captureLogs();
  const module = await override(Test.createTestingModule({ imports }).setLogger(logger)).compile();
  const app = module.createNestApplication();
  const server = await app.listen(0, '127.0.0.1');
  afterTest(() => app.close());
  const call = (headers = {}) => supertest(server).get('/route').set(headers);
  return { module, call, logs: lines };
}

function appModule(limiter, decorators = RateLimit('api')) {
  @Module({ imports: [limiter], controllers: [controllerWith({ route: decorators })] })
  class AppModule {}
  return AppModule;
}

describe('forRootAsync', () => {
  const optionsFor = (quota) => ({ policies: { api: { limit: { quota, window: '1h' } } } });

  @Injectable()
  class Options {
    constructor(@Inject('QUOTA') private readonly quota) {}
    async createRateLimitOptions() {
      return optionsFor(this.quota);
    }
  }
  @Module({ providers: [{ provide: 'QUOTA', useValue: '2' }], exports: ['QUOTA'] })
  class QuotaModule {}
  @Module({ imports: [QuotaModule], providers: [Options], exports: [Options] })
  class OptionsModule {}

  it.each([
    [
      'useFactory',
      { imports: [QuotaModule], inject: ['QUOTA'], useFactory: async (quota) => optionsFor(quota) },
    ],
    ['useClass', { imports: [QuotaModule], useClass: Options }],
    ['useExisting', { imports: [OptionsModule], useExisting: Options }],
  ])('takes its options from %s', async (_name, options) => {
    const { call } = await boot([appModule(RateLimitModule.forRootAsync(options))]);
    expect(await statuses(3, () => call())).toEqual([200, 200, 429]);
  });
});

it('limits with no options at all, and says in one line which store it uses', async () => {
  const { call, logs } = await boot([
    appModule(RateLimitModule.forRoot(), RateLimit({ limit: '1/h' })),
  ]);
  expect(await statuses(2, () => call())).toEqual([200, 429]);
  expect(logs).toEqual([expect.stringContaining('the in-process store')]);
});

describe.each(STORES)("an algorithm of the app's own with %s", (store) => {
  /** A quota with a bonus on top, which comes back a window after the last call. */
  @Injectable()
  class Generous {
    name = 'generous';
    lua;
    constructor(@Inject('BONUS') private readonly bonus) {
      this.lua = `return function(state, now, limit, cost)
        local used, ends = 0, 0
        if state then used, ends = struct.unpack('<dd', state) end
        if ends <= now then used, ends = 0, now end
        local room = limit.quota + ${bonus} - used
        if cost > room then return ends - now, room, ends - now, state end
        if cost > 0 then ends = now + limit.window end
        return 0, room - cost, ends - now, struct.pack('<dd', used + cost, ends)
      end`;
    }
    decide(state, now, limit, cost) {
      const [used, last] = state[1] > now ? state : [0, now];
      const room = limit.quota + this.bonus - used;
      if (cost > room)
        return { retryAfterMs: last - now, remaining: room, resetMs: last - now, state };
      const ends = cost > 0 ? now + limit.window : last;
      return {
        retryAfterMs: 0,
        remaining: room - cost,
        resetMs: ends - now,
        state: [used + cost, ends],
      };
    }
  }
  @Module({})
  class BonusModule {}
  const providers = [{ provide: 'BONUS', useValue: 2 }];
  const bonusModule = { module: BonusModule, providers, exports: providers };
  const policy = { limit: '1/m', algorithm: 'generous' };

  it('is built with the providers of global modules', async () => {
    const imports = [{ ...bonusModule, global: true }];
    const { call, clock } = await serveRoute({ store, imports }, RateLimit(policy), {
      algorithms: [Generous],
      handler: (_request, { degraded }) => ({ degraded }),
    });
    expect(await statuses(4, () => call())).toEqual([200, 200, 200, 429]);
    clock.advance(60_000);
    await call().expect(200, { degraded: false });
  });

  it('is built with the providers that forRootAsync imports', async () => {
    const limiter = RateLimitModule.forRootAsync({
      imports: [bonusModule],
      useFactory: () => ({ ...storeOptions(store), algorithms: [Generous] }),
    });
    const { call } = await boot([appModule(limiter, RateLimit(policy))]);
    expect(await statuses(4, () => call())).toEqual([200, 200, 200, 429]);
  });
});

describe("an app's own tests", () => {
  const start = async (testing, options = {}) => {
    const limiter = RateLimitModule.forRoot({ policies: { api: { limit: '1/h' } }, ...options });
    const booted = await boot([appModule(limiter), RateLimitTestingModule.forRoot(testing)]);
    return { ...booted, tester: booted.module.get(RateLimitTester) };
  };

  it('turn limiting off in one line', async () => {
    const { call } = await start({ enabled: false });
    expect(await statuses(3, () => call())).toEqual([200, 200, 200]);
  });

  it('turn it off and on again, and what passed meanwhile is not counted', async () => {
    const { call, tester } = await start();
    tester.disable();
    expect(await statuses(2, () => call())).toEqual([200, 200]);
    tester.enable();
    expect(await statuses(2, () => call())).toEqual([200, 429]);
  });

  it("stay off the app's Redis", async () => {
    const { logs } = await start(undefined, storeOptions('redis'));
    expect(logs).toEqual([expect.stringContaining('the in-process store')]);
  });

  it.each(STORES)('advance the clock and reset all counters with %s', async (store) => {
    const { call, tester } = await start({ ...storeOptions(store), now: '2030-01-31T23:00:00Z' });
    await call().expect(200);
    tester.advance('59m');
    await call().expect(429).expect('retry-after', '60');
    tester.advance(60_000);
    expect(tester.now).toBe(Date.UTC(2030, 1));
    expect(await statuses(2, () => call())).toEqual([200, 429]);
    await tester.reset();
    await call().expect(200);
  });

  it.each(STORES)('leave nothing for the next test after a reset, with %s', async (store) => {
    const policies = {
      api: { limit: '1/h' },
      tokens: { by: 'user', limit: '10/d', keepUsage: true, block: '1h' },
      jobs: { by: 'user', limit: { concurrent: 1 } },
    };
    const started = await start({ ...storeOptions(store), policies });
    const { call, tester } = started;
    const { limiter, policies: live, stats } = servicesOf(started.module);
    const ann = { user: 'ann' };
    const state = async () => ({
      policies: live.list(),
      bans: live.overrides('api'),
      history: await live.history(),
      usage: (await limiter.usage(ann)).map(({ used, remaining }) => [used, remaining]),
      past: await limiter.pastUsage('tokens', ann),
      top: await stats.topCallers('tokens'),
    });
    const fresh = await state();
    const leaveTraces = async () => {
      await live.set('api', { limit: '9/h' });
      await live.override('api', { ip: '127.0.0.1' }, { limit: 'deny' });
      await limiter.grant('tokens', ann, 5, { id: 'order-1' });
      expect((await limiter.consume('tokens', ann, { cost: 15 })).allowed).toBe(true);
      expect((await limiter.consume('tokens', ann)).allowed).toBe(false);
      expect((await limiter.consume('jobs', ann)).allowed).toBe(true);
      await call().expect(403);
      for (const [name, value] of Object.entries(await state()))
        expect([name, value]).not.toEqual([name, fresh[name]]);
    };
    await leaveTraces();
    await tester.reset();
    expect(await state()).toEqual(fresh);
    expect(await statuses(2, () => call())).toEqual([200, 429]);
    // A slot that was still held would be renewed by now.
    tester.advance('10s');
    await leaveTraces();
  });

  it('are told of a time that is none', async () => {
    await expect(start({ now: 'soon' })).rejects.toThrow("now is 'soon': give a date");
    const { tester } = await start();
    for (const time of [-1, NaN, Infinity, 'soon'])
      expect(() => tester.advance(time)).toThrow('The time to advance by is');
  });

  it('count by the user of a guard that they override', async () => {
    const decorators = [UseGuards(AuthGuard), RateLimit({ by: 'user', limit: '1/h' })];
    const canActivate = (context) => (context.getArgByIndex(0).user = { sub: 'tester' });
    const { call } = await boot([appModule(RateLimitModule.forRoot(), decorators)], (builder) =>
      builder.overrideGuard(AuthGuard).useValue({ canActivate }),
    );
    expect(await statuses(2, (n) => call(as(`user-${n}`)))).toEqual([200, 429]);
  });
});
