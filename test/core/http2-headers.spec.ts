import { once } from 'node:events';
import { connect, createServer } from 'node:http2';
import { afterTest } from '../support/cleanup';
import { plainLimiter } from './servers';

it.each(['a\0b', 'a\r\nb', '日本'])(
  "on HTTP/2, leaves out and logs a header of the app's own with the value %j",
  async (value) => {
    const limiter = await plainLimiter({
      policies: { api: { limit: '9/m' } },
      headers: () => ({ 'X-Plan': value }),
    });
    const limit = limiter.middleware('api');
    const server = createServer((request, response) =>
      limit(request, response, () => response.end()),
    );
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const session = connect(`http://127.0.0.1:${server.address().port}`);
    afterTest(() => {
      session.destroy();
      server.close();
    });
    const [headers] = await once(session.request().resume(), 'response');
    expect([headers[':status'], headers['x-plan']]).toEqual([200, undefined]);
    expect(limiter.warnings).toEqual([expect.stringContaining('The headers function failed')]);
  },
);
