import { PassThrough } from 'node:stream';
import { Controller, Get, Sse, StreamableFile, UseGuards } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import { Subject } from 'rxjs';
import { gate, SETUPS, statuses, storeOptions } from '../support/app';
import { afterTest } from '../support/cleanup';
import { sendRaw } from '../support/connections';
import { until } from '../support/redis.cjs';
import { as, AuthGuard, serve } from '../support/routes';

/** Routes that share the policy `slots`, and end when the test says so. */
async function start(setup, policy = {}, options = {}) {
  const work = gate();
  const check = gate();
  const stream = new PassThrough();
  const events = new Subject();
  const entered = { handler: 0, guard: 0 };
  const slowGuard = { canActivate: () => (entered.guard++, check.opened) };

  @RateLimit('slots')
  @Controller()
  class Jobs {
    @Get('quick') quick() {}
    @Get('slow') slow() {
      entered.handler++;
      return work.opened;
    }
    @Get('broken') broken() {
      throw new Error('broken');
    }
    @UseGuards(AuthGuard) @Get('private') private() {}
    @UseGuards(slowGuard) @Get('checked') checked() {
      entered.handler++;
    }
    @Get('download') download() {
      stream.write('first part');
      return new StreamableFile(stream);
    }
    @Sse('events') events() {
      return events;
    }
  }

  const served = await serve(setup, Jobs, {
    policies: { slots: { limit: { concurrent: 1 }, ...policy } },
    ...options,
  });
  afterTest(() => work.open());
  const free = async () => (await served.limiter.peek('slots', { ip: '127.0.0.1' })).remaining;
  const send = (...paths) => sendRaw(served, ...paths);
  const occupy = async (count = 1) => {
    const connection = await send(...Array(count).fill('/slow'));
    await until(() => entered.handler === count);
    return connection;
  };
  const freed = (count = 1) => until(async () => (await free()) === count);
  const { refused$ } = served.events;
  return { ...served, refused$, work, check, stream, events, entered, free, freed, send, occupy };
}

describe.each(SETUPS)('a concurrency slot on $platform with $store', (setup) => {
  it('is held while the handler runs, and free for the next request', async () => {
    const { get, occupy, work } = await start(setup);
    const connection = await occupy();
    await get('/quick')
      .expect(429)
      .expect('retry-after', /^[1-9]\d*$/);
    work.open('done');
    await connection.received('done');
    expect(await statuses(3, () => get('/quick'))).toEqual([200, 200, 200]);
  });

  it("is freed by an error and by a later guard's rejection", async () => {
    const { get } = await start(setup);
    expect(await statuses(2, () => get('/broken'))).toEqual([500, 500]);
    expect(await statuses(2, () => get('/private'))).toEqual([401, 401]);
  });

  it('is freed once when a policy after the guards refuses', async () => {
    const policies = {
      slots: { limit: { concurrent: 2 } },
      user: { by: 'user', limit: '0/m', skip: ({ user }) => !user },
    };
    const { get, occupy, free } = await start(setup, {}, { policies, global: 'user' });
    await occupy();
    await get('/private', as('ann')).expect(429);
    expect(await free()).toBe(1);
  });

  it.each(['ends', 'is left'])('is held until a stream %s', async (ending) => {
    const { get, send, stream, freed } = await start(setup);
    const connection = await send('/download');
    await connection.received('first part');
    await get('/quick').expect(429);
    await (ending === 'ends' ? stream.end() : connection.hangUp());
    await freed();
  });

  it.each(['end', 'are left'])('is held until server-sent events %s', async (ending) => {
    const { get, send, events, freed } = await start(setup);
    const connection = await send('/events');
    await until(() => events.observed);
    events.next({ data: 'tick' });
    await connection.received('tick');
    await get('/quick').expect(429);
    await (ending === 'end' ? events.complete() : connection.hangUp());
    await freed();
  });

  it('is held after a hang-up for as long as the handler runs', async () => {
    const { get, occupy, work, freed } = await start(setup);
    await (await occupy()).hangUp();
    await get('/quick').expect(429);
    work.open();
    await freed();
  });

  it.each([
    ['enforce', 0],
    ['shadow', 1],
  ])('is freed by a hang-up in a guard; in %s mode %i handlers then run', async (mode, runs) => {
    const { get, send, entered, check, freed } = await start(setup, { mode });
    const connection = await send('/checked');
    await until(() => entered.guard === 1);
    await connection.hangUp();
    await freed();
    check.open(true);
    await get('/quick').expect(200);
    expect(entered.handler).toBe(runs);
  });

  it('is taken by each of pipelined requests', async () => {
    const { send, entered, work, freed, refused$ } = await start(setup, {
      limit: { concurrent: 2 },
    });
    let refusals = 0;
    refused$.subscribe(() => refusals++);
    const connection = await send('/slow', '/slow', '/slow');
    await until(() => entered.handler === 2 && refusals === 1);
    work.open();
    await until(() => connection.statuses().length === 3);
    expect(connection.statuses()).toEqual([200, 200, 429]);
    await freed(2);
  });

  it('is freed for pipelined requests whose connection goes', async () => {
    const { occupy, work, free, freed } = await start(setup, { limit: { concurrent: 3 } });
    await (await occupy(3)).hangUp();
    expect(await free()).toBe(0);
    work.open();
    await freed(3);
  });

  it.each([5000, 300_000])('is kept by a long request, in steps of %i ms', async (step) => {
    const { get, occupy, clock, work, freed } = await start(setup);
    await occupy();
    for (let n = 0; n < 10; n++) {
      clock.advance(step);
      await get('/quick').expect(429);
    }
    work.open();
    await freed();
  });
});

it.each(['express', 'fastify'])(
  'shares slots, and frees them at shutdown on %s',
  async (platform) => {
    const shared = storeOptions('redis');
    const leaving = await start({ platform }, {}, shared);
    const staying = await start({ platform }, {}, shared);
    await leaving.occupy();
    await staying.get('/quick').expect(429);
    await leaving.app.close();
    await until(async () => (await staying.get('/quick')).status === 200);
  },
);
