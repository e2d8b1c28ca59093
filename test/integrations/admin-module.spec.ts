import { hash } from 'node:crypto';
import { Controller, Get, Inject, Injectable, Module, Scope, VersioningType } from '@nestjs/common';
import { RateLimitAdminModule } from 'nestjs-sluice/admin';
import { map } from 'rxjs';
import { PLATFORMS, statuses } from '../support/app';
import { OPEN, POSTS, READS, startAdmin } from './admin-app';

describe('start-up', () => {
  it.each([
    ['no options', undefined],
    ['no guard', {}],
    ['an empty list', { guard: [] }],
    ['a list with a hole', { guard: [OPEN, undefined] }],
    ['a plain function', { guard: () => true }],
    ['a class that is no guard', { guard: class Service {} }],
    [
      'a nameless class, which Nest would pass over',
      {
        guard: [
          class {
            canActivate() {}
          },
        ],
      },
    ],
  ])('fails with %s', (_name, options) => {
    expect(() => RateLimitAdminModule.forRoot(options)).toThrow(/guard is .*canActivate/);
  });

  it.each(['', '/', ':id', 'a b', 7])('fails with the path %p', (path) => {
    expect(() => RateLimitAdminModule.forRoot({ guard: OPEN, path })).toThrow(/plain path/);
  });

  it('fails when telemetry is off', async () => {
    await expect(startAdmin({}, { telemetry: false })).rejects.toThrow(/nothing to show/);
  });

  it('fails when telemetry is off, although a guard makes its controller request-scoped', async () => {
    @Injectable({ scope: Scope.REQUEST })
    class ScopedGuard {
      canActivate() {
        return true;
      }
    }
    const admin = { guard: ScopedGuard };
    await expect(startAdmin({ admin }, { telemetry: false })).rejects.toThrow(/nothing to show/);
    await (await startAdmin({ admin })).post('policies/set').expect(200);
  });
});

describe.each(PLATFORMS)('on %s', (platform) => {
  @Module({ providers: [{ provide: 'token', useValue: 'sesame' }], exports: ['token'] })
  class TokenModule {}

  @Injectable()
  class TokenGuard {
    constructor(@Inject('token') private token) {}
    canActivate(context) {
      return context.switchToHttp().getRequest().headers.authorization === this.token;
    }
  }

  it('puts every route behind all of its guards', async () => {
    const admin = { guard: [OPEN, TokenGuard], imports: [TokenModule] };
    const { http, get, post } = await startAdmin({ platform, admin });
    const requests = () => [
      http.get('/rate-limits'),
      http.get('/rate-limits/'),
      ...READS.map(get),
      ...Object.keys(POSTS).map((route) => post(route)),
    ];
    for (const request of requests()) await request.expect(403);
    for (const request of requests()) await request.set('authorization', 'sesame').expect(200);
  });

  it('serves its own path under a global prefix and versioning, with or without a slash', async () => {
    const { http } = await startAdmin({
      platform,
      admin: { path: '/ops/limits/' },
      configure: (app) =>
        app
          .setGlobalPrefix('x')
          .enableVersioning({ type: VersioningType.URI, defaultVersion: '1' }),
    });
    await http.get('/x/ops/limits').expect(200).expect('content-type', /html/);
    await http.get('/x/ops/limits/').expect(200).expect('content-type', /html/);
    await http.get('/x/ops/limits/api/stats').expect(200);
    await http.get('/x/ops/limits/other').expect(404);
    await http.get('/rate-limits').expect(404);
  });

  it("is left alone by the app's pipes and interceptors", async () => {
    const { http, post } = await startAdmin({
      platform,
      configure: (app) =>
        app.useGlobalPipes({ transform: () => ({}) }).useGlobalInterceptors({
          intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))),
        }),
    });
    expect((await http.get('/rate-limits')).text).toMatch(/^<!doctype html>/);
    expect((await post('policies/set')).body.changes).toEqual({ limit: '1/m' });
  });

  it('is skipped by global policies', async () => {
    @Controller()
    class Hello {
      @Get() hello() {}
    }
    const { http, get } = await startAdmin({ platform, controllers: [Hello] }, { global: 'api' });
    expect(await statuses(6, () => http.get('/'))).toEqual([200, 200, 200, 200, 200, 429]);
    await get('stats').expect(200);
  });

  it('lets the page run only its own script and style, and in no frame', async () => {
    const { headers, text } = await (await startAdmin({ platform })).http.get('/rate-limits');
    const hashOf = (tag) =>
      hash('sha256', new RegExp(`<${tag}>(.*)</${tag}>`, 's').exec(text)[1], 'base64');
    expect(headers['content-security-policy'].split('; ')).toEqual(
      expect.arrayContaining([
        "default-src 'none'",
        "frame-ancestors 'none'",
        `script-src 'sha256-${hashOf('script')}'`,
        `style-src 'sha256-${hashOf('style')}'`,
      ]),
    );
    expect(text).toMatch(/Includes uPlot.*Permission is hereby granted/s);
  });

  it.each([
    { 'sec-fetch-site': 'cross-site' },
    { 'sec-fetch-site': 'same-site' },
    { origin: 'http://other.test' },
    { origin: 'http://other.test', 'x-forwarded-host': 'other.test' },
    { origin: 'http://127.0.0.1:1' },
    { origin: 'null' },
  ])('refuses a request with %j, although CORS lets everyone in', async (headers) => {
    const configure = (app) => app.enableCors({ origin: true, credentials: true });
    const { get, post, policies } = await startAdmin({ platform, configure });
    for (const route of READS) await get(route).set(headers).expect(403);
    for (const route of ['policies/set', 'overrides/set'])
      await post(route).set(headers).expect(403);
    expect(policies.list()[0].changes).toEqual({});
    expect(policies.overrides('api')).toEqual([]);
  });

  it('takes a request from its own page, over plain HTTP or through a proxy', async () => {
    const { post, url } = await startAdmin({ platform });
    await post('policies/set').set('origin', url).expect(200);
    const proxied = { origin: 'https://ops.test', 'sec-fetch-site': 'same-origin' };
    await post('policies/set').set(proxied).expect(200);
  });

  it('takes no form', async () => {
    const { http } = await startAdmin({ platform });
    await http
      .post('/rate-limits/api/policies/restore')
      .type('form')
      .send('policy=api')
      .expect(415);
  });
});

it('starts on a Fastify that ignores trailing slashes', async () => {
  const adapterOptions = { routerOptions: { ignoreTrailingSlash: true } };
  const { http } = await startAdmin({ platform: 'fastify', adapterOptions });
  await http.get('/rate-limits/').expect(200);
});

it('reads the body itself where Express has no body parser', async () => {
  const configure = (app) => (app.getHttpAdapter().registerParserMiddleware = () => {});
  const { post } = await startAdmin({ configure });
  await post('policies/set').expect(200);
  await post('policies/set', '{')
    .type('json')
    .expect(400, /not JSON/);
  await post('policies/set', { policy: 'x'.repeat(500_000) }).expect(413);
});
