import { once } from 'node:events';
import { connect, createServer } from 'node:http2';
import { createLimiter } from 'nestjs-sluice/core';
import { afterTest } from '../support/cleanup';

it('on HTTP/2, lets a preflight past the edge, but not one with a body of unknown length', async () => {
  const limiter = await createLimiter(
    { policies: { closed: { by: 'ip', limit: '0/m' } }, edge: 'closed' },
    { logger: { info() {}, warn() {} } },
  );
  const limit = limiter.middleware();
  const server = createServer((request, response) =>
    limit(request, response, () => response.end()),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const session = connect(`http://127.0.0.1:${server.address().port}`);
  afterTest(() => {
    session.destroy();
    server.close();
    return limiter.close();
  });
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
