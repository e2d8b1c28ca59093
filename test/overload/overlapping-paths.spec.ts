import { Controller, Get } from '@nestjs/common';
import { ApplicationConfig } from '@nestjs/core';
import { RateLimitPriority } from 'nestjs-sluice';
import { ENGINE } from '../../lib/nest/tokens';
import { PLATFORMS, startApp } from '../support/app';

@Controller()
class Overlapping {
  @Get('users/:id/:part') @RateLimitPriority('low') part() {
    return { priority: 'low' };
  }
  @Get(':tenant/reports/daily') @RateLimitPriority('high') daily() {
    return { priority: 'high' };
  }
  @Get('users/:id/orders') @RateLimitPriority('critical') orders() {
    return { priority: 'critical' };
  }
}

const ROUTERS = [...PLATFORMS.map((platform) => [platform, undefined]), ['express', 'specificity']];

it.each(ROUTERS)(
  'takes the priority of the handler that %s runs (order: %s)',
  async (platform, order) => {
    const configure = (app) => app.get(ApplicationConfig).setRouteResolutionStrategy?.(order);
    const { app } = await startApp(
      { platform, controllers: [Overlapping], configure },
      { overload: true },
    );
    for (const url of ['/users/reports/daily', '/acme/reports/daily', '/users/7/orders']) {
      const served = await fetch((await app.getUrl()) + url);
      const priority = app.get(ENGINE).shedder.declaredPriority({ method: 'GET', url });
      expect({ priority }).toEqual(await served.json());
    }
  },
);
