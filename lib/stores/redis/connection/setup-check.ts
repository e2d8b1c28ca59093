import type { Redis } from 'ioredis';
import type { RedisLink } from '../link.js';
import { Connection } from './connection.js';
import { Timeout, type Deadlines } from './deadlines.js';

/**
 * Managed services often refuse CONFIG, but answer INFO. A proxy may hang up on INFO too, so it is
 * sent on a connection of its own. Returns '' if the server refuses.
 */
async function memoryInfo(master: Redis, deadlines: Deadlines): Promise<string> {
  const connection = new Connection(master, deadlines);
  try {
    return await connection.run((client) => client.info('memory'));
  } catch (error) {
    if (error instanceof Timeout) throw error;
    return '';
  } finally {
    connection.close();
  }
}

/** Logs what in Redis's set-up works against the limiter. Rejects if it should be retried. */
export async function warnOfSetup({ connection, layout, log }: RedisLink): Promise<void> {
  const { masters, deadlines } = connection;
  const infos = await Promise.all(masters.map((master) => memoryInfo(master, deadlines)));
  if (masters.length > layout.tagPrefixes.length) {
    log.warn(
      `The Cluster has ${masters.length} masters, and some hold no counters. Set hashTags to a multiple of ${masters.length}.`,
    );
  }
  const policy = /^maxmemory_policy:(?!noeviction)(\S+)/m.exec(infos.join('\n'))?.[1];
  if (policy) {
    log.warn(
      `Redis's maxmemory-policy is ${policy}: when memory runs short it drops counters, and their callers get a new quota. Set it to noeviction.`,
    );
  }
}
