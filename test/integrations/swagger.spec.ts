import { Controller, Get, Post, VersioningType } from '@nestjs/common';
import {
  ApiExtension,
  ApiOperation,
  ApiTags,
  ApiResponse,
  DocumentBuilder,
  SwaggerModule,
} from '@nestjs/swagger';
import { RateLimit, SkipRateLimit } from 'nestjs-sluice';
import { createRateLimitedDocument } from 'nestjs-sluice/swagger';
import { inTurn, PLATFORMS, startApp } from '../support/app';
import { controllerWith } from '../support/routes';

const QUOTA = ['X-RateLimit-Limit', 'X-RateLimit-Remaining', 'X-RateLimit-Reset'];
const config = new DocumentBuilder().build();

@Controller()
class Shop {
  @Get('plain')
  @RateLimit({ limit: '1/m' })
  plain() {}

  @Post('described')
  @RateLimit({ limit: '1/m' })
  @ApiOperation({ operationId: 'make', tags: ['making'] })
  @ApiExtension('x-own', { kept: true })
  @ApiResponse({ status: 201, description: 'Made.', headers: { Location: { description: 'It.' } } })
  @ApiResponse({ status: 409, description: 'Taken.' })
  @ApiResponse({ status: 429, description: 'Slow down.' })
  described() {}

  @Get('free')
  free() {}

  @Get('skipped')
  @SkipRateLimit()
  skipped() {}
}

class Listing {
  @Get()
  list() {}
}

@Controller('limited')
@ApiTags('lists')
@RateLimit({ limit: '1/m' })
class Limited extends Listing {}

@Controller('open')
class Open extends Listing {}

async function start(options = {}, setup = {}) {
  let document;
  // As in main.ts: before the app starts.
  const configure = (app) => void (document = createRateLimitedDocument(app, config));
  const started = await startApp(
    { controllers: [Shop], configure, ...setup },
    { policies: { api: { limit: '9/m' } }, ...options },
  );
  return { ...started, document };
}

function limitedPaths({ paths }) {
  return Object.keys(paths).filter((path) => Object.values(paths[path])[0].responses[429]);
}

it.each(PLATFORMS)('describes the answers that a limited route gives on %s', async (platform) => {
  const { document, http } = await start({}, { platform });
  const { responses } = document.paths['/plain'].get;
  expect(Object.keys(responses)).toEqual(['200', '429']);
  expect(Object.keys(responses[200].headers)).toEqual(QUOTA);
  expect(Object.keys(responses[429].headers)).toEqual(['Retry-After', ...QUOTA]);

  const [, refused] = await inTurn(2, () => http.get('/plain'));
  for (const name of Object.keys(responses[429].headers))
    expect(refused.get(name)).toMatch(/^\d+$/);
  const name = responses[429].content['application/json'].schema.$ref.split('/').at(-1);
  expect(Object.keys(document.components.schemas[name].properties)).toEqual(
    Object.keys(refused.body),
  );
});

it('keeps what the app has described', async () => {
  const operation = (await start()).document.paths['/described'].post;
  expect(operation).toMatchObject({
    'x-own': { kept: true },
    responses: {
      201: { description: 'Made.', headers: { Location: { description: 'It.' } } },
      409: { description: 'Taken.' },
      429: { description: 'Slow down.', headers: { 'Retry-After': expect.anything() } },
    },
  });
});

it.each([
  [{}, ['/plain', '/described']],
  [{ global: 'api' }, ['/plain', '/described', '/free']],
  [{ edge: 'api' }, ['/plain', '/described', '/free', '/skipped']],
])('marks only the limited routes under %j', async (options, paths) => {
  expect(limitedPaths((await start(options)).document)).toEqual(paths);
});

it('tells apart controllers that inherit one handler', async () => {
  const { document } = await start({}, { controllers: [Limited, Open] });
  expect(limitedPaths(document)).toEqual(['/limited']);
  expect(document.paths['/limited'].get.tags).toEqual(['lists']);
});

it('follows a global prefix and versions', async () => {
  const { app } = await start(
    {},
    {
      configure: (app) =>
        app
          .setGlobalPrefix('api')
          .enableVersioning({ type: VersioningType.URI, defaultVersion: ['1', '2'] }),
    },
  );
  expect(limitedPaths(createRateLimitedDocument(app, config))).toEqual([
    '/api/v1/plain',
    '/api/v2/plain',
    '/api/v1/described',
    '/api/v2/described',
  ]);
});

it.each([
  ['draft-10', ['Retry-After', 'RateLimit', 'RateLimit-Policy']],
  [false, ['Retry-After']],
])('follows headers: %s', async (headers, names) => {
  const { document } = await start({ headers });
  expect(Object.keys(document.paths['/plain'].get.responses[429].headers)).toEqual(names);
});

it("keeps the app's operation ids, and leaves no trace in this document or the next", async () => {
  const { app, document } = await start();
  const usual = SwaggerModule.createDocument(app, config);
  expect(JSON.stringify([document, usual])).not.toContain('sluice');
  expect(limitedPaths(usual)).toEqual(['/described']);
  expect(document.paths['/plain'].get.operationId).toBe(usual.paths['/plain'].get.operationId);
});

it("names a route's limits, and keeps exempt addresses and inline names to itself", async () => {
  const api = { by: 'user', limit: '9/m', tiers: { pro: ['90/m'] }, exempt: '10.1.0.0/16' };
  const inline = { limit: [{ quota: 5, window: 'calendar-day' }, { concurrent: 2 }] };
  const routes = controllerWith({ a: [RateLimit('api', { cost: 3 }), RateLimit(inline)] });
  const operation = (await start({ policies: { api } }, { controllers: [routes] })).document.paths[
    '/a'
  ].get;
  expect(operation.responses[429].description.split('\n').slice(2)).toEqual([
    '- 9/m by user. Tier pro: 90/m. A request costs 3.',
    '- 5/calendar-day, 2 at a time by ip.',
  ]);
  expect(operation['x-rate-limits']).toEqual([
    { by: ['user'], limits: ['9/m'], tiers: api.tiers, cost: 3 },
    { by: ['ip'], limits: inline.limit },
  ]);
});

it.each([
  ['shadow', 'global'],
  ['off', 'global'],
  ['shadow', 'edge'],
])('leaves out a policy in mode %s under %s, until it is enforced', async (mode, option) => {
  const options = { policies: { api: { limit: '9/m', mode } }, [option]: 'api' };
  const { app, document, policies } = await start(options);
  expect(document.paths['/free']).toEqual(SwaggerModule.createDocument(app, config).paths['/free']);
  expect(document.paths['/plain'].get['x-rate-limits']).toEqual([{ by: ['ip'], limits: ['1/m'] }]);
  await policies.set('api', { mode: 'enforce' });
  expect(limitedPaths(createRateLimitedDocument(app, config))).toContain('/free');
});

it('tells apart the heirs of a handler that has tags of its own, and leaves them working', async () => {
  @Controller('base')
  class Base {
    @Get() @ApiOperation({ tags: ['lists'] }) list() {}
  }
  @Controller('heir')
  @RateLimit({ limit: '1/m' })
  class Heir extends Base {}
  const { list } = Base.prototype;
  const { document, http } = await start({}, { controllers: [Base, Heir] });
  expect(limitedPaths(document)).toEqual(['/heir']);
  expect([Base.prototype.list, Object.hasOwn(Heir.prototype, 'list')]).toEqual([list, false]);
  await http.get('/heir').expect(200);
  await http.get('/heir').expect(429);
});
