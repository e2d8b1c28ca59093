import { setImmediate as nextTurn } from 'node:timers/promises';
import {
  BadRequestException,
  Controller,
  Get,
  ParseIntPipe,
  Query,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { RateLimit, RateLimitDecision } from 'nestjs-sluice';
import { of } from 'rxjs';
import { inTurn } from '../support/app';
import { until } from '../support/redis.cjs';
import { PAIRS, serve } from '../support/routes';

const queryOf = (context) => context.switchToHttp().getRequest().query;
const roles = { canActivate: (context) => !queryOf(context).guest };
const cache = { intercept: (context, next) => (queryOf(context).hit ? of('old') : next.handle()) };

describe.each(PAIRS)('on $platform with $store', (setup) => {
  async function start(fields) {
    @Controller()
    class Routes {
      @Get()
      @UseGuards(roles)
      @UseInterceptors(cache)
      @RateLimit('api')
      async complete(@Query('actual', ParseIntPipe) actual, @RateLimitDecision() decision) {
        if (actual < 0) throw new BadRequestException();
        if (actual > 0) await served.limiter.settle(decision, actual);
      }
    }
    const policies = { api: { limit: '1000/calendar-month', keepUsage: true, ...fields } };
    const served = await serve(setup, Routes, { policies });
    const used = async () => (await served.limiter.pastUsage('api', { ip: '127.0.0.1' }))[0]?.used;
    return { ...served, used };
  }

  describe.each([
    ['a function', () => 400],
    ['a number', 400],
  ])('a cost that is %s', (_name, cost) => {
    it.each([
      ["a guard's 403", 'guest=1', 403, 1],
      ["a pipe's 400", 'actual=many', 400, 1],
      ["an interceptor's own answer", 'hit=1', 200, 1],
      ["the handler's 400", 'actual=-1', 400, 400],
      ["the handler's answer", 'actual=0', 200, 400],
    ])('is, after %s, what was worked for', async (_outcome, query, status, expected) => {
      const { get, used } = await start({ by: 'ip', cost });
      await get(`/?${query}`).expect(status);
      await until(async () => (await used()) === expected);
      expect(await used()).toBe(expected);
    });
  });

  it('an alert judges a reservation when its request ends', async () => {
    const { get, events, used } = await start({ by: 'ip', cost: ({ query }) => +query.reserve });
    const left = [];
    events.nearLimit$.subscribe(({ remaining }) => left.push(remaining));
    await get('/?reserve=850&actual=10').expect(200);
    await inTurn(3, () => used().then(() => nextTurn()));
    expect(left).toEqual([]);
    await inTurn(12, () => get('/?reserve=79&actual=0').expect(200));
    await until(() => left.length > 0);
    expect(left).toEqual([200]);
  });
});
