import {
  All,
  Controller,
  Get,
  Module,
  Post,
  Version,
  VERSION_NEUTRAL,
  VersioningType,
} from '@nestjs/common';
import { RouterModule } from '@nestjs/core';
import {
  Field,
  Mutation,
  ObjectType,
  Query,
  ResolveField,
  Resolver,
  Subscription,
} from '@nestjs/graphql';
import { EventPattern, GrpcMethod, MessagePattern } from '@nestjs/microservices';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { RateLimit, RateLimitConfigError, RateLimitPolicies, SkipRateLimit } from 'nestjs-sluice';
import { RateLimitAdminModule } from 'nestjs-sluice/admin';
import { createLimiter } from 'nestjs-sluice/core';
import { RateLimitGatewayModule } from 'nestjs-sluice/gateway';
import { PLATFORMS, startApp, startLimiter, statuses } from '../support/app';
import { afterTest } from '../support/cleanup';
import { controllerWith } from '../support/routes';
import { onTcp, startMicroservice } from './consumers';
import { SERVERS, startGraphql } from './graphql-app';

const policies = {
  api: { limit: '100/m' },
  flood: { limit: '1000/m' },
  user: { by: 'user', limit: '5/m' },
};
const guard = { canActivate: () => true };
const ownModules = () => [
  RateLimitAdminModule.forRoot({ guard }),
  RateLimitGatewayModule.forRoot({ guard }),
];

function summary({ transport, method, path, handler, skipped, policies }) {
  const names = policies.map(({ name, edge }) => (edge ? `edge:${name}` : name));
  return [transport, method, path, handler, ...names, ...(skipped ? ['skipped'] : [])].join(' ');
}

/** The handlers that start-up names. */
async function forgottenIn(starting) {
  const error = await starting.catch((thrown) => thrown);
  expect(error).toBeInstanceOf(RateLimitConfigError);
  return error.message.match(/(?<=^ {2}).*/gm);
}

@Controller(['orders', 'carts'])
class Orders {
  @Post() @RateLimit('api') create() {}
  @Get([':id', 'by/:id']) @Version(['1', '2']) one() {}
}

@Module({ controllers: [Orders] })
class ShopModule {}

@Controller({ path: 'health', version: VERSION_NEUTRAL })
@SkipRateLimit()
class Health {
  @All() check() {}
  @Get('deep') @RateLimit('flood') deep() {}
  helper() {}
}

@ObjectType()
class Book {
  @Field(() => String) title;
}

@Resolver(() => Book)
class Books {
  @Query(() => Book, { name: 'book' }) find() {}
  @Mutation(() => Book) @RateLimit('user') add() {}
  @Subscription(() => Book) added() {}
  @ResolveField(() => String) cover() {}
}

@WebSocketGateway()
class Chat {
  @SubscribeMessage('say') @RateLimit('user') say() {}
  @SubscribeMessage('ping') ping() {}
}

@Controller()
class Jobs {
  @MessagePattern({ cmd: 'sum' }) sum() {}
  @EventPattern(['made', 'changed']) take() {}
  @GrpcMethod('Heroes') @RateLimit('api') findOne() {}
}

