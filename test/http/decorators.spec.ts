import { Controller, Get, Module, Scope } from '@nestjs/common';
import { RateLimit, SkipRateLimit } from 'nestjs-sluice';
import { SETUPS, statuses, storeOptions } from '../support/app';
import {
  controllerWith,
  PAIRS,
  quotaHeaders,
  remaining,
  serve,
  serveRoute,
  watchStore,
} from '../support/routes';

const policies = { api: { limit: '10/m' }, tight: { limit: '1/m' } };

describe.each(SETUPS)('decorators on $platform with $store', (setup) => {
  it('leaves a skipped route alone, without asking the store', async () => {
    const routes = controllerWith({ health: SkipRateLimit(), other: [] });
    const { get, app } = await serve(setup, routes, { policies, global: ['api', 'tight'] });
    const asked = watchStore(app);
    expect(await statuses(3, () => get('/health'))).toEqual([200, 200, 200]);
    expect(quotaHeaders(await get('/health'))).toEqual([]);
    expect(asked).not.toHaveBeenCalled();
    await get('/other').expect(200);
    expect(asked).toHaveBeenCalledTimes(1);
  });

  it("keeps one route's limit from the others", async () => {
    const routes = controllerWith({ own: RateLimit({ limit: '1/m' }), other: [] });
    const { get } = await serve(setup, routes, { policies, global: 'api' });
    expect(await statuses(2, () => get('/own'))).toEqual([200, 429]);
    await get('/other').expect('x-ratelimit-limit', '10').expect('x-ratelimit-remaining', '8');
  });

  it("shares a class's limit among its routes", async () => {
    const onClass = RateLimit({ limit: '3/m' });
    const { get } = await serve(setup, controllerWith({ a: [], b: [] }, { onClass }));
    expect(await statuses(5, (n) => get(n % 2 ? '/a' : '/b'))).toEqual([200, 200, 200, 429, 429]);
  });

  it('refuses the first call under a quota of 0, and promises no retry', async () => {
    const { call } = await serveRoute(setup, RateLimit({ limit: '0/m' }));
    const { headers, body } = await call().expect(429);
    expect([headers['retry-after'], body.retryAfter]).toEqual([undefined, null]);
  });

  it("charges HEAD once, to the GET route's counter", async () => {
    const { call, http } = await serveRoute(setup, RateLimit({ limit: '3/m', perRoute: true }));
    expect(remaining(await http.head('/route').expect(200))).toBe(2);
    expect(remaining(await call())).toBe(1);
  });
});

