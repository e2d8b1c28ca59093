import { All, Controller, Get, Module, Post, Version, VersioningType } from '@nestjs/common';
import { RouterModule } from '@nestjs/core';
import { RateLimitPriority } from 'nestjs-sluice';
import { ENGINE } from '../../lib/nest/tokens';
import { MAX_ROUTES, RouteTrie } from '../../lib/overload/routes';
import { PLATFORMS, startApp, startLimiter } from '../support/app';

@RateLimitPriority('low')
class Reports {
  @Get('latest') latest() {}
  @Get(':id') @RateLimitPriority('High' as never) one() {}
  @Post(':id/export.csv') export() {}
  @Get('old/all') @Version('1') old() {}
  @Get('old/all') @Version('2') @RateLimitPriority('normal') renewed() {}
}

@Controller('reports')
class ReportsController extends Reports {}

@Module({ controllers: [ReportsController] })
class BackOfficeModule {}

@Controller()
class HealthController {
  @Get(['health', 'ready']) @RateLimitPriority('critical') health() {}
  @Post('health') change() {}
  @All('files/*') @RateLimitPriority('high') files() {}
}

it.each(PLATFORMS)("finds a route's priority from the path, on %s", async (platform) => {
  const { app } = await startApp(
    {
      platform,
      controllers: [HealthController],
      imports: [
        BackOfficeModule,
        RouterModule.register([{ path: 'office', module: BackOfficeModule }]),
      ],
      configure: (nest) =>
        nest
          .setGlobalPrefix('api', { exclude: ['ready'] })
          .enableVersioning({ type: VersioningType.URI }),
    },
    { overload: true },
  );
  const expected = {
    'GET /api/health?verbose=1': 'critical',
    'HEAD /api/health': 'critical',
    'GET /ready': 'critical',
    'GET /API/Health/': platform === 'express' ? 'critical' : undefined,
    'POST /api/health': undefined,
    'GET /api/health/more': undefined,
    'GET /api/office/reports/latest': 'low',
    'GET /api/office/reports/17': 'high',
    'POST /api/office/reports/17/export.csv': 'low',
    'POST /api/office/reports/17/exportxcsv': undefined,
    'GET /api/v1/office/reports/old/all': 'low',
    'GET /api/v2/office/reports/old/all': 'normal',
    'PUT /api/files/a/b.txt': 'high',
  };
  const found = Object.keys(expected).map((line) => {
    const [method, url] = line.split(' ');
    return [line, app.get(ENGINE).shedder.declaredPriority({ method, url })];
  });
  expect(Object.fromEntries(found)).toEqual(expected);
});

it('tells routes apart by their words and not by their ids, in bounded memory', () => {
  const routes = new RouteTrie();
  const orders = routes.find('GET', '/v1/users/17/orders?page=2');
  expect(routes.find('GET', '/v1/users/9f2c-41/orders')).toBe(orders);
  expect(routes.find('GET', '/v1/users/17/events')).not.toBe(orders);
  expect(routes.find('POST', '/v1/users/17/orders')).not.toBe(orders);
  const word = (number) => number.toString(26).replace(/\d/g, (digit) => 'qrstuvwxyz'[digit]);
  for (let index = 0; index < 50_000; index++)
    routes.find('GET', `/${word(index % 99)}/${word(index)}/${word(index)}`);
  expect(routes.size).toBe(MAX_ROUTES);
  expect(routes.find('GET', '/v1/users/18/orders')).toBe(orders);
});

it.each([
  ['maybe', /overload.*'maybe'.*true or false/],
  [{ maxwait: '1s' }, /Did you mean 'maxWait'/],
  [{ maxWait: '1m' }, /overload.maxWait.*'10ms' to '10s'/],
  [{ tiers: { pro: 'hihg' } }, /overload.tiers.pro.*hihg/],
  [{ priority: 'low' }, /overload.priority.*give a function/],
  [{ mode: 'dry' }, /overload.mode/],
])('does not start with overload: %j', async (overload, message) => {
  await expect(startLimiter({ overload })).rejects.toThrow(message);
});

it.each([
  ['TRUE', 'enforce'],
  [{ mode: ' Shadow' }, 'shadow'],
  ['off', undefined],
  [undefined, undefined],
])('reads overload: %j', async (overload, mode) => {
  expect((await startLimiter({ overload })).stats.overload()?.mode).toBe(mode);
});

it('warns of tiers that no caller can have', async () => {
  const { logs } = await startLimiter({ overload: { tiers: { pro: 'high' } } });
  expect(logs).toContainEqual(expect.stringMatching(/^warn: overload.tiers has no effect/));
});