describe.each(PLATFORMS)('on %s', (platform) => {
  const shop = {
    platform,
    controllers: [Health],
    imports: [ShopModule, RouterModule.register([{ path: 'shop', module: ShopModule }])],
    configure: (app) =>
      app
        .setGlobalPrefix('api', { exclude: ['health'] })
        .enableVersioning({ type: VersioningType.URI, defaultVersion: '1' }),
  };

  it('lists each path that the app serves, with the policies that its answer shows', async () => {
    const app = await startApp(shop, { policies, edge: 'flood', headers: 'draft-10' });
    const routes = app.policies.routes();
    expect(routes.map(summary).filter((line) => !line.includes('carts'))).toEqual([
      'http GET /api/health/deep Health.deep flood',
      'http POST /api/v1/shop/orders Orders.create edge:flood api',
      'http GET /api/v1/shop/orders/:id Orders.one edge:flood',
      'http GET /api/v1/shop/orders/by/:id Orders.one edge:flood',
      'http GET /api/v2/shop/orders/:id Orders.one edge:flood',
      'http GET /api/v2/shop/orders/by/:id Orders.one edge:flood',
      'http ALL /health Health.check edge:flood skipped',
    ]);
    expect(routes).toHaveLength(12);
    for (const { method, path, policies } of routes) {
      const answer = await app.http[method === 'POST' ? 'post' : 'get'](path.replace(':id', '7'));
      const shown = answer.get('ratelimit-policy').match(/(?<=")\w+(?=-)/g);
      expect([answer.ok, shown.sort()]).toEqual([true, policies.map(({ name }) => name).sort()]);
    }
  });

  it('requireLimit names each forgotten handler, whatever the edge has', async () => {
    const named = await forgottenIn(
      startApp(shop, { policies, edge: 'flood', requireLimit: true }),
    );
    expect(named).toHaveLength(8);
    expect(named).toContain('Orders.one (GET /api/v2/shop/carts/by/:id)');
    expect(named.filter((line) => !line.startsWith('Orders.one '))).toEqual([]);
  });

  it.each([
    { requireLimit: true, global: 'api' },
    { requireLimit: { except: 'Orders.one' } },
    { requireLimit: { except: ['Orders'] } },
    { requireLimit: ' False ' },
  ])("starts under %j, with the package's own controllers", async (options) => {
    const imports = [...shop.imports, ...ownModules()];
    const { http } = await startApp({ ...shop, imports }, { policies, ...options });
    await http.get('/api/v1/shop/orders/7').expect(200);
  });

  it('lists no edge policy on the gateway, which has none, and leaves the admin page out', async () => {
    const app = await startApp(
      { platform, imports: ownModules() },
      { policies: { flood: { limit: '1/m' } }, edge: 'flood' },
    );
    const path = '/rate-limit/openapi.json';
    expect(await statuses(2, () => app.http.get(path))).toEqual([200, 200]);
    const listed = app.policies.routes().find((route) => route.path === path);
    expect(listed).toMatchObject({ skipped: true, policies: [] });
    expect(app.policies.routes().filter(({ path }) => path.includes('rate-limits'))).toEqual([]);
  });
});

it('shows every change of limits in plain JSON, before and after start-up', async () => {
  const routes = controllerWith({
    export: RateLimit('api', { cost: 5 }),
    login: RateLimit({
      by: [{ field: 'email' }, () => 'x'],
      limit: ['1,000/d, 5/m', { concurrent: 2 }],
      cost: () => 1,
      block: '1h',
    }),
  });
  let early;
  const configure = (app) => void (early = app.get(RateLimitPolicies).routes());
  const api = { by: 'User, IP', limit: '100/m', tiers: { pro: '900/m' }, cost: 2 };
  const { policies } = await startApp({ controllers: [routes], configure }, { policies: { api } });
  const own = { name: 'api', by: ['user', 'ip'], mode: 'enforce', cost: 5 };
  expect(early).toEqual([
    {
      ...{ transport: 'http', handler: 'Routes.export', method: 'GET', path: '/export' },
      policies: [{ ...own, limits: ['100/m'], tiers: { pro: '900/m' } }],
    },
    {
      ...{ transport: 'http', handler: 'Routes.login', method: 'GET', path: '/login' },
      policies: [
        {
          name: 'Routes.login',
          by: ['field:email', '(function)'],
          limits: ['1,000/d', '5/m', { concurrent: 2 }],
          mode: 'enforce',
          cost: '(function)',
          block: '1h',
        },
      ],
    },
  ]);
  const snapshot = JSON.stringify(early);
  early[0].policies[0].tiers.pro = '1/m';

  await policies.set('api', { limit: '7/s', mode: 'shadow', tiers: null });
  expect(policies.routes()[0].policies).toEqual([{ ...own, limits: ['7/s'], mode: 'shadow' }]);
  await policies.restore('api');
  expect(JSON.stringify(policies.routes())).toBe(snapshot);
});

it('gives the versions that a path does not show', async () => {
  const configure = (app) => app.enableVersioning({ type: VersioningType.HEADER, header: 'v' });
  const routes = controllerWith({ a: Version(['1', '2']), b: Version(VERSION_NEUTRAL), c: [] });
  const { policies } = await startApp({ controllers: [routes], configure });
  expect(policies.routes().map(({ versions }) => versions)).toEqual([
    ['1', '2'],
    undefined,
    undefined,
  ]);
});

it('lists and limits a controller that two modules serve, and that a third provides', async () => {
  const routes = controllerWith({ a: [] });
  const children = ['one', 'two'].map((path) => ({
    path,
    module: Reflect.decorate([Module({ controllers: [routes] })], class {}),
  }));
  const imports = [...children.map(({ module }) => module), RouterModule.register(children)];
  const app = await startApp(
    { imports, providers: [routes] },
    { policies: { api: { limit: '1/m' } }, global: 'api' },
  );
  expect(app.policies.routes().map(({ path }) => path)).toEqual(['/one/a', '/two/a']);
  expect(await statuses(2, (n) => app.http.get(n ? '/one/a' : '/two/a'))).toEqual([200, 429]);
});

describe.each(SERVERS)('with $driver on $platform', (server) => {
  const setup = { ...server, providers: [Books] };

  it('lists resolvers, with edge policies where each call is an HTTP request', async () => {
    const options = { policies, edge: 'flood', global: 'api', requireLimit: true };
    expect((await startGraphql(setup, options)).policies.routes().map(summary)).toEqual([
      'graphql field Book.cover Books.cover edge:flood',
      'graphql mutation Mutation.add Books.add edge:flood api user',
      'graphql query Query.book Books.find edge:flood api',
      'graphql subscription Subscription.added Books.added api',
    ]);
  });

  it('requireLimit asks nothing of a field resolver', async () => {
    expect(await forgottenIn(startGraphql(setup, { policies, requireLimit: true }))).toEqual([
      'Books.find (query Query.book)',
      'Books.added (subscription Subscription.added)',
    ]);
  });
});

it('lists messages and events with the policies that reach them', async () => {
  const options = { policies, edge: 'flood', global: ['api', 'user'] };
  const app = await startApp({ controllers: [Jobs], providers: [Chat] }, options);
  expect(app.policies.routes().map(summary)).toEqual([
    'rpc grpc Heroes/FindOne Jobs.findOne api user',
    'rpc event changed Jobs.take',
    'rpc event made Jobs.take',
    'ws message ping Chat.ping api user',
    'ws message say Chat.say api user',
    'rpc message {"cmd":"sum"} Jobs.sum user',
  ]);
});

it('requireLimit stops a microservice whose global policy reaches no message', async () => {
  const options = { policies, global: 'api', requireLimit: true };
  const starting = startMicroservice(await onTcp(), options, { controllers: [Jobs] });
  expect(await forgottenIn(starting)).toEqual([
    'Jobs.take (event changed)',
    'Jobs.take (event made)',
    'Jobs.sum (message {"cmd":"sum"})',
  ]);
});

it("requireLimit holds with limiting off, and accepts a decorator called on a library's class", async () => {
  const options = { policies, requireLimit: true, enabled: false };
  const controllers = [controllerWith({ metrics: [] })];
  expect(await forgottenIn(startLimiter(options, { controllers }))).toHaveLength(1);
  SkipRateLimit()(controllers[0]);
  expect((await startLimiter(options, { controllers })).policies.routes()[0].skipped).toBe(true);
});

it('says that both need Nest', async () => {
  await expect(createLimiter({ requireLimit: true })).rejects.toThrow(
    'requireLimit is true: it needs Nest',
  );
  const limiter = await createLimiter(
    { requireLimit: false },
    { logger: { info() {}, warn() {} } },
  );
  afterTest(() => limiter.close());
  expect(() => limiter.policies.routes()).toThrow('needs Nest');
});
