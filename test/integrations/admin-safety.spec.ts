import { Controller, Get } from '@nestjs/common';
import {
  atOnce,
  inTurn,
  PLATFORMS,
  SETUPS,
  statuses,
  storeOptions,
  testClock,
} from '../support/app';
import { startAdmin } from './admin-app';

const ANN = { user: 'ann' };
const OWN = { ip: '127.0.0.1' };

describe('the author of a change', () => {
  const signIn = (context) => (context.switchToHttp().getRequest().user = { id: 7, email: 'e' });
  const guard = { canActivate: (context) => Boolean(signIn(context)) };

  it.each(PLATFORMS)("is the request's user on %s, whatever the body says", async (platform) => {
    const { post, policies } = await startAdmin({ platform, admin: { guard } });
    for (const route of [
      'policies/set',
      'policies/restore',
      'overrides/set',
      'overrides/remove',
      'callers/reset',
    ])
      await post(route).expect(200);
    await post('policies/restore', { policy: 'api', author: 'another' }).expect(400);
    expect((await policies.history()).map(({ author }) => author)).toEqual(Array(5).fill('7'));
  });

  it('is what the option gives', async () => {
    const { post } = await startAdmin({ admin: { guard, author: async ({ user }) => user.email } });
    await post('callers/reset', { policy: 'api', caller: ANN, note: 'Asked for it' });
    expect((await post('history')).body).toMatchObject([{ author: 'e', note: 'Asked for it' }]);
  });
});

it.each([
  [
    'policies/set',
    { policy: 'api', expected: { limit: '5/m' } },
    (limit) => ({ changes: { limit } }),
  ],
  ['overrides/set', { policy: 'api', caller: ANN, expected: null }, (limit) => ({ limit })],
])('lets one of several operators through %s, on any instance', async (route, body, withLimit) => {
  const shared = storeOptions('redis');
  const instances = await inTurn(2, () => startAdmin({}, shared));
  const answers = await atOnce(6, (at) =>
    instances[at % 2].post(route, { ...body, ...withLimit(`${10 + at}/m`) }),
  );
  expect(answers.map(({ status }) => status).sort()).toEqual([200, 409, 409, 409, 409, 409]);
  expect(await instances[0].policies.history()).toHaveLength(1);
});

it('takes an override as `expected` in the form in which it was given', async () => {
  const { post } = await startAdmin({});
  const set = (limit, expected) =>
    post('overrides/set', { policy: 'api', caller: ANN, limit, expected });
  const { override } = (await set('6/m', null)).body;
  expect((await set('7/m', override)).status).toBe(200);
  expect((await set('8/m', override)).status).toBe(409);
  expect((await set('8/m', { limit: '7/m', expiresAt: null })).status).toBe(200);
  expect((await set('9/m', { limt: '8/m' })).body).toMatchObject({
    statusCode: 400,
    message: expect.stringContaining('limt'),
  });
});

describe('a change that is sent again', () => {
  it.each([
    ['overrides/set', { policy: 'api', caller: ANN, limit: 'deny', expected: null }],
    ['overrides/set', { policy: 'api', caller: ANN, limit: '9/m', for: '90s', expected: null }],
    ['policies/set', { policy: 'api', changes: { limit: '9/m' }, expected: { limit: '5/m' } }],
  ])('is no conflict, and is saved once: %s %j', async (route, body) => {
    const clock = testClock();
    const { post, policies } = await startAdmin({ store: 'redis' }, { clock });
    await atOnce(2, () => post(route, body).expect(200));
    clock.advance(20_000);
    await post(route, body).expect(200);
    expect(await policies.history()).toHaveLength(1);
  });

  it('is told from a ban of another length, and from one that has ended', async () => {
    const clock = testClock();
    const { post } = await startAdmin({}, { clock });
    const ban = (length, expected = null) =>
      post('overrides/set', { policy: 'api', caller: ANN, limit: 'deny', for: length, expected });
    const { override } = (await ban('1h')).body;
    await ban('6h').expect(409);
    await ban(undefined).expect(409);
    clock.advance(3_600_000);
    await ban('1h', override).expect(409);
  });

  it('removes an override once', async () => {
    const { post, policies } = await startAdmin();
    const { override: expected } = (await post('overrides/set')).body;
    await inTurn(2, () =>
      post('overrides/remove', { policy: 'api', caller: ANN, expected }).expect(200),
    );
    expect(await policies.history()).toHaveLength(2);
  });
});

