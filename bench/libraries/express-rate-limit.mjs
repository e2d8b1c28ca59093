// express-rate-limit, on Redis with rate-limit-redis.
import { connect, require } from '../child/packages.mjs';
import { inSeries } from './in-series.mjs';

const { MemoryStore, rateLimit } = require('express-rate-limit');
const { RedisStore } = require('rate-limit-redis');

function createStore(client, index) {
  if (!client) return new MemoryStore();
  const call = (command, ...args) => client.call(command, ...args);
  // SCRIPT LOAD names no key, so on Cluster it has to go to every master.
  const callOnCluster = async (...command) => {
    const loads = client.nodes('master').map((master) => master.call(...command));
    return (await Promise.all(loads))[0];
  };
  const sendCommand = client.isCluster
    ? (...command) => (command[0] === 'SCRIPT' ? callOnCluster : call)(...command)
    : call;
  return new RedisStore({ sendCommand, prefix: `rl${index || ''}:` });
}

export async function createLimiter(work) {
  const client = await connect(work);
  const limiters = work.windows.map(async (seconds, index) => {
    const store = createStore(client, index);
    await store.init({ windowMs: seconds * 1000 });
    return {
      consume: (text) => store.increment(text),
      allowed: ({ totalHits }) => totalHits <= work.quota,
      remaining: ({ totalHits }) => work.quota - totalHits,
    };
  });
  return inSeries(await Promise.all(limiters));
}

export async function createAppParts(work) {
  const store = createStore(await connect(work), 0);
  return { middleware: rateLimit({ windowMs: work.windows[0] * 1000, limit: work.quota, store }) };
}
