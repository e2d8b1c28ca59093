import { inTurn } from '../support/app';
import { forThisTest } from '../support/cleanup';
import { startProcess, startReleased } from '../support/processes';
import { startRedis, until } from '../support/redis.cjs';
import { releasedBuild } from '../support/released.cjs';
import { BAN, SETTINGS, untilBanned } from '../live/stored-overrides';

beforeAll(() => ['0.1', '0.2'].map(releasedBuild), 240_000);

async function startBoth(version = '0.2') {
  const server = await forThisTest(startRedis());
  const options = {
    redis: server.url,
    timeout: '5s',
    policies: { api: { by: 'user', limit: '10/h' } },
  };
  const starter =
    (start, ...more) =>
    async () => {
      const { ask, child, kill } = await start(options, ...more);
      return {
        policies: { overrides: (name) => ask('policies', 'overrides', name) },
        ban: (user) => ask('policies', 'override', 'api', { user }, BAN),
        lift: (user) => ask('policies', 'removeOverride', 'api', { user }),
        set: (changes) => ask('policies', 'set', 'api', changes),
        changes: async () => (await ask('policies', 'list'))[0].changes,
        freeze: () => child.kill('SIGSTOP'),
        thaw: () => child.kill('SIGCONT'),
        kill,
      };
    };
  const restart = () => server.kill().then(() => server.start());
  return {
    server,
    restart,
    startOld: starter(startReleased, version),
    startNew: starter(startProcess),
  };
}

/** Makes a change as soon as the instance has connected again. */
const soon = (change) =>
  until(() =>
    change().then(
      () => true,
      () => false,
    ),
  );

it('opens what 0.1 stored, changes it, and puts it back after a loss', async () => {
  const { server, restart, startOld, startNew } = await startBoth('0.1');
  const old = await startOld();
  await old.set({ limit: '4/h' });
  await inTurn(3, old.ban);
  await old.kill();
  const present = await startNew();
  await untilBanned([present], ['0', '1', '2']);

  await present.set({ cost: 2 });
  await present.lift(0);
  await restart();
  await until(() => server.admin.hexists(SETTINGS, '#restoring'));
  const all = [present, await startNew()];
  await untilBanned(all, ['1', '2']);
  for (const { changes } of all) expect(await changes()).toEqual({ limit: '4/h', cost: 2 });
});

it('opens what 0.2 stored, and each follows the changes of the other', async () => {
  const { startOld, startNew } = await startBoth();
  const old = await startOld();
  await old.set({ limit: '4/h' });
  await inTurn(3, old.ban);
  const present = await startNew();
  await untilBanned([present], ['0', '1', '2']);

  await present.set({ cost: 2 });
  await old.set({ block: '1m' });
  await present.lift(0);
  await old.lift(1);
  await present.ban('by new');
  await old.ban('by old');
  await untilBanned([old, present], ['2', 'by new', 'by old']);
  for (const { changes } of [old, present])
    expect(await changes()).toEqual({ limit: '4/h', cost: 2, block: '1m' });
});

it('keeps the changes of both through a snapshot from before the deploy', async () => {
  const { server, restart, startOld, startNew } = await startBoth();
  const old = await startOld();
  await old.set({ limit: '4/h' });
  await inTurn(4, old.ban);
  await server.admin.save();
  await old.lift(3);
  const present = await startNew();
  await present.lift(0);
  await old.lift(1);
  await old.set({ limit: '5/h' });
  await present.ban('by new');
  await old.ban('by old');
  await untilBanned([old, present], ['2', 'by new', 'by old']);

  await restart();
  await until(() => server.admin.hexists(SETTINGS, '#restoring'));
  const all = [old, present, await startNew(), await startOld()];
  await untilBanned(all, ['2', 'by new', 'by old']);
  for (const { changes } of all) expect(await changes()).toEqual({ limit: '5/h' });
});

it.each(['empty', 'from a snapshot'])(
  'keeps what version 0.2 changes in a Redis that is %s, before the rest is put back',
  async (state) => {
    const { server, restart, startOld, startNew } = await startBoth();
    const [old, present] = [await startOld(), await startNew()];
    await present.set({ limit: '4/h' });
    await present.ban('lifted');
    if (state !== 'empty') await server.admin.save();
    await present.ban('lost');
    present.freeze();

    await restart();
    await soon(() => old.ban('new'));
    await old.lift('lifted');
    await old.set({ limit: '5/h' });
    present.thaw();
    await untilBanned([old, present], ['lost', 'new']);
    for (const { changes } of [old, present]) expect(await changes()).toEqual({ limit: '5/h' });
  },
);

it('follows more removals by version 0.2 than Redis lists', async () => {
  const { startOld, startNew } = await startBoth();
  const [old, present] = [await startOld(), await startNew()];
  await inTurn(1100, present.ban);
  present.freeze();
  await inTurn(1099, old.lift);
  present.thaw();
  await untilBanned([old, present], ['1099']);
});
