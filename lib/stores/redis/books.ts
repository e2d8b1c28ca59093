// Reads, expires and erases the keys that have no TTL. lua/filing.lua writes them.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { DAY_MS } from '../../calendar/time-zone.js';
import type { Lot } from '../../model/credits.js';
import { NO_RULE } from '../../model/limit.js';
import type { StoredUsage, UsageRow } from '../../model/usage-row.js';
import { ignore } from '../../util/maybe-promise.js';
import type { Clock } from '../../util/time.js';
import { Check } from '../check.js';
import { callerIn, type CounterTable } from '../counters/counter-table.js';
import type { Counter } from '../counters/counter.js';
import type { Dispatcher } from './batch/dispatcher.js';
import { Action, Operation } from './batch/operation.js';
import { BULK, Connection } from './connection/connection.js';
import { requireNoEviction } from './connection/setup-check.js';
import { ARCHIVE, CALLERS_KEY, EXPIRIES_KEY } from './key-layout.js';
import type { RedisLink } from './link.js';

/** As in lua/format.lua. */
const [CREDITS_ID, USAGE_ID] = [206_360_949, 206_360_951];
const [FIRST_SEGMENT_AT, HEADER_SIZE, ROW_SIZE, FILED_ROW_SIZE, LOT_SIZE] = [2, 26, 43, 37, 12];
/** Decisions share the connection. A page of callers with a year of days each is under a megabyte. */
const PAGE_SIZE = 50;
const KEYS_PER_SCAN = 1000;
const FIRST_SWEEP_MS = 60_000;
const SWEEP_INTERVAL_MS = 3_600_000;
/** How long a grant relies on Redis's word that it evicts no credits. */
const EVICTION_CHECK_MS = 10_000;

/** The data of a counter's segment, if it has that one. */
function dataOf(counter: Buffer | null, id: number): Buffer | undefined {
  for (let at = FIRST_SEGMENT_AT; counter && at + HEADER_SIZE <= counter.length;) {
    const end = at + HEADER_SIZE + counter.readUInt16LE(at + HEADER_SIZE - 2);
    if (counter.readUIntLE(at, 6) === id) return counter.subarray(at + HEADER_SIZE, end);
    at = end;
  }
}

function parseUsage(key: string, counter: Buffer | null, archive: Buffer | null): StoredUsage {
  const [day, period]: UsageRow[][] = [[], []];
  const read = (bytes: Buffer | null | undefined, from: number, size: number): void => {
    for (let at = from; bytes && at + size <= bytes.length; at += size) {
      (bytes[at] % 2 === 0 ? day : period).push({
        start: bytes.readUIntLE(at + 1, 6),
        end: bytes.readUIntLE(at + 7, 6),
        quota: bytes.readUIntLE(at + 13, 6),
        used: bytes.readIntLE(at + 19, 6),
        creditsUsed: bytes.readIntLE(at + 25, 6),
        overage: bytes.readIntLE(at + 31, 6),
      });
    }
  };
  const nameEnd = archive ? 2 + archive.readUInt16LE() : 0;
  read(archive, nameEnd, FILED_ROW_SIZE);
  read(dataOf(counter, USAGE_ID), 0, ROW_SIZE);
  for (const rows of [day, period]) rows.sort((one, other) => one.start - other.start);

  const credits = dataOf(counter, CREDITS_ID);
  const lots: Lot[] = [];
  for (let at = 0; credits && at + LOT_SIZE <= credits.length; at += LOT_SIZE)
    lots.push({ expiresAt: credits.readUIntLE(at, 6), amount: credits.readUIntLE(at + 6, 6) });
  const label = archive?.toString('utf8', 2, nameEnd) || undefined;
  return { callerId: callerIn(key) as string, label, day, period, lots };
}

export class Books {
  private sweepAt = performance.now() + FIRST_SWEEP_MS;
  private evictionCheck: { passed: Promise<void>; at: number } | undefined;

  constructor(
    private readonly link: RedisLink,
    private readonly dispatcher: Dispatcher,
    private readonly table: CounterTable,
    private readonly clock: Clock,
  ) {
    // A timer of its own would open the connection of an app that has never started.
    link.connection.on('tick', () => {
      void this.tidyUnfiled();
      if (performance.now() >= this.sweepAt) void this.sweep();
    });
  }

  async checkEviction(): Promise<void> {
    await this.dispatcher.start();
    if (!this.dispatcher.isUp) return;
    const at = performance.now();
    if (!this.evictionCheck || at - this.evictionCheck.at > EVICTION_CHECK_MS)
      this.evictionCheck = { passed: requireNoEviction(this.link), at };
    await this.evictionCheck.passed.catch((error: unknown) => {
      this.evictionCheck = undefined;
      throw error;
    });
  }

