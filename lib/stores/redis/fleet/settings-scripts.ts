import { randomUUID } from 'node:crypto';
import { LUA } from '../../../generated/lua.js';
import {
  MAX_HISTORY,
  MAX_SETTINGS,
  type SettingWrite,
  type WriteResult,
} from '../../../model/fleet.js';
import { RateLimitStoreError } from '../../../util/errors.js';
import type { Clock } from '../../../util/clock.js';
import type { Client } from '../connection/client.js';
import { command, patientCommand } from '../connection/command.js';
import type { RedisLink } from '../link.js';
import { Script } from '../connection/script.js';
import { MAX_REMOVALS, type Setting } from './settings-copy.js';

/** An instance that is further behind than this reads everything again. */
const RECENT_CHANGES = 1000;
const PAGE_SIZE = 1500;
const UNREAD = -1;

const SYNC = new Script(`${LUA['live-head']}\n${LUA['live-sync']}`);
const SCAN = new Script(`${LUA['live-head']}\n${LUA['live-scan']}`);

/** With a stamp, it is an earlier change that is being put back. */
export type Write = SettingWrite & { readonly stamp?: number };

export interface Synced {
  readonly results: WriteResult[];
  /** Of the writes that brought none. */
  readonly stamp: number;
  readonly version: number;
  /** Whether an instance is putting back what Redis had lost. */
  readonly restoring: boolean;
  /** Absent when this instance has to read everything. */
  readonly changes: Setting[] | undefined;
}

type Standing = 'kept' | 'lost' | 'stale';
type SyncReply = [
  standing: Standing,
  headStamp: string,
  version: number,
  history: string,
  restoring: number,
  stamp: string,
  results: WriteResult[],
  changes?: string,
];
type ScanReply = [standing: Standing, headStamp: string, cursor: string, page: string];

/** One text is much quicker to take apart than a reply of as many elements. */
function parseSettings(json: string): Setting[] {
  const [fields, values, stamps] = JSON.parse(json) as [string[], ...(string | false)[][]];
  // Lua writes an empty list as an object.
  if (!Array.isArray(fields)) return [];
  return fields
    .map((field, at) => ({ field, value: values[at] || undefined, stamp: Number(stamps[at]) }))
    .filter(({ field }) => !field.startsWith('#'));
}

function argumentsOf({
  field,
  value,
  expected,
  expiresAt,
  stamp,
  entry,
}: Write): (string | number)[] {
  return [
    field,
    value ?? '',
    expected ? (expected.value ?? '') : '*',
    expiresAt ?? 0,
    stamp ?? '',
    entry ?? '',
  ];
}

/** Calls lua/live-*.lua, and keeps this instance's place in Redis's sequence of changes. */
export class SettingsScripts {
  /** How often Redis has turned out to lack a state that this instance had seen. */
  losses = 0;
  /** Every change up to this one has been read. */
  private version = UNREAD;
  private headStamp = 0;
  private history = '';

  constructor(
    private readonly link: RedisLink,
    private readonly redisClock: Clock,
  ) {}

  /** One plain command, for the usual case in which nothing has changed. */
  async isCurrent(): Promise<boolean> {
    const [version, stamp] = await command(this.link, (client) =>
      client.hmget(this.link.layout.settings, '#version', '#stamp'),
    );
    return Number(version) === this.version && Number(stamp) === this.headStamp;
  }

  async sync(writes: readonly Write[]): Promise<Synced> {
    const isAwaited = writes.some(({ stamp }) => stamp === undefined);
    const reply = await (isAwaited ? command : patientCommand)(this.link, (client, msLeft) => {
      const now = this.redisClock();
      return this.run<SyncReply | 'late'>(SYNC, client, [
        ...[Math.floor(now + msLeft), this.link.testClock?.() ?? now, this.history, randomUUID()],
        ...[MAX_SETTINGS, MAX_REMOVALS, RECENT_CHANGES, MAX_HISTORY],
        ...writes.flatMap(argumentsOf),
      ]);
    });
    if (reply === 'late') throw new RateLimitStoreError('the change reached Redis too late');
    const [standing, headStamp, version, history, restoring, stamp, results, json] = reply;
    const changes = json ? parseSettings(json) : undefined;
    if (standing === 'lost') this.losses++;
    this.version = changes ? version : UNREAD;
    this.headStamp = Number(headStamp);
    this.history = history;
    return { results, stamp: Number(stamp), version, restoring: restoring === 1, changes };
  }

  /** Hands over every setting and every removal, a page at a time. */
  async scan(onPage: (settings: Setting[]) => void): Promise<void> {
    for (const part of ['settings', 'removals']) {
      const ask = (cursor: string): Promise<ScanReply> =>
        patientCommand(this.link, (client) => this.run(SCAN, client, [part, cursor, PAGE_SIZE]));
      for (let asked: Promise<ScanReply> | undefined = ask('0'); asked;) {
        const [standing, headStamp, cursor, page]: ScanReply = await asked;
        if (standing !== 'kept') throw new RateLimitStoreError('Redis lost data as it was read');
        this.headStamp = Number(headStamp);
        // Redis works on the next page while this one is taken apart.
        asked = cursor === '0' ? undefined : ask(cursor);
        await Promise.all([
          asked,
          new Promise(setImmediate).then(() => onPage(parseSettings(page))),
        ]);
      }
    }
  }

  /** Everything has been read, from a moment at which Redis had this version. */
  continueFrom(version: number): void {
    this.version = version;
  }

  private run<Reply>(script: Script, client: Client, args: (string | number)[]): Promise<Reply> {
    const keys = this.link.layout.settingsKeys;
    const all = [...keys, this.headStamp, this.version, ...args];
    return script.run(client, keys.length, all.map(String));
  }
}
