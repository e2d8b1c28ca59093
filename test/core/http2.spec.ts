import { once } from 'node:events';
import { createServer } from 'node:http2';
import { afterTest } from '../support/cleanup';
import { connectHttp2 } from '../support/connections';
import { plainLimiter } from './servers';

async function sessionTo(limit) {
  const server = createServer((request, response) =>
    limit(request, response, () => response.end()),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  afterTest(() => server.close());
  return connectHttp2(server);
}

it.each(['a\0b', 'a\r\nb', '日本'])(
  "on HTTP/2, leaves out and logs a header of the app's own with the value %j",
  async (value) => {
    const limiter = await plainLimiter({
      policies: { api: { limit: '9/m' } },
      headers: () => ({ 'X-Plan': value }),
    });
    const session = await sessionTo(limiter.middleware('api'));
    const [headers] = await once(session.request().resume(), 'response');
    expect([headers[':status'], headers['x-plan']]).toEqual([200, undefined]);
    expect(limiter.warnings).toEqual([expect.stringContaining('The headers function failed')]);
  },
);

it('on HTTP/2, lets a preflight past the edge, but not one with a body of unknown length', async () => {
  const limiter = await plainLimiter({
    policies: { closed: { by: 'ip', limit: '0/m' } },
    edge: 'closed',
  });
  const session = await sessionTo(limiter.middleware());
  const statusWith = async (body) => {
    const headers = { ':method': 'OPTIONS', 'access-control-request-method': 'POST' };
    const stream = session.request(headers, { endStream: !body }).resume();
    if (body) stream.end(body);
    const [response] = await once(stream, 'response');
    return response[':status'];
  };
  expect(await statusWith(undefined)).toBe(200);
  expect(await statusWith('a body')).toBe(429);
});