  async read(counter: Counter): Promise<StoredUsage> {
    await this.dispatcher.start();
    const [usage] = await this.readPage(this.dispatcher.of(counter).keyPrefix, [counter.key]);
    return usage;
  }

  /** Goes through the callers in the order of their keys, so that each comes once whatever changes meanwhile. */
  async *readAll(prefix: string): AsyncIterable<StoredUsage> {
    const { connection, layout } = this.link;
    await this.dispatcher.start();
    for (const tagPrefix of layout.tagPrefixes) {
      for (let from = `[${prefix}`; ;) {
        const keys = await connection.run(
          (client) =>
            client.zrangebylex(tagPrefix + CALLERS_KEY, from, `(${prefix}~`, 'LIMIT', 0, PAGE_SIZE),
          BULK,
        );
        if (keys.length > 0) yield* await this.readPage(tagPrefix, keys);
        if (keys.length < PAGE_SIZE) break;
        from = `(${keys.at(-1)}`;
      }
    }
  }

  /** Only a scan finds the keys of every policy, route and release. A proxy may hang up on it. */
  async erase(callerId: string): Promise<void> {
    const { connection, layout } = this.link;
    await this.dispatcher.start();
    const match = `${layout.pattern}:${callerId}*`;
    for (const master of await connection.run(async () => connection.masters, BULK)) {
      const own = new Connection(master, BULK);
      try {
        let cursor = '0';
        do {
          const [next, keys] = await own.run((client) =>
            client.scan(cursor, 'MATCH', match, 'COUNT', KEYS_PER_SCAN),
          );
          for (const key of keys) await this.eraseKey(key, callerId);
          cursor = next;
        } while (cursor !== '0');
      } finally {
        own.close();
      }
    }
  }

  /** Removes what has expired. An id only gets a TTL, so that a new grant with it cannot be caught in between. */
  async sweep(): Promise<void> {
    const { connection, layout } = this.link;
    this.sweepAt = performance.now() + SWEEP_INTERVAL_MS;
    const expire = async (prefix: string, key: string): Promise<unknown> => {
      const counter = this.table.byKey(key);
      if (counter) return this.tidy(counter);
      await connection.run((client) => client.pexpire(prefix + key, DAY_MS));
      return connection.run((client) => client.zrem(prefix + EXPIRIES_KEY, key));
    };
    const sweepTag = async (prefix: string): Promise<void> => {
      for (let first: string | undefined; ;) {
        const keys = await connection.run((client) =>
          client.zrangebyscore(prefix + EXPIRIES_KEY, 0, this.clock(), 'LIMIT', 0, PAGE_SIZE),
        );
        if (keys[0] === undefined || keys[0] === first) return;
        first = keys[0];
        await Promise.all(keys.map((key) => expire(prefix, key)));
      }
    };
    for (const prefix of layout.tagPrefixes) await sweepTag(prefix).catch(ignore);
  }

  close(): Promise<void> {
    return this.tidyUnfiled();
  }

  /** A counter and its archive are read in one command, since rows move from the first to the second. */
  private async readPage(prefix: string, keys: readonly string[]): Promise<StoredUsage[]> {
    const names = keys.flatMap((key) => [prefix + key, prefix + key + ARCHIVE]);
    const values = await this.link.connection.run((client) => client.mgetBuffer(names), BULK);
    const page: StoredUsage[] = [];
    for (const [index, key] of keys.entries()) {
      if (values[2 * index + 1] && index % 10 === 9) await nextTurn();
      page.push(parseUsage(key, values[2 * index], values[2 * index + 1]));
    }
    return page;
  }

  private async eraseKey(key: string, callerId: string): Promise<void> {
    const { connection, layout } = this.link;
    const name = key.slice(layout.root.length).replace(/^\{\d+\}/, '');
    if (callerIn(name) !== callerId) return;
    const prefix = key.slice(0, -name.length);
    // The key goes last, so that a second try still finds it.
    for (const set of [CALLERS_KEY, EXPIRIES_KEY])
      await connection.run((client) => client.zrem(prefix + set, name));
    await connection.run((client) => client.del(key));
  }

  private tidy(counter: Counter): Promise<boolean> {
    return new Promise((resolve) => {
      const check = new Check(counter, NO_RULE, 0);
      this.dispatcher.submit(
        new Operation(Action.tidy, [check], ({ failure }) => resolve(!failure)),
      );
    });
  }

  /** If the slot is still moving, a counter comes back into the set. */
  private async tidyUnfiled(): Promise<void> {
    const settled = this.dispatcher.queues.filter(
      (queue) => performance.now() >= queue.migratingUntil,
    );
    const tidied = settled.flatMap(({ unfiled }) =>
      [...unfiled].map(async (counter) => {
        unfiled.delete(counter);
        if (!(await this.tidy(counter))) unfiled.add(counter);
      }),
    );
    await Promise.all(tidied);
  }
}
