import { Catch, UnauthorizedException, UseFilters, UseGuards } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import { atOnce, gate, SETUPS, statuses } from '../support/app';
import { sendRaw } from '../support/connections';
import { until } from '../support/redis.cjs';
import { as, AuthGuard, from, serveRoute } from '../support/routes';

const LOGIN = { by: ({ query }) => query.email, limit: '3/15m', count: 'failures' };

function checkPassword({ query }) {
  if (query.password !== 'right') throw new UnauthorizedException();
  return true;
}

const passwordGuard = {
  canActivate: async (context) => checkPassword(context.switchToHttp().getRequest()),
};

@Catch(UnauthorizedException)
class BackToForm {
  catch(_error, host) {
    host.switchToHttp().getResponse().status(302).header('location', '/form').send();
  }
}

describe.each(SETUPS)('login protection on $platform with $store', (setup) => {
  async function start(fields, { decorators = [], handler = checkPassword, app } = {}) {
    const served = await serveRoute({ ...setup, ...app }, [RateLimit('login'), ...decorators], {
      policies: { login: { ...LOGIN, ...fields } },
      handler,
    });
    const login = (password, email = 'ann') => served.call({}, { email, password });
    const tries = (...passwords) => statuses(passwords.length, (n) => login(passwords[n]));
    return { ...served, login, tries };
  }

  it('lets right passwords through, and only the quota of parallel guesses', async () => {
    const handler = jest.fn(checkPassword);
    const { login } = await start({}, { handler });
    expect(await statuses(10, () => login('right'))).toEqual(Array(10).fill(200));
    await atOnce(50, () => login('wrong'));
    expect(handler).toHaveBeenCalledTimes(13);
    await login('right').expect(429);
    await login('right', 'bob').expect(200);
  });

  it('keeps failures across a success', async () => {
    const { tries } = await start();
    expect(await tries('x', 'x', 'right', 'x', 'x')).toEqual([401, 401, 200, 401, 429]);
  });

  it('clears failures on a success with resetOnSuccess', async () => {
    const { tries } = await start({ resetOnSuccess: true });
    await tries('x', 'x', 'right');
    expect(await tries('x', 'x', 'x', 'right')).toEqual([401, 401, 401, 429]);
  });

  it('blocks past the window, for no longer however often the caller tries', async () => {
    const { login, tries, clock } = await start({ block: '1h' });
    await tries('x', 'x', 'x');
    await login('x').expect(429).expect('retry-after', '3600');
    clock.advance(1_800_000);
    await login('right').expect(429).expect('retry-after', '1800');
    clock.advance(1_800_000);
    await login('right').expect(200);
  });

  it('takes a status of 400 or more as a failure, with nothing thrown', async () => {
    const forbid = {
      intercept: (context, next) => (context.getArgByIndex(1).status(403), next.handle()),
    };
    const app = { configure: (nest) => nest.useGlobalInterceptors(forbid) };
    const { tries } = await start({ limit: '1/m' }, { app });
    expect(await tries('right', 'right')).toEqual([403, 429]);
  });

  it('stops guesses before a guard that checks the password', async () => {
    const guard = { canActivate: jest.fn(passwordGuard.canActivate) };
    const { login, tries } = await start({}, { decorators: [UseGuards(guard)], handler: () => 1 });
    expect(await tries('right', 'right', 'right', 'right')).toEqual([200, 200, 200, 200]);
    await atOnce(20, () => login('wrong'));
    expect(guard.canActivate).toHaveBeenCalledTimes(7);
  });

  it('moves a failure from the address to the user that a guard finds', async () => {
    const decorators = [UseGuards(AuthGuard)];
    const { call } = await start({ by: 'user', limit: '2/m' }, { decorators });
    for (const user of ['ann', 'bob'])
      expect(await statuses(3, () => call(as(user)))).toEqual([401, 401, 429]);
    expect(await statuses(3, () => call(from('192.0.2.1')))).toEqual([401, 401, 429]);
  });

  it.each([
    ['the handler', {}],
    ['a guard', { decorators: [UseGuards(passwordGuard)] }],
    [
      'a global interceptor',
      {
        app: {
          configure: (app) =>
            app.useGlobalInterceptors({
              intercept: (context, next) =>
                checkPassword(context.getArgByIndex(0)) && next.handle(),
            }),
        },
      },
    ],
  ])('counts an error of %s that a filter turns into a redirect', async (_name, where) => {
    const decorators = [UseFilters(BackToForm), ...(where.decorators ?? [])];
    const { tries } = await start({ resetOnSuccess: true }, { ...where, decorators });
    expect(await tries('x', 'x', 'x', 'x')).toEqual([302, 302, 302, 429]);
  });

  it('gives no refund to a client that hangs up', async () => {
    const { open, opened } = gate();
    const handler = jest.fn(() => opened);
    const served = await start({ limit: '1/m', resetOnSuccess: true }, { handler });
    const connection = await sendRaw(served, '/route?email=ann');
    await until(() => handler.mock.calls.length === 1);
    await connection.hangUp();
    open('welcome');
    await served.login('right').expect(429);
  });

  it("refunds failures under count: 'successes', a guard's among them", async () => {
    const decorators = [UseGuards(AuthGuard)];
    const { call } = await start({ by: 'ip', limit: '1/m', count: 'successes' }, { decorators });
    await call().expect(401);
    await call(as('ann')).expect(401);
    expect(await statuses(2, () => call(as('ann'), { password: 'right' }))).toEqual([200, 429]);
  });
});