describe.each(PAIRS)('where a counter belongs, on $platform with $store', (setup) => {
  it('shares a named policy among all who name it', async () => {
    const controllers = [
      controllerWith({ a: RateLimit('tight') }),
      controllerWith({ b: RateLimit('tight') }),
    ];
    const { get } = await serve(setup, controllers, { policies });
    await get('/a').expect(200);
    await get('/b').expect(429);
  });

  it('gives one inline decorator a counter in each place where it stands', async () => {
    const once = RateLimit({ limit: '1/m' });
    const { get } = await serve(setup, controllerWith({ a: once, b: once }));
    expect(await statuses(4, (n) => get(n % 2 ? '/a' : '/b'))).toEqual([200, 200, 429, 429]);
  });

  it('applies each of stacked policies', async () => {
    const { call, clock } = await serveRoute(setup, [
      RateLimit({ limit: '1/m' }),
      RateLimit({ limit: '2/h' }),
    ]);
    expect(await statuses(2, () => call())).toEqual([200, 429]);
    clock.advance(60_000);
    await call().expect(200);
    clock.advance(60_000);
    await call().expect(429).expect('retry-after', '3480');
  });

  it('counts each route apart under perRoute, whatever its parameters', async () => {
    const { get } = await serve(setup, controllerWith({ 'a/:id': [], b: [] }), {
      policies: { each: { limit: '1/m', perRoute: true } },
      global: 'each',
    });
    const paths = ['/a/1', '/a/2?x=1', '/b', '/b'];
    expect(await statuses(4, (n) => get(paths[n]))).toEqual([200, 429, 200, 429]);
  });

  it('charges a policy that arrives several times once, at the nearest cost', async () => {
    const routes = controllerWith(
      { near: RateLimit('api', { cost: 3 }), far: [] },
      { onClass: RateLimit('api', { cost: 2 }) },
    );
    const { get } = await serve(setup, routes, { policies, global: 'api', edge: 'api' });
    expect(remaining(await get('/near'))).toBe(7);
    expect(remaining(await get('/far'))).toBe(5);
  });

  it("skips what a handler inherits, by name or all of it, and keeps the handler's own", async () => {
    const routes = controllerWith(
      { named: SkipRateLimit('tight'), own: [SkipRateLimit(), RateLimit({ limit: '20/m' })] },
      { onClass: RateLimit('tight') },
    );
    const { get } = await serve(setup, routes, { policies, global: 'api' });
    await get('/named').expect('x-ratelimit-limit', '10');
    await get('/own').expect('x-ratelimit-limit', '20');
  });

  it('lets a skipped class keep the policy on one of its handlers', async () => {
    const routes = controllerWith(
      { free: [], limited: RateLimit('api') },
      { onClass: SkipRateLimit() },
    );
    const { get } = await serve(setup, routes, { policies, global: ['api', 'tight'] });
    expect(quotaHeaders(await get('/free'))).toEqual([]);
    await get('/limited').expect('x-ratelimit-limit', '10');
  });

  it("passes a base class's policies to its heirs, which share the counter unless they skip", async () => {
    @RateLimit({ limit: '3/m' })
    class Base {
      @Get('list') list() {}
      @RateLimit({ limit: '1/m' }) @Get('export') export() {}
    }
    @Controller('cats')
    class Cats extends Base {}
    @Controller('dogs')
    class Dogs extends Base {}
    @SkipRateLimit()
    @Controller('fish')
    class Fish extends Base {}

    const { get } = await serve(setup, [Cats, Dogs, Fish]);
    await get('/cats/export').expect(200);
    await get('/dogs/export').expect(429);
    expect(await statuses(3, () => get('/dogs/list'))).toEqual([200, 200, 429]);
    await get('/fish/list').expect(200);
    await get('/fish/export').expect(429);
  });

  it('keeps apart two controllers with one class name', async () => {
    const namesake = (path) => {
      @Controller(path)
      class Users {
        @RateLimit({ limit: '1/m' }) @Get('inline') inline() {}
        @RateLimit('each') @Get('named') named() {}
      }
      return Users;
    };
    @Module({ controllers: [namesake('v3')] })
    class Other {}
    const { get } = await serve({ ...setup, imports: [Other] }, [namesake('v1'), namesake('v2')], {
      policies: { each: { limit: '1/m', perRoute: true } },
    });
    for (const version of ['v1', 'v2', 'v3'])
      for (const route of ['inline', 'named'])
        expect(await statuses(2, () => get(`/${version}/${route}`))).toEqual([200, 429]);
  });

  it('limits a request-scoped controller', async () => {
    @RateLimit({ limit: ['2/m', { concurrent: 1 }] })
    @Controller({ scope: Scope.REQUEST })
    class Scoped {
      @Get() hello() {}
    }
    const { get } = await serve(setup, Scoped);
    expect(await statuses(3, () => get('/'))).toEqual([200, 200, 429]);
  });

  it('survives a decorator that wraps the handler', async () => {
    const Wrapped = (_target, _name, descriptor) => {
      const inner = descriptor.value;
      descriptor.value = (...parameters) => inner(...parameters);
    };
    @Controller()
    class Traced {
      @Get() @Wrapped @RateLimit({ limit: '1/m' }) hello() {}
    }
    const { get } = await serve(setup, Traced);
    expect(await statuses(2, () => get('/'))).toEqual([200, 429]);
  });
});

it('gives an inline policy the same counter on every instance', async () => {
  const shared = storeOptions('redis');
  const start = (platform) => serveRoute({ platform }, RateLimit({ limit: '1/m' }), shared);
  await (await start('express')).call().expect(200);
  await (await start('fastify')).call().expect(429);
});
