import { createAdapter, listen } from './nest.mjs';
import { cpuMicroseconds } from './usage.mjs';

/** Serves a Nest app that a library limits. */
export default class Server {
  constructor(library, work) {
    this.library = library;
    this.work = work;
  }

  /** Starts an app. `startMs` leaves out the loading of packages. */
  async start(changes) {
    const work = { ...this.work, ...changes };
    const adapter = createAdapter(work);
    const parts = await this.library.createAppParts(work);
    const start = performance.now();
    const app = await listen(work, adapter, parts);
    const startMs = performance.now() - start;
    parts.watch?.(app);
    return { port: app.getHttpServer().address().port, startMs };
  }

  cpu() {
    return cpuMicroseconds();
  }
}
