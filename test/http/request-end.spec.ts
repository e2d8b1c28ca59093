import { once } from 'node:events';
import { constants } from 'node:http2';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Controller, Get, Res, StreamableFile, UseInterceptors } from '@nestjs/common';
import { RateLimit } from 'nestjs-sluice';
import { race, timeout, timer } from 'rxjs';
import { gate, inTurn, SETUPS, STORES } from '../support/app';
import { afterTest } from '../support/cleanup';
import { connectHttp2, sendRaw } from '../support/connections';
import { until } from '../support/redis.cjs';
import { serve } from '../support/routes';

async function start(setup, policy, interceptors = []) {
  const work = gate();
  const handlers = { started: 0, closed: 0 };

  @Controller()
  @RateLimit('api')
  @UseInterceptors(...interceptors)
  class Jobs {
    @Get('quick') quick() {}

    @Get('slow') slow(@Res({ passthrough: true }) response) {
      handlers.started++;
      (response.raw ?? response).once('close', () => handlers.closed++);
      return work.opened;
    }

    @Get('callback') callback(@Res() response) {
      handlers.started++;
      (response.raw ?? response).once('close', () => handlers.closed++);
      void work.opened.then(() => (response.raw ?? response).end());
    }

    @Get('pipeline') async pipeline(@Res() response) {
      handlers.started++;
      response.hijack?.();
      const tokens = async function* () {
        await work.opened;
        yield 'token';
      };
      await pipeline(tokens, response.raw ?? response).catch(() => {});
    }

    @Get('file') async file() {
      handlers.started++;
      await work.opened;
      return new StreamableFile(Readable.from(['a part', 'another']));
    }

    @Get('piped') piped(@Res() response) {
      handlers.started++;
      void work.opened.then(() => Readable.from(['a part']).pipe(response.raw ?? response));
    }

    @Get('partial') partial(@Res() { raw }) {
      raw.once('close', () => handlers.closed++).write('first part');
    }
  }

  const served = await serve(setup, Jobs, { policies: { api: policy } });
  const remaining = async () => (await served.limiter.peek('api', { ip: '127.0.0.1' })).remaining;
  return { ...served, work, handlers, remaining };
}

describe.each(SETUPS)("under the app's interceptor on $platform with $store", (setup) => {
  it.each([
    ['times out', (_context, next) => next.handle().pipe(timeout(5))],
    ['answers in its place', (_context, next) => race(next.handle(), timer(5))],
  ])(
    'a slot is held while the handler runs, though the interceptor %s',
    async (_name, intercept) => {
      const { get, work, handlers, remaining } = await start(setup, { limit: { concurrent: 3 } }, [
        { intercept },
      ]);
      await inTurn(12, () => get('/slow'));
      expect(handlers.started).toBe(3);
      work.open();
      await until(async () => (await remaining()) === 3);
    },
  );
});

describe.each(SETUPS)('after a hang-up on $platform with $store', (setup) => {
  async function hangUp(path) {
    const served = await start(setup, { limit: { concurrent: 1 } });
    const connection = await sendRaw(served, path);
    await until(() => served.handlers.started === 1);
    await connection.hangUp();
    await served.get('/quick').expect(429);
    return served;
  }

  it.each(['pipeline', 'file', 'piped'])(
    'a slot is freed once a stream has begun (%s)',
    async (path) => {
      const { work, remaining } = await hangUp(`/${path}`);
      work.open();
      await until(async () => (await remaining()) === 1);
    },
  );

  it('a slot is held until a callback has answered', async () => {
    const { work, remaining } = await hangUp('/callback');
    work.open();
    await until(async () => (await remaining()) === 1);
  });

  it('a handler that never stops loses its slot after ten minutes', async () => {
    const timers = jest.spyOn(globalThis, 'setTimeout');
    afterTest(() => timers.mockRestore());
    const { remaining, logs } = await hangUp('/slow');
    timers.mock.calls.find(([, ms]) => ms === 600_000)[0]();
    await until(async () => (await remaining()) === 1);
    expect(logs).toContainEqual(expect.stringContaining('has lost its slot'));
  });
});

describe.each(STORES)('on HTTP/2 with %s', (store) => {
  async function startHttp2(policy) {
    const served = await start(
      { platform: 'fastify', store, adapterOptions: { http2: true } },
      policy,
    );
    const session = connectHttp2(served.app.getHttpServer()).on('error', () => {});
    const open = (path) =>
      session
        .request({ ':path': path })
        .on('error', () => {})
        .resume();
    const status = async (path) => (await once(open(path), 'response'))[0][':status'];
    return { ...served, session, open, status };
  }

  const LEAVING = [
    ['cancels its stream', (stream) => stream.close(constants.NGHTTP2_CANCEL)],
    ['closes it with no error', (stream) => stream.close(constants.NGHTTP2_NO_ERROR)],
  ];

  it.each(LEAVING)(
    'a slot is held while the handler runs, though the client %s',
    async (_name, leave) => {
      const { open, status, work, handlers, remaining } = await startHttp2({
        limit: { concurrent: 1 },
      });
      const stream = open('/slow');
      await until(() => handlers.started === 1);
      leave(stream);
      await until(() => handlers.closed === 1);
      expect(await inTurn(4, () => status('/slow'))).toEqual([429, 429, 429, 429]);
      work.open();
      await until(async () => (await remaining()) === 1);
    },
  );

  it.each(LEAVING)('an attempt stays a failure if the client %s', async (_name, leave) => {
    const { open, status, handlers } = await startHttp2({ limit: '1/m', count: 'failures' });
    expect(await inTurn(3, () => status('/quick'))).toEqual([200, 200, 200]);
    const stream = open('/partial');
    await once(stream, 'data');
    leave(stream);
    await until(() => handlers.closed === 1);
    expect(await status('/quick')).toBe(429);
  });

  it('a slot is freed when the connection goes', async () => {
    const { open, session, remaining } = await startHttp2({ limit: { concurrent: 1 } });
    await once(open('/partial'), 'data');
    expect(await remaining()).toBe(0);
    session.destroy();
    await until(async () => (await remaining()) === 1);
  });
});
