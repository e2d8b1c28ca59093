// One app, limited once by @nestjs/throttler and once by us, as docs/from-throttler.md maps them.
import { applyDecorators, Controller, Get } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { SkipThrottle, Throttle, ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import { RateLimit, SkipRateLimit } from 'nestjs-sluice';
import supertest from 'supertest';
import { examplesIn, runExample, textOf } from '../docs/examples';
import { inTurn, PLATFORMS, startApp, testClock } from '../support/app';
import { afterTest } from '../support/cleanup';

const MINUTE = 60_000;
const THROTTLER = { ttl: MINUTE, limit: 2 };
const POLICY = { limit: '2/m', block: '1m', perRoute: true };
const everywhere = (policy) => ({ policies: { default: policy }, global: ['default'] });

/** The decorators that the page gives for `@Throttle`, with another limit. */
function documented(limit, shared = POLICY) {
  const [row] = /^\| `@Throttle\(.*/m.exec(textOf('docs/from-throttler.md'));
  const calls = row
    .match(/(?<=`@)(?:Skip)?RateLimit[^`]+/g)
    .join()
    .replace('3/m', limit);
  const decorators = new Function('RateLimit', 'SkipRateLimit', 'shared', `return [${calls}]`);
  return decorators(RateLimit, SkipRateLimit, shared);
}

function controllerWith({ onClass = [], onCats = [] }) {
  @Controller()
  @applyDecorators(...onClass)
  class PetsController {
    @Get('cats')
    @applyDecorators(...onCats)
    cats() {}

    @Get('dogs')
    dogs() {}
  }
  return PetsController;
}

function limitHeaders({ headers }) {
  return Object.fromEntries(
    Object.entries(headers).filter(([name]) => /^(x-ratelimit|retry-after)/.test(name)),
  );
}

const statusesOf = (answers) => answers.map(({ status }) => status);

/** What both libraries send. Only we put the quota headers on a 429. */
function common(answer) {
  return answer.status === 429
    ? { status: 429, retryAfter: answer.headers['retry-after'] }
    : { status: answer.status, ...limitHeaders(answer) };
}

it("keeps the tracker on a route with its own limit, in the page's two apps", async () => {
  const [before, after] = await inTurn(2, async (index) => {
    const { AppModule } = runExample(examplesIn('docs/from-throttler.md')[index]);
    const app = await NestFactory.create(AppModule, { logger: false });
    afterTest(() => app.close());
    app.use((request, _response, next) => {
      request.user = { id: request.headers['x-user'] };
      next();
    });
    const http = supertest((await app.init()).getHttpServer());
    const users = ['ann', 'ann', 'ann', 'ann', 'bob'];
    return inTurn(users.length, (turn) => http.get('/search').set('x-user', users[turn]));
  });
  expect(statusesOf(before)).toEqual([200, 200, 200, 429, 200]);
  expect(statusesOf(after)).toEqual(statusesOf(before));
});

describe.each(PLATFORMS)('beside @nestjs/throttler on %s', (platform) => {
  /** Runs the steps against each library. A step is a path, `[path, headers]`, or a wait in ms. */
  async function run(steps, theirs, ours) {
    const clock = testClock();
    const now = jest.spyOn(Date, 'now').mockImplementation(clock);
    afterTest(() => now.mockRestore());
    const play = async ({ http }) => {
      const answers = await inTurn(steps.length, (index) => {
        if (typeof steps[index] === 'number') return void clock.advance(steps[index]);
        const [path, headers = {}] = [steps[index]].flat();
        return http.get(path).set(headers);
      });
      return answers.filter(Boolean);
    };
    const throttled = await startApp(
      {
        platform,
        imports: [ThrottlerModule.forRoot(theirs.options ?? [THROTTLER])],
        providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
        controllers: [controllerWith(theirs)],
      },
      { enabled: false },
    );
    const limited = await startApp(
      { platform, controllers: [controllerWith(ours)] },
      { ...everywhere(POLICY), ...ours.options, clock },
    );
    return { theirs: await play(throttled), ours: await play(limited) };
  }

  const thrice = (step) => [step, step, step];
  const tenant = (name) => ['/cats', { 'x-tenant': name }];
  const byTenant = (request) => request.headers['x-tenant'];
  const agent = (name) => ['/cats', { 'user-agent': name }];

  it.each([
    {
      name: 'a default throttler',
      steps: [...thrice('/cats'), '/dogs', 59_000, '/cats', 1000, '/cats'],
      expected: [200, 200, 429, 200, 429, 200],
    },
    {
      name: 'a block that outlasts the window',
      theirs: { options: [{ ...THROTTLER, blockDuration: 5 * MINUTE }] },
      ours: { options: everywhere({ ...POLICY, block: '5m' }) },
      steps: [...thrice('/cats'), 4 * MINUTE, '/cats', MINUTE, '/cats'],
      expected: [200, 200, 429, 429, 200],
    },
    {
      name: 'no block',
      theirs: { options: [{ ...THROTTLER, blockDuration: 0 }] },
      ours: { options: everywhere({ limit: '2/m', perRoute: true }) },
      steps: ['/cats', '/cats', 45_000, '/cats', 15_000, '/cats'],
      expected: [200, 200, 429, 200],
    },
    {
      name: 'a handler with a higher limit of its own',
      theirs: { onCats: [Throttle({ default: { ttl: MINUTE, limit: 3 } })] },
      ours: { onCats: documented('3/m') },
      steps: [...thrice('/cats'), '/cats', ...thrice('/dogs')],
      expected: [200, 200, 200, 429, 200, 200, 429],
    },
    {
      name: 'a class with a limit of its own',
      theirs: { onClass: [Throttle({ default: { ttl: MINUTE, limit: 1 } })] },
      ours: { onClass: documented('1/m') },
      steps: ['/cats', '/dogs', '/cats', '/dogs'],
      expected: [200, 200, 429, 429],
    },
    {
      name: "a handler with a higher limit than its class's",
      theirs: {
        onClass: [Throttle({ default: { ttl: MINUTE, limit: 1 } })],
        onCats: [Throttle({ default: { ttl: MINUTE, limit: 3 } })],
      },
      ours: { onClass: documented('1/m'), onCats: documented('3/m') },
      steps: [...thrice('/cats'), '/cats', '/dogs', 30_000, '/dogs', 45_000, '/dogs'],
      expected: [200, 200, 200, 429, 200, 429, 429],
    },
    {
      name: 'a skipped handler',
      theirs: { onCats: [SkipThrottle()] },
      ours: { onCats: [SkipRateLimit('default')] },
      steps: [...thrice('/cats'), ...thrice('/dogs')],
      expected: [200, 200, 200, 200, 200, 429],
    },
    {
      name: 'a limited handler in a skipped class',
      theirs: { onClass: [SkipThrottle()], onCats: [SkipThrottle({ default: false })] },
      ours: { onClass: [SkipRateLimit('default')], onCats: [RateLimit('default')] },
      steps: [...thrice('/cats'), ...thrice('/dogs')],
      expected: [200, 200, 429, 200, 200, 200],
    },
    {
      name: 'a tracker',
      theirs: { options: [{ ...THROTTLER, getTracker: byTenant }] },
      ours: { options: everywhere({ ...POLICY, by: byTenant }) },
      steps: [...thrice(tenant('a')), tenant('b')],
      expected: [200, 200, 429, 200],
    },
    {
      name: 'a tracker, and a handler with a limit of its own',
      theirs: {
        options: [{ ...THROTTLER, getTracker: byTenant }],
        onCats: [Throttle({ default: { ttl: MINUTE, limit: 1 } })],
      },
      ours: {
        options: everywhere({ ...POLICY, by: byTenant }),
        onCats: documented('1/m', { ...POLICY, by: byTenant }),
      },
      steps: [tenant('a'), tenant('a'), tenant('b')],
      expected: [200, 429, 200],
    },
    {
      name: 'a key that all handlers share',
      theirs: { options: [{ ...THROTTLER, generateKey: (_context, tracker) => tracker }] },
      ours: { options: everywhere({ ...POLICY, perRoute: false }) },
      steps: ['/cats', '/dogs', '/cats', '/dogs'],
      expected: [200, 200, 429, 429],
    },
    {
      name: 'a condition for skipping',
      theirs: { options: [{ ...THROTTLER, skipIf: (call) => call.getHandler().name === 'cats' }] },
      ours: {
        options: everywhere({ ...POLICY, skip: (_, call) => call.getHandler().name === 'cats' }),
      },
      steps: [...thrice('/cats'), ...thrice('/dogs')],
      expected: [200, 200, 200, 200, 200, 429],
    },
    {
      name: 'ignored user agents',
      theirs: { options: [{ ...THROTTLER, ignoreUserAgents: [/probe/] }] },
      ours: {
        options: everywhere({ ...POLICY, skip: (req) => /probe/.test(req.headers['user-agent']) }),
      },
      steps: [...thrice(agent('probe/1')), ...thrice(agent('curl/8'))],
      expected: [200, 200, 200, 200, 200, 429],
    },
    {
      name: 'a limit that depends on the caller',
      theirs: {
        options: [
          {
            ttl: MINUTE,
            getTracker: byTenant,
            limit: (call) => (byTenant(call.switchToHttp().getRequest()) === 'pro' ? 3 : 2),
          },
        ],
      },
      ours: {
        options: {
          ...everywhere({ ...POLICY, by: byTenant, tiers: { pro: '3/m' } }),
          identify: { tier: (_caller, request) => byTenant(request) },
        },
      },
      steps: [...thrice(tenant('free')), ...thrice(tenant('pro')), tenant('pro')],
      expected: [200, 200, 429, 200, 200, 200, 429],
    },
  ])('gives the same statuses and headers for $name', async (given) => {
    const { theirs, ours } = await run(given.steps, given.theirs ?? {}, given.ours ?? {});
    expect(statusesOf(ours)).toEqual(given.expected);
    expect(ours.map(common)).toEqual(theirs.map(common));
  });

  it('gives the same body when asked to', async () => {
    const message = 'Slow down.';
    const { theirs, ours } = await run(
      thrice('/cats'),
      { options: { throttlers: [THROTTLER], errorMessage: message } },
      { options: { refusal: () => message } },
    );
    expect(ours[2].body).toEqual({ statusCode: 429, message });
    expect(ours[2].body).toEqual(theirs[2].body);
  });

  describe('differs in that', () => {
    it('policies add up, where a decorator of theirs replaces', async () => {
      const { theirs, ours } = await run(
        thrice('/cats'),
        { onCats: [Throttle({ default: { ttl: MINUTE, limit: 3 } })] },
        { onCats: [RateLimit({ limit: '3/m' })] },
      );
      expect(statusesOf(theirs)).toEqual([200, 200, 200]);
      expect(statusesOf(ours)).toEqual([200, 200, 429]);
    });

    it("a class's handlers share its limit", async () => {
      const { theirs, ours } = await run(
        ['/cats', '/dogs'],
        { onClass: [Throttle({ default: { ttl: MINUTE, limit: 1 } })] },
        { onClass: [RateLimit({ limit: '1/m' })] },
      );
      expect(statusesOf(theirs)).toEqual([200, 200]);
      expect(statusesOf(ours)).toEqual([200, 429]);
    });

    it('a refusal starts no block unless the policy has one', async () => {
      const { theirs, ours } = await run(
        ['/cats', '/cats', 45_000, '/cats', 15_000, '/cats'],
        {},
        { options: everywhere({ limit: '2/m' }) },
      );
      expect(statusesOf(theirs)).toEqual([200, 200, 429, 429]);
      expect(statusesOf(ours)).toEqual([200, 200, 429, 200]);
    });

    it('the end of a short block does not clear usage', async () => {
      const { theirs, ours } = await run(
        [...thrice('/cats'), 10_000, '/cats'],
        { options: [{ ...THROTTLER, blockDuration: 10_000 }] },
        { options: everywhere({ ...POLICY, block: '10s' }) },
      );
      expect(statusesOf(theirs)).toEqual([200, 200, 429, 200]);
      expect(statusesOf(ours)).toEqual([200, 200, 429, 429]);
    });

    it('header names have no suffix, and a 429 has quota headers', async () => {
      const { theirs, ours } = await run(
        thrice('/cats'),
        { options: [{ ...THROTTLER, name: 'api' }] },
        { options: { policies: { api: POLICY }, global: ['api'] } },
      );
      const quota = ['x-ratelimit-limit', 'x-ratelimit-remaining', 'x-ratelimit-reset'];
      const names = (answer) => Object.keys(limitHeaders(answer)).sort();
      expect(names(theirs[0])).toEqual(quota.map((name) => `${name}-api`));
      expect(names(theirs[2])).toEqual(['retry-after-api']);
      expect(names(ours[0])).toEqual(quota);
      expect(names(ours[2])).toEqual(['retry-after', ...quota]);
    });

    it('the reset is when the whole quota is back', async () => {
      const { theirs, ours } = await run(['/cats', 20_000, '/cats'], {}, {});
      expect(theirs[1].headers['x-ratelimit-reset']).toBe('40');
      expect(ours[1].headers['x-ratelimit-reset']).toBe('60');
    });

    it('Retry-After stays when headers are off', async () => {
      const { theirs, ours } = await run(
        thrice('/cats'),
        { options: [{ ...THROTTLER, setHeaders: false }] },
        { options: { headers: false } },
      );
      expect(theirs.map(limitHeaders)).toEqual([{}, {}, {}]);
      expect(ours.map(limitHeaders)).toEqual([{}, {}, { 'retry-after': '60' }]);
    });

    it('a skip with no name drops every inherited policy', async () => {
      const { theirs, ours } = await run(
        thrice('/cats'),
        { options: [{ ...THROTTLER, name: 'api' }], onCats: [SkipThrottle()] },
        { options: { policies: { api: POLICY }, global: ['api'] }, onCats: [SkipRateLimit()] },
      );
      expect(statusesOf(theirs)).toEqual([200, 200, 429]);
      expect(statusesOf(ours)).toEqual([200, 200, 200]);
    });

    it('a request that one limit refuses is not charged to another', async () => {
      const short = { name: 'short', ttl: MINUTE, limit: 3, generateKey: () => 'shared' };
      const { theirs, ours } = await run(
        [...thrice('/cats'), '/dogs'],
        { options: [short, { name: 'long', ttl: 60 * MINUTE, limit: 1 }] },
        {
          options: {
            policies: { short: { limit: '3/m' }, long: { limit: '1/h', perRoute: true } },
            global: ['short', 'long'],
          },
        },
      );
      expect(statusesOf(theirs)).toEqual([200, 429, 429, 429]);
      expect(statusesOf(ours)).toEqual([200, 429, 429, 200]);
    });
  });
});
