import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster } from 'ioredis';
import { causeOf } from '../../../util/errors.js';
import type { Log } from '../../../util/log.js';
import { CALLERS_KEY, EXPIRIES_KEY, type KeyLayout } from '../key-layout.js';
import { diagnose } from './diagnosis.js';

const MAX_WAIT_MS = 1000;
const RETRY_MS = 1000;
const ATTEMPTS = 60;
const MARK_LIFETIME_MS = 10 * 365 * 86_400_000;
const KEYS_PER_SCAN = 1000;

/**
 * ARGV: the counter, its TTL or -1, and whether it may replace a tagged counter. One with the same
 * generation (the first two bytes) is an earlier copy, and always stays.
 */
const COPY = `
local present = redis.call('GET', KEYS[1])
if present and (ARGV[3] == '0' or present:sub(1, 2) == ARGV[1]:sub(1, 2)) then return 0 end
if ARGV[2] == '-1' then redis.call('SET', KEYS[1], ARGV[1])
else redis.call('PSETEX', KEYS[1], ARGV[2], ARGV[1]) end
return 1`;

/** Spreads a sorted set of keys over those of their hash tags. */
async function copyMembers(client: Cluster, layout: KeyLayout, name: string): Promise<void> {
  for await (const page of client.zscanStream(layout.root + name, { count: KEYS_PER_SCAN })) {
    const copies = (page as string[]).flatMap((member, index) =>
      index % 2 === 0
        ? client.zadd(layout.prefixOf(member) + name, 'NX', page[index + 1], member)
        : [],
    );
    await Promise.all(copies);
  }
}

/** Returns how many counters it has copied. The old keys stay, for instances that still use them. */
async function copyAll(client: Cluster, layout: KeyLayout, replaces: boolean): Promise<number> {
  // A client without the map of hash slots learns of each master only by being redirected to it.
  await Promise.all(layout.tagPrefixes.map((prefix) => client.mget(`${prefix}probe`)));

  const untagged = layout.pattern.replace(/\*$/, '[^{]*');
  let copied = 0;
  const copy = async (key: string): Promise<void> => {
    const name = key.slice(layout.root.length);
    if (name === CALLERS_KEY || name === EXPIRIES_KEY) return copyMembers(client, layout, name);
    const prefix = layout.prefixOf(name);
    if (!prefix) return;
    const [counter, ttl] = await Promise.all([client.getBuffer(key), client.pttl(key)]);
    if (!counter || (ttl <= 0 && ttl !== -1)) return;
    if (await client.eval(COPY, 1, prefix + name, counter, ttl, Number(replaces))) copied++;
  };
  for (const master of client.nodes('master')) {
    for await (const keys of master.scanStream({ match: untagged, count: KEYS_PER_SCAN }))
      await Promise.all((keys as string[]).map(copy));
  }
  return copied;
}

async function copyWithRetries(client: Cluster, layout: KeyLayout, log: Log): Promise<void> {
  const markKey = layout.shared('carried');
  let mark: string | null | undefined;
  for (let attempt = 1; client.status !== 'end'; attempt++) {
    try {
      // A retry must not read the mark that the first attempt has written.
      if (mark === undefined) mark = await client.get(markKey);
      if (mark === 'done') return;
      await client.psetex(markKey, MARK_LIFETIME_MS, 'begun');
      // At the first start, a tagged counter is seconds old. Later, it may hold days of use.
      const copied = await copyAll(client, layout, mark === null);
      await client.psetex(markKey, MARK_LIFETIME_MS, 'done');
      if (copied > 0) log.log(`Carried ${copied} counters over to keys with hash tags.`);
      return;
    } catch (error) {
      const cause = causeOf(error);
      if (attempt === ATTEMPTS || diagnose(cause).fault === 'permission') {
        return log.warn(
          `Any counters that were stored without hash tags could not be carried over (${cause}), so their callers start afresh. The next start tries again. If Redis has an ACL, it needs +scan and +pttl until then.`,
        );
      }
      await sleep(RETRY_MS, undefined, { ref: false });
    }
  }
}

/**
 * Copies counters without hash tags to their tagged keys, once for each prefix. It resolves after a
 * second at most, and then goes on in the background.
 */
export async function migrateKeys(client: Cluster, layout: KeyLayout, log: Log): Promise<void> {
  if (layout.ownTag) return;
  await Promise.race([
    copyWithRetries(client, layout, log),
    sleep(MAX_WAIT_MS, undefined, { ref: false }),
  ]);
}
