import { LUA } from '../../../generated/lua.js';
import {
  MAX_HISTORY,
  MAX_SETTINGS,
  type SettingWrite,
  type WriteResult,
} from '../../../model/fleet.js';
import { RateLimitStoreError } from '../../../util/errors.js';
import type { Clock } from '../../../util/time.js';
import type { Client } from '../connection/client.js';
import { BULK } from '../connection/connection.js';
import type { RedisLink } from '../link.js';

/** Removals are remembered, here and in Redis, so that an old snapshot cannot undo them. */
export const MAX_REMOVALS = 100_000;
/** An instance that is further behind than this reads everything again. */
const RECENT_CHANGES = 1000;
const PAGE_SIZE = 1500;
const UNREAD = -1;

/** In the order of lua/live-head.lua. */
const KEYS = ['settings', 'changes', 'expiries', 'stamps', 'removals', 'marks', 'history'];
const SYNC = `${LUA['live-head']}\n${LUA['live-sync']}`;
const SCAN = `${LUA['live-head']}\n${LUA['live-scan']}`;
const ERASE = `${LUA['live-head']}\n${LUA['live-forget']}`;

export interface Setting {
  readonly field: string;
  /** `undefined` when it has been removed. */
  readonly value: string | undefined;
  /** Orders the changes to one field: Redis's time in microseconds, or 0 if version 0.1 stored it. */
  readonly stamp: number;
}

/** A write with a stamp restores an earlier change. */
export type Write = SettingWrite & { readonly stamp?: number };

/** The reply of lua/live-sync.lua, which describes the fields. */
export interface SyncReply {
  readonly state: 'kept' | 'lost' | 'stale';
  readonly version: number;
  readonly isRestoring: boolean;
  readonly stamp: number;
  readonly results: WriteResult[];
  /** Absent if this instance has to read everything. */
  readonly changes: Setting[] | undefined;
}

/** The scripts reply with JSON, which is much quicker to parse than a reply of as many elements. */
function parseSettings(json: string): Setting[] {
  const [fields, values, stamps] = JSON.parse(json) as [string[], ...(string | false)[][]];
  // Lua writes an empty list as an object.
  if (!Array.isArray(fields)) return [];
  return fields
    .map((field, at) => ({ field, value: values[at] || undefined, stamp: Number(stamps[at]) }))
    .filter(({ field }) => !field.startsWith('#'));
}

function argumentsOf(write: Write): (string | number)[] {
  const { field, value = '', expected, expiresAt = 0, stamp = '', entry = '' } = write;
  return [field, value, expected ? (expected.value ?? '') : '*', expiresAt, stamp, entry];
}

/** Calls lua/live-*.lua, and keeps this instance's position in Redis's sequence of changes. */
export class SettingsScripts {
  /** Every change up to this one has been read. */
  version = UNREAD;
  private headStamp = 0;

  constructor(
    private readonly link: RedisLink,
    private readonly redisClock: Clock,
  ) {}

  /** One plain command, for the usual case in which nothing has changed. */
  async isCurrent(): Promise<boolean> {
    const { connection, layout } = this.link;
    const [version, stamp] = await connection.run((client) =>
      client.hmget(layout.shared('settings'), '#version', '#stamp'),
    );
    return Number(version) === this.version && Number(stamp) === this.headStamp;
  }

  async sync(writes: readonly Write[]): Promise<SyncReply> {
    const { connection, testClock } = this.link;
    const send = (client: Client, msLeft: number): Promise<string[] | 'late'> => {
      const now = this.redisClock();
      const times = [Math.floor(now + msLeft), testClock?.() ?? now];
      const bounds = [MAX_SETTINGS, MAX_REMOVALS, RECENT_CHANGES, MAX_HISTORY];
      return this.call(client, SYNC, [...times, ...bounds, ...writes.flatMap(argumentsOf)]);
    };
    const isAwaited = writes.some(({ stamp }) => stamp === undefined);
    const reply = await connection.run(send, isAwaited ? connection.deadlines : BULK);
    if (reply === 'late') throw new RateLimitStoreError('the change reached Redis too late');

    const [state, headStamp, version, restoring, stamp, json, ...results] = reply;
    this.version = json ? Number(version) : UNREAD;
    this.headStamp = Number(headStamp);
    return {
      state: state as SyncReply['state'],
      version: Number(version),
      isRestoring: restoring === 'restoring',
      stamp: Number(stamp),
      results: results as WriteResult[],
      changes: json ? parseSettings(json) : undefined,
    };
  }

  async erase(fields: readonly string[], text: string): Promise<void> {
    await this.link.connection.run((client) => this.call(client, ERASE, [text, ...fields]), BULK);
  }

  /** Yields pages of every setting and removal. */
  async *scan(): AsyncIterable<Setting[]> {
    for (const part of ['settings', 'removals']) {
      let cursor = '0';
      do {
        const [state, headStamp, nextCursor, json] = await this.link.connection.run(
          (client) => this.call(client, SCAN, [part, cursor, PAGE_SIZE]),
          BULK,
        );
        if (state !== 'kept') throw new RateLimitStoreError('Redis lost data as it was read');
        this.headStamp = Number(headStamp);
        cursor = nextCursor;
        yield parseSettings(json);
      } while (cursor !== '0');
    }
  }

  private call(client: Client, script: string, args: (string | number)[]): Promise<string[]> {
    const keys = KEYS.map((name) => this.link.layout.shared(name));
    const all = [...keys, this.headStamp, this.version, ...args];
    return client.eval(script, keys.length, ...all) as Promise<string[]>;
  }
}
