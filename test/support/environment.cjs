const { TestEnvironment } = require('jest-environment-node');
const { until } = require('./redis.cjs');

const openHandles = () =>
  process.getActiveResourcesInfo().filter((type) => /^(TCP|UDP|Process|Timeout)/.test(type));

/** The ports tell whose socket it is: those of freePort() are below 30,000. */
const openSockets = () =>
  process.report
    .getReport()
    .libuv.filter((handle) => handle.type === 'tcp' && handle.is_referenced)
    .map((tcp) => `\nport ${tcp.localEndpoint?.port} to ${tcp.remoteEndpoint?.port ?? 'no peer'}`)
    .join('');

/** Fails a file that leaves a socket, a process or a timer open. Jest would just end its worker. */
module.exports = class extends TestEnvironment {
  openBefore = openHandles().length;

  async handleTestEvent({ name }, { unhandledErrors }) {
    if (name !== 'run_finish') return;
    await until(() => openHandles().length <= this.openBefore, 30_000).catch(() =>
      unhandledErrors.push(
        new Error(`The tests have ended, but left open: ${openHandles()}${openSockets()}`),
      ),
    );
  }
};
