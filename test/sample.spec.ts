// Runs the sample as `npm start` does. It imports the built package, so run `npm run build` first.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { io } from 'socket.io-client';
import supertest from 'supertest';
import { inTurn, statuses } from './support/app';
import { afterTest, forThisTest } from './support/cleanup';
import { requireProgram } from './support/programs.cjs';
import { freePort } from './support/ports.cjs';
import { startRedis, until } from './support/redis.cjs';

const cwd = join(__dirname, '..');
const run = promisify(execFile);
const environment = (own) => ({ ...process.env, REDIS_URL: '', no_proxy: '127.0.0.1', ...own });
const node = (args, env) => run(process.execPath, args, { cwd, env: environment(env) });

/** `stop` is handed to `onEnd` at once, so that a sample that fails to start is ended too. */
async function startSample(onEnd, env = {}) {
  const child = spawn(process.execPath, ['sample/dist/main.js'], {
    cwd,
    env: environment({ PORT: '0', ...env }),
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const exit = once(child, 'exit');
  onEnd(() => (child.kill(), exit));
  let output = '';
  child.stdout.on('data', (text) => (output += text));
  await until(() => output.includes('npm run traffic') || child.exitCode !== null, 50_000);
  expect(output).toContain('listening on http://127.0.0.1:');
  const [url, port] = /http:\/\/127\.0\.0\.1:(\d+)/.exec(output);
  return { url, port, output, http: supertest(url) };
}

jest.setTimeout(120_000);
beforeAll(async () => {
  requireProgram(['curl'], { apt: 'curl', brew: 'curl' });
  await node([require.resolve('typescript/bin/tsc'), '-p', 'sample']).catch(({ stdout }) => {
    throw new Error(`The sample does not compile against dist:\n${stdout}`);
  });
});

describe('the sample', () => {
  let sample, stop;
  beforeAll(async () => (sample = await startSample((end) => (stop = end))));
  afterAll(() => stop?.());

  it('prints curl lines that do what it says of them', async () => {
    const { output } = await startSample(afterTest);
    const lines = output.match(/^ {2}curl .*/gm);
    const shell = async (line) => (await run('sh', ['-c', line], { env: environment() })).stdout;
    const answers = await inTurn(lines.length, (index) => shell(lines[index]));
    expect(answers).toHaveLength(10);
    const [first, burst, free, pro, topUp, metered, stream, login, graphql, days] = answers;
    const codes = (text) => text.match(/\d{3}$/gm).map(Number);

    expect(first).toMatch(/^HTTP\/1.1 200 /);
    expect(first).toMatch(/X-RateLimit-Limit: 5\s+X-RateLimit-Remaining: 4\s/);
    expect(codes(burst)).toEqual([200, 200, 200, 200, 429]);
    expect(JSON.parse(free)).toMatchObject([
      { quota: 60, remaining: 60 },
      { quota: 1000, credits: 0, resetAt: expect.stringMatching(/-12T00:00:00.000Z$/) },
      { policy: 'words', quota: 1500 },
    ]);
    expect(JSON.parse(pro)).toMatchObject([{ quota: 600 }, { quota: 1_000_000 }]);
    expect(topUp).toBe('{"granted":true}{"granted":false}');
    expect(stream).toMatch(/water.*\. $/);
    expect(metered).toContain('"words":14');
    expect(metered).toMatch(/X-RateLimit-Remaining: 1486\s/);
    expect(codes(login)).toEqual([401, 401, 401, 429]);
    expect(graphql).toContain('{"data":{"proverbs":["');
    expect(graphql).toMatch(/X-RateLimit-Remaining: 58\s/);
    expect(JSON.parse(days)).toMatchObject([{ used: 2, quota: 1000, final: false }]);
  });

  it('treats a made-up key as anonymous, and refuses a query over the quota', async () => {
    const query = (key) =>
      sample.http.post('/graphql').set('x-api-key', key).send({ query: '{ proverbs }' });
    const answers = await inTurn(3, (index) => query(`made-up-${index}`));
    expect(answers.map(({ body }) => body.errors?.[0].extensions.code)).toEqual([
      undefined,
      undefined,
      'RATE_LIMITED',
    ]);
  });

  it('forgets wrong passwords after a login, and blocks the right one after too many', async () => {
    const login = (password, email = 'pro@example.com') =>
      sample.http.post('/login').send({ email, password });
    expect(await statuses(2, () => login('guess'))).toEqual([401, 401]);
    await login('sesame').expect(200, { apiKey: 'pro-key' });
    expect(await statuses(3, () => login('guess', 'PRO@example.com'))).toEqual([401, 401, 401]);
    await login('sesame').expect(429);
    await sample.http.post('/login').expect(401);
  });

  it('charges a client that leaves a stream for what it was sent', async () => {
    const headers = { 'x-api-key': 'free-key' };
    await (await fetch(`${sample.url}/recital`, { headers })).body.cancel();
    const used = async () => (await sample.http.get('/usage').set(headers)).body[2].used;
    await until(async () => (await used()) < 100);
    expect(await used()).toBeGreaterThan(0);
    expect(await used()).toBeLessThan(14);
  });

  it('takes a top-up only with the token, and shows it in the usage', async () => {
    const [token] = /token=\w{32}/.exec(sample.output);
    const topUp = (query, calls) =>
      sample.http.post(`/top-ups?${query}`).send({ id: 'p', org: 'hobby', calls });
    await topUp('', 5).expect(403);
    await topUp(token, -5).expect(400);
    await topUp(token, 5).expect(200);
    const { body } = await sample.http.get('/usage').set('x-api-key', 'free-key');
    expect(body[1].credits).toBe(5);
  });

  it('gives usage by day only to a customer, and names a bad range', async () => {
    await sample.http.get('/usage/days').expect(401);
    const backwards = sample.http.get('/usage/days?from=2030-02-01&to=2030-01-01');
    await backwards.set('x-api-key', 'free-key').expect(400, /after to/);
  });

  it('limits the messages of a socket', async () => {
    const socket = io(sample.url, { transports: ['websocket'] });
    afterTest(() => socket.close());
    expect(await inTurn(3, () => socket.emitWithAck('proverb'))).toEqual(
      Array(3).fill(expect.stringMatching(/\.$/)),
    );
    const refusal = new Promise((resolve) => socket.once('exception', resolve));
    socket.emit('proverb');
    expect(await refusal).toMatchObject({ code: 'RATE_LIMITED', retryAfter: expect.any(Number) });
  });

  it('opens the admin page only with the printed token, or the cookie that it sets', async () => {
    const [link] = /\/rate-limits\?token=\w{32}/.exec(sample.output);
    const wrong = '0'.repeat(32);
    await sample.http.get('/rate-limits').expect(403);
    await sample.http.get(`/rate-limits?token=${wrong}`).expect(403);
    await sample.http.get('/rate-limits').set('cookie', `admin_token=${wrong}`).expect(403);

    const page = await sample.http.get(link).expect(200).expect('content-type', /html/);
    const [cookie] = page.headers['set-cookie'];
    expect(cookie).toContain('HttpOnly; SameSite=Strict');
    // More often than an anonymous caller may, since the page keeps polling.
    const stats = () => sample.http.get('/rate-limits/api/stats');
    const poll = () => stats().set('cookie', cookie.split(';')[0]);
    expect(await statuses(7, poll)).toEqual(Array(7).fill(200));
    await stats().expect(403);
  });

  it('names the author of a change on the admin page', async () => {
    const [query] = /\?token=\w{32}/.exec(sample.output);
    const post = (path, body) => sample.http.post(`/rate-limits/api/${path}${query}`).send(body);
    await post('policies/set', { policy: 'words', changes: { nearLimit: 0.9 } }).expect(200);
    const { body } = await post('history', { policy: 'words' });
    expect(body[0].author).toBe(process.env.USER || 'admin');
  });

  it('shares its counters through REDIS_URL', async () => {
    const { url } = await forThisTest(startRedis());
    const both = await inTurn(2, () => startSample(afterTest, { REDIS_URL: url }));
    expect(await statuses(6, (index) => both[index % 2].http.get('/proverbs'))).toEqual([
      200, 200, 200, 200, 200, 429,
    ]);
  });

  it.each([
    ['is taken', () => sample.port, /is taken\. Choose another/],
    ['is no number', () => 'eighty', /PORT is 'eighty'/],
  ])('says what to do when its port %s', async (_name, port, message) => {
    await expect(node(['sample/dist/main.js'], { PORT: port() })).rejects.toThrow(message);
  });

  describe('its traffic', () => {
    const traffic = (seconds, port) => node(['sample/dist/traffic.js', seconds], { PORT: port });

    it('reaches the sample, within its bound', async () => {
      const { stdout } = await traffic('1', sample.port);
      expect(stdout).toMatch(/│ pro +│ [1-9] /);
      const { body } = await sample.http.get('/usage').set('x-api-key', 'pro-key');
      expect(600 - body[0].remaining).toBe(Number(/│ pro +│ (\d)/.exec(stdout)[1]));
    });

    it('refuses to run for long', async () => {
      await expect(traffic('9999', sample.port)).rejects.toThrow(/from 1 to 300/);
    });

    it('says so when the sample is not running', async () => {
      await expect(traffic('1', String(await freePort()))).rejects.toThrow(/Run npm start first/);
    });
  });
});
