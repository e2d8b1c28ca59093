import { execFileSync } from 'node:child_process';
import serverlessExpress from '@codegenie/serverless-express';
import awsLambdaFastify from '@fastify/aws-lambda';
import { Body, Controller, Get, Post, Res, UnauthorizedException, UseGuards } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { RateLimit, RateLimitDecision, RateLimiter } from 'nestjs-sluice';
import serverless from 'serverless-http';
import { compile, inTurn, storeOptions } from '../support/app';
import { afterTest } from '../support/cleanup';

const ADAPTERS = {
  'serverless-http on Express': [ExpressAdapter, serverless],
  'serverless-http on Fastify': [FastifyAdapter, serverless],
  'serverless-express': [ExpressAdapter, (app) => serverlessExpress({ app })],
  '@fastify/aws-lambda': [FastifyAdapter, awsLambdaFastify],
};

/** Each puts the client after whatever that has sent as X-Forwarded-For. */
const EVENTS = {
  'a REST API': ({ method, path, ip }) => ({
    httpMethod: method,
    path,
    requestContext: { stage: 'live', identity: { sourceIp: ip } },
  }),
  'an HTTP API': ({ method, path, ip }) => ({
    version: '2.0',
    rawPath: path,
    rawQueryString: '',
    requestContext: { stage: '$default', http: { method, path, sourceIp: ip } },
  }),
  'a load balancer': ({ method, path }) => ({
    httpMethod: method,
    path,
    requestContext: { elb: {} },
  }),
};

const POLICIES = {
  flood: { limit: '100/m' },
  plain: { limit: '2/m' },
  login: {
    by: { field: 'email' },
    limit: '2/m',
    count: 'failures',
    failed: async ({ error }) => error,
  },
  slots: { limit: { concurrent: 1 } },
  tokens: { limit: '1000/m', cost: 500 },
  closed: { by: 'user', limit: '0/m' },
};

@Controller()
class Routes {
  constructor(private readonly limiter: RateLimiter) {}

  @Get('plain') @RateLimit('plain') plain() {
    return 'hello';
  }
  @Post('login') @RateLimit('login') login(@Body() body) {
    // Express 5 takes a made-up request for one that has been read, and leaves its bytes.
    const { password } = Buffer.isBuffer(body) ? JSON.parse(String(body)) : body;
    if (password !== 'right') throw new UnauthorizedException();
    return 'welcome';
  }
  @Get('slots') @RateLimit('slots') async slots(@Res() response) {
    response.send('done');
    await new Promise(() => {});
  }
  @Get('tokens') @RateLimit('tokens') tokens(@RateLimitDecision() decision) {
    void this.limiter.settle(decision, 7);
  }
  @Get('closed') @RateLimit('closed') @UseGuards({ canActivate: () => true }) closed() {}
}

describe.each(Object.entries(ADAPTERS))('under %s', (_name, [Adapter, wrap]) => {
  describe.each(Object.entries(EVENTS))('behind %s', (_source, eventOf) => {
    async function start() {
      const options = { ...storeOptions('redis'), policies: POLICIES, edge: 'flood' };
      const { module, logs } = await compile(options, { controllers: [Routes] });
      const app = await module.createNestApplication(new Adapter()).init();
      afterTest(() => app.close());
      const handler = wrap(app.getHttpAdapter().getInstance());
      let forged = 0;
      const invoke = (path, { ip = '192.0.2.1', body = undefined } = {}) => {
        const headers = {
          'x-forwarded-for': `203.0.113.${++forged}, ${ip}`,
          'content-type': 'application/json',
        };
        const event = eventOf({ method: body ? 'POST' : 'GET', path, ip });
        return handler({ ...event, headers, body: body ? JSON.stringify(body) : '' }, {});
      };
      /** What another instance finds while this process stands still. */
      const remainingWhenFrozen = (policy, caller) => {
        const script = `require('./dist/cjs/core').createLimiter(${JSON.stringify({ ...options, policies: { [policy]: { ...POLICIES[policy] } }, edge: [] })}, { logger: { info() {}, warn() {} } })
          .then(async (limiter) => (console.log((await limiter.peek('${policy}', ${JSON.stringify(caller)})).remaining), process.exit()))`;
        return Number(execFileSync(process.execPath, ['-e', script]));
      };
      return { invoke, logs, remainingWhenFrozen };
    }

    it('limits the real client, and every kind of policy answers', async () => {
      const { invoke, logs } = await start();
      const answers = await inTurn(3, () => invoke('/plain'));
      expect(answers.map(({ statusCode }) => statusCode)).toEqual([200, 200, 429]);
      const { headers, multiValueHeaders } = answers[2];
      expect(String({ ...multiValueHeaders, ...headers }['cache-control'])).toBe('no-store');
      expect(await invoke('/plain', { ip: '192.0.2.2' })).toMatchObject({
        statusCode: 200,
        body: 'hello',
      });

      const passwords = ['right', 'right', 'right', 'x', 'x', 'right'];
      const logins = await inTurn(6, (n) =>
        invoke('/login', { body: { email: 'ann', password: passwords[n] } }),
      );
      expect(logins.map(({ statusCode }) => statusCode)).toEqual([201, 201, 201, 401, 401, 429]);
      expect(logins[0].body).toBe('welcome');
      expect(await inTurn(2, () => invoke('/slots'))).toMatchObject([
        { body: 'done' },
        { body: 'done' },
      ]);
      expect(logs.filter((line) => !line.startsWith('log'))).toEqual([]);
    });

    if (eventOf !== EVENTS['an HTTP API']) return;
    it.each([
      ['a refund', '/login', 'login', 2],
      ['a release', '/slots', 'slots', 1],
      ['a settlement that nobody awaits', '/tokens', 'tokens', 993],
      ["the edge's refund", '/closed', 'flood', 100],
    ])('has %s in Redis before the answer ends', async (_what, path, policy, remaining) => {
      const { invoke, remainingWhenFrozen } = await start();
      const body = policy === 'login' ? { email: 'ann', password: 'right' } : undefined;
      await invoke(path, { body });
      expect(remainingWhenFrozen(policy, body ? 'ann' : { ip: '192.0.2.1' })).toBe(remaining);
    });
  });
});
