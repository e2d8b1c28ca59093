import { Controller, Get } from '@nestjs/common';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import fastifyCors from '@fastify/cors';
import cors from 'cors';
import { inTurn, PLATFORMS, startApp } from '../support/app';

const origin = 'https://app.example';
const settings = { origin, exposedHeaders: ['X-Own'] };
const OURS = ['Retry-After', 'X-RateLimit-Limit', 'X-RateLimit-Remaining', 'X-RateLimit-Reset'];

@Controller()
class Site {
  @Get('home')
  home() {}
}

function allowCors(_request, response, next) {
  response.setHeader('Access-Control-Allow-Origin', origin);
  response.setHeader('Access-Control-Expose-Headers', 'X-Own');
  next();
}

const WAYS = [
  ...PLATFORMS.flatMap((platform) => [
    [platform, 'enableCors', (app) => app.enableCors(settings)],
    [platform, 'the cors middleware', (app) => app.use(cors(settings))],
    [platform, "the app's own middleware", (app) => app.use(allowCors)],
  ]),
  [
    'express',
    'a delegate',
    (app) => app.enableCors((_req, done) => setImmediate(done, null, settings)),
  ],
  [
    'express',
    'middleware on a path',
    (app) => app.use(cors({ origin: false })).use('/home', cors(settings)),
  ],
  ['fastify', 'the plugin', (app) => app.register(fastifyCors, settings)],
];

function start(setup, level, options = {}) {
  return startApp(
    { controllers: [Site], ...setup },
    { policies: { api: { limit: '1/m' } }, [level]: 'api', ...options },
  );
}

function exposed({ headers }) {
  return headers['access-control-expose-headers']?.split(/, */);
}

async function expectReadable(get) {
  const answers = await inTurn(2, () => get().set({ origin }));
  expect(answers.map(({ status }) => status)).toEqual([200, 429]);
  for (const answer of answers) {
    expect(answer.headers['access-control-allow-origin']).toBe(origin);
    expect(exposed(answer)).toEqual(['X-Own', ...OURS]);
  }
}

describe.each(['global', 'edge'])('a browser under a policy in %s', (level) => {
  it.each(WAYS)(
    'reads our headers and the 429 on %s with %s',
    async (platform, _way, configure) => {
      const { http } = await start({ platform, configure }, level);
      await expectReadable(() => http.get('/home'));
    },
  );

  it.each(PLATFORMS)('is neither charged nor refused for a preflight on %s', async (platform) => {
    const { http } = await start({ platform, configure: (app) => app.enableCors() }, level);
    const preflight = () =>
      http.options('/home').set({ origin, 'access-control-request-method': 'GET' }).expect(204);
    await preflight();
    await http.get('/home').expect(200);
    await preflight();
  });

  it.each(PLATFORMS)('is shown nothing on %s when the app has no CORS', async (platform) => {
    const { http } = await start({ platform }, level);
    for (const answer of await inTurn(2, () => http.get('/home').set({ origin }))) {
      expect(answer.headers['access-control-allow-origin']).toBeUndefined();
      expect(exposed(answer)).toBeUndefined();
    }
  });
});

it('exposes the headers of the chosen style', async () => {
  const configure = (app) => app.enableCors();
  const { http } = await start({ configure }, 'global', { headers: 'draft-10' });
  const answer = await http.get('/home').set({ origin });
  expect(exposed(answer)).toEqual(['Retry-After', 'RateLimit', 'RateLimit-Policy']);
});

it("follows a gateway's own CORS for a handshake by polling", async () => {
  @WebSocketGateway({ cors: settings })
  class Chat {
    @SubscribeMessage('say')
    say() {}
  }
  const { http } = await start({ providers: [Chat] }, 'edge');
  await expectReadable(() => http.get('/socket.io/?EIO=4&transport=polling'));
});
