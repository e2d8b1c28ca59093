import { Controller, Get, Module, Version, VersioningType } from '@nestjs/common';
import { RouterModule } from '@nestjs/core';
import { DocumentBuilder } from '@nestjs/swagger';
import { RateLimit } from 'nestjs-sluice';
import { createRateLimitedDocument } from 'nestjs-sluice/swagger';
import { PLATFORMS, startApp } from '../support/app';

@Controller('users')
class Users {
  @Get(':id/:part') part() {}
  @Get(':id/orders') @RateLimit({ limit: '1/m' }) orders() {}
  @Get(':id') @RateLimit({ limit: '1/m' }) one() {}
  @Get('me') me() {}
}

@Module({ controllers: [Users] })
class ShopModule {}

describe.each(PLATFORMS)('on %s', (platform) => {
  it.each([
    [{}, '/api'],
    [{ ignoreGlobalPrefix: true }, ''],
  ])('tells overlapping paths apart under %j', async (options, prefix) => {
    const { app } = await startApp({
      platform,
      imports: [ShopModule, RouterModule.register([{ path: 'shop', module: ShopModule }])],
      configure: (app) => app.setGlobalPrefix('api'),
    });
    const { paths } = createRateLimitedDocument(app, new DocumentBuilder().build(), options);
    expect(Object.keys(paths).filter((path) => paths[path].get.responses[429])).toEqual([
      `${prefix}/shop/users/{id}/orders`,
      `${prefix}/shop/users/{id}`,
    ]);
  });
});

it('marks an operation by its own handler, where paths look alike or versions share one', async () => {
  @Controller('files')
  class Files {
    @Get(':id') one() {}
    @Get('*rest') @RateLimit({ limit: '1/m' }) rest() {}
    @Get('a/:name/b') @RateLimit({ limit: '1/m' }) @Version('1') older() {}
    @Get('a/:key/b') @Version('2') newer() {}
  }
  const { app } = await startApp({
    controllers: [Files],
    configure: (app) => app.enableVersioning({ type: VersioningType.HEADER, header: 'version' }),
  });
  const { paths } = createRateLimitedDocument(app, new DocumentBuilder().build());
  const limited = Object.values(paths).filter(({ get }) => get.responses[429]);
  expect(limited.map(({ get }) => get.operationId.split('_')[1])).toEqual(['rest', 'older']);
});
