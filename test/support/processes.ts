import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { afterTest } from './cleanup';
import { releasedBuild } from './released.cjs';

/**
 * A limiter in a process of its own, which ends with the test. `options` must be plain JSON.
 * `ask('limiter', 'consume', 'api', 'a')` calls a method of `limiter` or `policies` there.
 */
export async function startProcess(options, build = join(__dirname, '../../dist/cjs')) {
  const child = fork(join(__dirname, 'instance.cjs'), [JSON.stringify(options), build], {
    execArgv: [],
  });
  const exited = once(child, 'exit');
  const kill = () => (child.kill('SIGKILL'), exited);
  afterTest(kill);
  const reply = async () => {
    const message = await Promise.race([once(child, 'message'), exited.then(() => undefined)]);
    if (!message) throw new Error('The instance has ended. Has `npm run build` been run?');
    if (message[0].error) throw new Error(message[0].error);
    return message[0].result;
  };
  await reply();
  return { child, kill, ask: (...message) => (child.send(message), reply()) };
}

/** The same from a release, by default the last. Its first use builds that, so call `releasedBuild` in `beforeAll`. */
export function startReleased(options, version) {
  return startProcess(options, releasedBuild(version));
}
