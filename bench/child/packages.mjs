// Loads packages for a contestant, all through `require`, so that one hook can swap Nest's version.
import Module, { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';

export const require = createRequire(import.meta.url);

/** From now on, everything in this process gets that major version of Nest. */
export function useNest(major) {
  if (major === 11) {
    const { dependencies } = require('../../test/nest11/package.json');
    const paths = [fileURLToPath(new URL('../../test/nest11', import.meta.url))];
    const resolve = Module._resolveFilename.bind(Module);
    Module._resolveFilename = (request, parent, isMain, options) => {
      const name = request.split('/', 2).join('/');
      return resolve(request, parent, isMain, name in dependencies ? { paths } : options);
    };
  }
  const { version } = require('@nestjs/core/package.json');
  if (parseInt(version) !== major)
    throw new Error(`Found Nest ${version}, not ${major}. Run: npm ci --prefix test/nest11`);
}

/** A connected ioredis client, or nothing for the in-process store. */
export async function connect({ store, nodes }) {
  if (store === 'memory') return undefined;
  const { Cluster, Redis } = require('ioredis');
  const client = store === 'cluster' ? new Cluster(nodes) : new Redis(nodes[0]);
  // An outage is part of some rows. In the others, the failed command is what reports it.
  client.on('error', () => {});
  await client.ping();
  return client;
}