it('enforces no limit that the operator has not seen', async () => {
  const { post, policies } = await startAdmin();
  const enforce = { policy: 'api', changes: { mode: 'enforce' } };
  const preview = async () => (await post('policies/preview', enforce)).body;
  await policies.set('api', { mode: 'shadow' });
  const stale = await preview();
  await policies.set('api', { limit: '1/h' });
  await post('policies/set', { ...enforce, revision: stale.revision }).expect(409);
  const { revision, options } = await preview();
  expect(options).toMatchObject({ mode: 'shadow', limit: '1/h' });
  await post('policies/set', { ...enforce, revision }).expect(200);
});

describe.each(SETUPS)('under an edge policy on $platform with the $store store', (setup) => {
  @Controller()
  class Hello {
    @Get(['hello', 'rate-limits/own']) hello() {}
  }

  async function start(policy = {}) {
    const clock = testClock();
    const guard = {
      checks: 0,
      async canActivate(context) {
        guard.checks++;
        return context.switchToHttp().getRequest().headers.cookie?.startsWith(guard.password);
      },
      password: 'right',
    };
    const app = await startAdmin(
      { ...setup, admin: { guard }, controllers: [Hello] },
      {
        clock,
        edge: 'flood',
        identify: { country: () => 'DE' },
        policies: { flood: { limit: '5/h', ...policy } },
      },
    );
    const open = (cookie) => app.get('overview').set({ cookie });
    return { ...app, clock, guard, open };
  }

  it('never counts an operator, however many tabs are open', async () => {
    const { open, http, limiter } = await start({ block: '1h' });
    await http.get('/rate-limits').set({ cookie: 'right' }).expect(200);
    await atOnce(20, () => open('right').expect(200));
    await inTurn(6, (at) => open(`right; session=${at}`).expect(200));
    expect((await limiter.peek('flood', OWN)).remaining).toBe(5);
  });

  it.each([
    ['overrides/set', { caller: OWN, limit: 'deny' }, 403],
    ['policies/set', { changes: { limit: '0/s' } }, 429],
    ['policies/set', { changes: { countries: { de: 'deny' } } }, 403],
  ])('lets an operator sign in after %s %j', async (route, body, status) => {
    const { post, open, http } = await start();
    await post(route, { policy: 'flood', ...body })
      .set({ cookie: 'right' })
      .expect(200);
    await http.get('/hello').set({ cookie: 'right' }).expect(status);
    await open('typo').expect(403, /Forbidden resource/);
    await open('right; another browser').expect(200);
  });

  it('holds a stranger to the limit, and tells it nothing of its guesses beyond', async () => {
    const { open, guard, clock } = await start();
    await open('right').expect(200);
    expect(await statuses(7, (at) => open(`guess ${at}`))).toEqual([
      403, 403, 403, 403, 403, 429, 429,
    ]);
    await open('right; guessed').expect(429);
    expect(guard.checks).toBe(6);
    await open('right').expect(200);
    clock.advance(15 * 60_000);
    await atOnce(10, (at) => open(`guess ${at}`));
    expect(guard.checks).toBe(10);
  });

  it('limits an operator whose password has been changed', async () => {
    const { open, guard } = await start();
    await open('right').expect(200);
    guard.password = 'new';
    expect(await statuses(6, () => open('right'))).toEqual([403, 403, 403, 403, 403, 429]);
  });

  it("gives no free try at the app's own route under the page's path", async () => {
    const { http } = await start({ limit: '0/s' });
    await http.get('/rate-limits/own').expect(429);
  });
});
