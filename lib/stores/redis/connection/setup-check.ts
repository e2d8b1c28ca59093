import type { Redis } from 'ioredis';
import { command } from './command.js';
import { Connection } from './connection.js';
import { Timeout } from './deadlines.js';
import type { RedisLink } from '../link.js';

/**
 * Managed services often refuse CONFIG, but answer INFO. A proxy may hang up on that too, so it is
 * asked on a connection of its own. Gives nothing if the server will not say.
 */
async function memoryReport(link: RedisLink, master: Redis): Promise<string> {
  const connection = new Connection(master, link.connection.timeoutMs);
  try {
    return await command({ ...link, connection }, (client) => client.info('memory'));
  } catch (error) {
    if (error instanceof Timeout) throw error;
    return '';
  } finally {
    connection.close();
  }
}

/** Logs what in Redis's set-up works against the limiter. Rejects if it should be asked again. */
export async function warnOfSetup(link: RedisLink): Promise<void> {
  const { connection, layout, log } = link;
  const reports = await Promise.all(connection.masters.map((master) => memoryReport(link, master)));
  if (reports.length > layout.tagPrefixes.length) {
    log.warn(
      `The Cluster has ${reports.length} masters, and some hold no counters. Set hashTags to a multiple of ${reports.length}.`,
    );
  }
  const policy = reports
    .map((report) => /^maxmemory_policy:(?!noeviction)(\S+)/m.exec(report)?.[1])
    .find(Boolean);
  if (policy) {
    log.warn(
      `Redis's maxmemory-policy is ${policy}: when memory runs short it drops counters, and their callers get a new quota. Set it to noeviction.`,
    );
  }
}
