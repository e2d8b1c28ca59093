import { Controller, Post, UseGuards, UseInterceptors } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { AnyFilesInterceptor } from '@nestjs/platform-express';
import { Observable, of, throwError, timeout } from 'rxjs';
import { RateLimit, RateLimitGuard, RateLimitInterceptor } from 'nestjs-sluice';
import { atOnce, SETUPS, statuses, STORES } from '../support/app';
import { until } from '../support/redis.cjs';
import { as, AuthGuard, quotaHeaders, serve, serveRoute } from '../support/routes';

const PASSING = { canActivate: () => true };
const intercepting = (intercept) => UseInterceptors({ intercept });
const signingIn = intercepting((context, next) => {
  const request = context.switchToHttp().getRequest();
  request.user = request.headers['x-user'] && { id: request.headers['x-user'] };
  return next.handle();
});

describe.each(SETUPS)('on $platform with $store', (setup) => {
  it.each(['overrideGuard', 'overrideProvider'])(
    "%s ends the limits of handlers, and the app's guards still run",
    async (method) => {
      const override = (builder) => builder[method](RateLimitGuard).useValue(PASSING);
      const providers = [{ provide: APP_GUARD, useClass: AuthGuard }];
      const { call } = await serveRoute(
        { ...setup, providers, override },
        [
          signingIn,
          RateLimit({ by: 'ip', limit: '1/m' }),
          RateLimit({ by: 'user', limit: ['1/m', { concurrent: 1 }] }),
        ],
        { policies: { all: { limit: '1/m' } }, global: ['all'] },
      );
      expect(await statuses(3, () => call(as('ann')))).toEqual([200, 200, 200]);
      expect(await statuses(3, () => call())).toEqual([401, 401, 401]);
      expect(quotaHeaders(await call(as('ann')))).toEqual([]);
    },
  );

  it('an overridden guard leaves the edge in force', async () => {
    const override = (builder) => builder.overrideGuard(RateLimitGuard).useValue(PASSING);
    const { call } = await serveRoute({ ...setup, override }, RateLimit({ limit: '1/m' }), {
      policies: { flood: { limit: '2/m' } },
      edge: ['flood'],
    });
    expect(await statuses(3, () => call())).toEqual([200, 200, 429]);
  });

  it("a test's own guard decides in place of ours", async () => {
    const override = (builder) =>
      builder.overrideGuard(RateLimitGuard).useValue({ canActivate: () => false });
    const { call } = await serveRoute({ ...setup, override }, RateLimit({ limit: '9/m' }));
    await call().expect(403);
  });

  it.each([
    ['a rate', '9/m', false],
    ['a slot', { concurrent: 1 }, true],
  ])('the interceptor is bound only where it has work: %s', async (_name, limit, isBound) => {
    const intercept = jest.fn((_context, next) => next.handle());
    const override = (builder) =>
      builder.overrideInterceptor(RateLimitInterceptor).useValue({ intercept });
    const { call } = await serveRoute({ ...setup, override }, RateLimit({ limit }));
    await call().expect(200);
    expect(intercept.mock.calls.length > 0).toBe(isBound);
  });

  it.each([
    ['the user', { by: 'user' }],
    ['a function', { by: (request) => request.user?.id }],
  ])('%s that an interceptor names is served from a spent address', async (_name, policy) => {
    const decorators = [signingIn, RateLimit({ ...policy, limit: '2/m', block: '1h' })];
    const { call } = await serveRoute(setup, decorators);
    expect(await statuses(3, () => call())).toEqual([200, 200, 429]);
    expect(await statuses(3, () => call(as('ann')))).toEqual([200, 200, 429]);
  });

  it.each([
    ['answers', () => of('cached'), 200],
    ['fails', () => throwError(() => new Error('broken')), 500],
  ])(
    'an address is limited where an interceptor %s without the handler',
    async (_name, answer, status) => {
      const { call } = await serveRoute(setup, [
        intercepting(answer),
        RateLimit({ by: 'user', limit: '2/m' }),
      ]);
      expect(await statuses(3, () => call())).toEqual([status, status, 429]);
    },
  );

  it('a silent observable that times out is cancelled, and frees its slot', async () => {
    const stop = jest.fn();
    const impatient = intercepting((_context, next) => next.handle().pipe(timeout(10)));
    const { call, limiter } = await serveRoute(
      setup,
      [impatient, UseGuards(AuthGuard), RateLimit('jobs')],
      {
        policies: { jobs: { by: 'user', limit: { concurrent: 1 } } },
        handler: async () => new Observable(() => stop),
      },
    );
    await call(as('ann')).expect(500);
    await until(async () => (await limiter.peek('jobs', { user: 'ann' })).allowed);
    expect(stop).toHaveBeenCalledTimes(1);
  });
});

it.each(STORES)(
  'uploads with new names pass side by side from one address, on %s',
  async (store) => {
    @Controller()
    class Uploads {
      @Post()
      @UseInterceptors(AnyFilesInterceptor())
      @RateLimit({ by: { field: 'email' }, limit: '3/m', block: '1h' })
      upload() {}
    }
    const { http } = await serve({ store }, Uploads);
    const upload = (email) =>
      http.post('/').field('email', email).attach('file', Buffer.alloc(200_000), 'a.bin');
    const answers = await atOnce(5, (index) => upload(`${index}@example.com`));
    expect(answers.map(({ status }) => status)).toEqual([201, 201, 201, 201, 201]);
    expect(await statuses(3, () => upload('0@example.com'))).toEqual([201, 201, 429]);
  },
);
