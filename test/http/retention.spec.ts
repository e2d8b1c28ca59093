import { AsyncLocalStorage } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { UseGuards } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import { SETUPS, statuses } from '../support/app';
import { afterTest } from '../support/cleanup';
import { until } from '../support/redis.cjs';
import { as, AuthGuard, serveRoute } from '../support/routes';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

it.each(SETUPS)(
  'keeps no request alive after its response on $platform with $store',
  async (setup) => {
    // Timers and promises hold the async context in which they were made, and the request with it.
    const context = new AsyncLocalStorage();
    afterTest(() => context.disable());
    const requests = [];
    const configure = (app) =>
      app.use((request, _response, next) => {
        requests.push(new WeakRef(request));
        context.run(request, next);
      });
    const { call } = await serveRoute(
      { ...setup, configure },
      [
        UseGuards(AuthGuard),
        RateLimit({ limit: ['100/h', { concurrent: 5 }], cost: ({ query }) => query.cost ?? 1 }),
        RateLimit({ by: ['apiKey', 'user'], limit: '1/h', tiers: { pro: '2/h' } }),
        RateLimit({ by: ({ headers }) => headers['x-user'], limit: '9/h', count: 'failures' }),
      ],
      { identify: { tier: async () => 'pro', apiKey: { verify: async () => true } } },
    );
    const headers = { ...as('ann'), 'x-api-key': 'key' };
    expect(await statuses(4, () => call(headers))).toEqual([200, 200, 429, 429]);
    await call().expect(401);

    expect(requests).toHaveLength(5);
    const alive = async () => {
      await nextTurn();
      collectGarbage();
      return requests.flatMap((request, index) => (request.deref() ? [index] : []));
    };
    await until(async () => (await alive()).length === 0, 3000).catch(() => {});
    expect(await alive()).toEqual([]);
  },
);
