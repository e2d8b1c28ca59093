import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { atOnce, inTurn, passed, startLimiter, storeOptions } from '../support/app';
import { afterTest, forThisTest } from '../support/cleanup';
import { startCluster, startRedis, startSentinel } from '../support/redis.cjs';
import { attentiveClock } from './traffic';

async function startProcess(options) {
  const child = fork(join(__dirname, 'instance.cjs'), [JSON.stringify(options)], { execArgv: [] });
  afterTest(() => child.kill('SIGKILL'));
  const exited = once(child, 'exit');
  const reply = async () => (await once(child, 'message'))[0];
  expect(await Promise.race([reply(), exited])).toBe('ready');
  return {
    child,
    exited,
    run: (method, policy, count) => (child.send({ method, policy, count }), reply()),
  };
}

it('admits exactly the limit of 1,000 calls at once from four processes', async () => {
  const options = { ...storeOptions('redis'), policies: { api: { limit: '5/h' } } };
  const processes = await atOnce(4, () => startProcess(options));
  const decisions = await Promise.all(processes.map(({ run }) => run('consume', 'api', 250)));
  expect(decisions.flat()).toHaveLength(1000);
  expect(passed(decisions.flat())).toBe(5);
});

it('frees the slots of a killed process within 30 s', async () => {
  const options = { ...storeOptions('redis'), policies: { jobs: { limit: { concurrent: 3 } } } };
  const { run, child, exited } = await startProcess(options);
  let skippedMs = 0;
  const { limiter } = await startLimiter({ ...options, clock: () => Date.now() + skippedMs });
  expect(passed(await run('consume', 'jobs', 3))).toBe(3);
  child.kill('SIGKILL');
  await exited;
  expect(await limiter.consume('jobs', 'a')).toMatchObject({ allowed: false });
  skippedMs = 30_000;
  expect(passed(await inTurn(4, () => limiter.consume('jobs', 'a')))).toBe(3);
});

it('spaces the acquire calls of two processes by the limit', async () => {
  const policies = { out: { limit: { quota: 50, window: '1s', burst: 1 } } };
  const options = { ...storeOptions('redis'), policies };
  const processes = await atOnce(2, () => startProcess(options));
  const decisions = (
    await Promise.all(processes.map(({ run }) => run('acquire', 'out', 50)))
  ).flat();
  expect(passed(decisions)).toBe(100);
  const grantedAt = decisions.map(({ limits: [{ resetAt, resetMs }] }) => resetAt - resetMs).sort();
  const gaps = grantedAt.slice(1).map((at, index) => at - grantedAt[index]);
  expect(Math.min(...gaps)).toBeGreaterThanOrEqual(20);
});

describe.each([
  ['one server', startRedis, (server) => [{ redis: server.url }, [server]]],
  ['Sentinel', startSentinel, (all) => [{ redis: all.options }, [all.master, all.sentinel]]],
  ['Cluster', startCluster, ({ nodes, masters }) => [{ clusterNodes: nodes }, masters]],
])('a process on %s that holds slots and a lease', (_name, startServers, partsOf) => {
  it.each([
    ['up', () => {}],
    ['dead', (server) => server.kill()],
    ['frozen', (server) => server.freeze()],
  ])('exits within 1 s of closing while Redis is %s', async (_state, fault) => {
    const [source, servers] = partsOf(await forThisTest(startServers()));
    const policies = { jobs: { limit: { concurrent: 3 } }, hot: { limit: '9000/h', lease: true } };
    const { run, child, exited } = await startProcess({ ...source, policies, timeout: '5s' });
    await run('consume', 'jobs', 2);
    await inTurn(2, () => run('consume', 'hot', 1));
    await Promise.all(servers.map(fault));

    const now = attentiveClock();
    child.send({ method: 'close' });
    expect(await exited).toEqual([0, null]);
    expect(now()).toBeLessThan(1000);
  });
});
