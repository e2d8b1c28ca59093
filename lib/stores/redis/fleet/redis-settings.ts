import { setTimeout as sleep } from 'node:timers/promises';
import { LUA } from '../../../generated/lua.js';
import {
  MAX_HISTORY,
  MAX_SETTINGS,
  type SettingListener,
  type SettingWrite,
  type SharedSettings,
  type WriteResult,
} from '../../../model/fleet.js';
import { lruCache } from '../../../util/caches.js';
import { RateLimitStoreError } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';
import type { Clock } from '../../../util/time.js';
import type { Client } from '../connection/client.js';
import { BULK } from '../connection/connection.js';
import type { RedisLink } from '../link.js';

/** Removals are remembered, here and in Redis, so that an old snapshot cannot undo them. */
const MAX_REMOVALS = 100_000;
/** An instance that is further behind than this reads everything again. */
const RECENT_CHANGES = 1000;
const PAGE_SIZE = 1500;
/** A batch of this size holds Redis for about two milliseconds. */
const MAX_BATCH_WRITES = 400;
const MAX_BATCH_LENGTH = 500_000;
const MAX_LOAD_FAILURES = 3;
const RESTORING_POLL_MS = 100;
const MAX_RESTORING_WAIT_MS = 10_000;
const UNREAD = -1;
/** In the order of lua/live-head.lua. */
const KEYS = ['settings', 'changes', 'expiries', 'stamps', 'removals', 'marks', 'history'];

interface Setting extends Pick<SettingWrite, 'field' | 'value'> {
  /** Orders the changes to one field: Redis's time in microseconds, or 0 if version 0.1 stored it. */
  readonly stamp: number;
}

/** A write with a stamp restores an earlier change. */
type Write = SettingWrite & Partial<Setting>;

interface WaitingWrite extends SettingWrite {
  resolve(result: WriteResult): void;
  reject(error: unknown): void;
}

/** Takes from the front as many writes as fit in one call, in which no field may come twice. */
function takeBatch<W extends Write>(writes: W[]): W[] {
  const fields = new Set<string>();
  let length = 0;
  for (const { field, value, entry } of writes) {
    if (fields.has(field) || fields.size === MAX_BATCH_WRITES || length > MAX_BATCH_LENGTH) break;
    fields.add(field);
    length += (value?.length ?? 0) + (entry?.length ?? 0);
  }
  return writes.splice(0, fields.size);
}

function argumentsOf(write: Write): (string | number)[] {
  const { field, value = '', expected, stamp = '', entry = '' } = write;
  const expiresAt = /"expiresAt":([\d.]+)\}$/.exec(value)?.[1] ?? 0;
  return [field, value, expected ? (expected.value ?? '') : '*', expiresAt, stamp, entry];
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

function isAhead(known: Setting | undefined, { stamp, value }: Setting): boolean {
  return !!known && (known.stamp > stamp || (known.stamp === stamp && known.value !== value));
}

/**
 * The live settings in Redis, and this instance's copy of them. The copy always follows Redis. If Redis
 * has lost data, the instance first restores what is missing, and for each field the later stamp wins.
 */
export class RedisSettings implements SharedSettings {
  private readonly present = new Map<string, Setting>();
  private readonly removed = lruCache<Setting>(MAX_REMOVALS);
  private listener: SettingListener | undefined;
  private readonly waiting: WaitingWrite[] = [];
  /** The head of the settings, as Redis last gave it. */
  private head = { version: 0, stamp: 0, isRestoring: false };
  /** The copy has every change up to this version. */
  private version = UNREAD;
  private mustRestore = false;
  private currentUpdate: Promise<void> = Promise.resolve();
  private nextUpdate: Promise<void> | undefined;

  constructor(
    private readonly link: RedisLink,
    private readonly redisClock: Clock,
  ) {
    link.channel.on('changed', () => void this.poll().catch(ignore));
  }

  get(field: string): string | undefined {
    return this.present.get(field)?.value;
  }

  listen(listener: SettingListener): void {
    this.listener = listener;
  }

  write(change: SettingWrite): Promise<WriteResult> {
    return new Promise((resolve, reject) => {
      if (this.waiting.length >= MAX_SETTINGS)
        throw new RateLimitStoreError('too many changes are waiting');
      this.waiting.push({ ...change, resolve, reject });
      if (this.waiting.length === 1) this.catchUp().catch(ignore);
    });
  }

  async addToHistory(entry: string): Promise<void> {
    const key = this.link.layout.shared('history');
    await this.link.connection.run((client) =>
      Promise.all([client.lpush(key, entry), client.ltrim(key, 0, MAX_HISTORY - 1)]),
    );
  }

  readHistory(max: number): Promise<string[]> {
    const key = this.link.layout.shared('history');
    return this.link.connection.run((client) => client.lrange(key, 0, max - 1), BULK);
  }

  async erase(prefix: string, text: string): Promise<void> {
    await this.catchUp();
    const known = [...this.present.keys(), ...this.removed.keys()];
    const args = [text, ...known.filter((field) => field.startsWith(prefix))];
    await this.link.connection.run((client) => this.call(client, LUA['live-forget'], args), BULK);
    this.link.channel.announceChange();
    await this.catchUp();
  }

  /** Reads everything at start-up, and waits for what others are restoring. It never rejects. */
  async load(): Promise<void> {
    const waitUntil = performance.now() + MAX_RESTORING_WAIT_MS;
    let failures = 0;
    while (this.link.connection.ready && failures < MAX_LOAD_FAILURES) {
      try {
        await this.catchUp();
        if (!this.head.isRestoring || performance.now() > waitUntil) return;
        await sleep(RESTORING_POLL_MS);
      } catch {
        failures++;
      }
    }
  }

  /** It takes one plain command in the usual case, in which nothing has changed. */
  async poll(): Promise<void> {
    const [version, stamp] = await this.link.connection.run((client) =>
      client.hmget(this.link.layout.shared('settings'), '#version', '#stamp'),
    );
    if (Number(version) !== this.version || Number(stamp) !== this.head.stamp) await this.catchUp();
  }

  private remember(setting: Setting): void {
    const { field, value } = setting;
    const hasChanged = this.get(field) !== value;
    this.present.delete(field);
    this.removed.delete(field);
    (value === undefined ? this.removed : this.present).set(field, setting);
    if (hasChanged) this.listener?.(field, value);
  }

  private forget(field: string): void {
    this.removed.delete(field);
    if (this.present.delete(field)) this.listener?.(field, undefined);
  }

  /** Resolves once the copy holds all that was written before this call. Updates run one at a time. */
  private catchUp(): Promise<void> {
    this.nextUpdate ??= this.currentUpdate.catch(ignore).then(() => {
      this.nextUpdate = undefined;
      this.currentUpdate = this.update();
      return this.currentUpdate;
    });
    return this.nextUpdate;
  }

  /** Sends a batch of the waiting writes, and brings the copy up to date. */
  private async update(): Promise<void> {
    const batch = takeBatch(this.waiting);
    if (this.waiting.length > 0) this.catchUp().catch(ignore);
    let results: WriteResult[] = [];
    try {
      results = await this.sync(batch);
      // Instances that import at the same time would otherwise read everything after each batch.
      const canWait = this.waiting.length > 0 && !results.includes('conflict');
      if (this.version === UNREAD && !canWait) await this.readEverything();
      batch.forEach((write, index) => write.resolve(results[index]));
    } catch (error) {
      // Perhaps only the reply was lost, and idle instances would not look by themselves.
      if (batch.length > 0) this.link.channel.announceChange();
      // The waiting writes fail too, or each would wait for a timeout of its own.
      [...batch, ...this.waiting.splice(0)].forEach((write, index) =>
        results[index] === 'ok' ? write.resolve('ok') : write.reject(error),
      );
      throw error;
    }
  }

  /** Calls lua/live-sync.lua, which describes the reply. */
  private async sync(writes: readonly Write[]): Promise<WriteResult[]> {
    const { connection, channel, testClock } = this.link;
    const send = (client: Client, msLeft: number): Promise<string[] | 'late'> => {
      const now = this.redisClock();
      const times = [Math.floor(now + msLeft), testClock?.() ?? now];
      const bounds = [MAX_SETTINGS, MAX_REMOVALS, RECENT_CHANGES, MAX_HISTORY];
      const args = [...times, ...bounds, ...writes.flatMap(argumentsOf)];
      return this.call(client, LUA['live-sync'], args);
    };
    const isAwaited = writes.some(({ stamp }) => stamp === undefined);
    const reply = await connection.run(send, isAwaited ? connection.deadlines : BULK);
    if (reply === 'late') throw new RateLimitStoreError('the change reached Redis too late');

    const [state, headStamp, version, restoring, newStamp, changes, ...results] = reply;
    this.head = { version: Number(version), stamp: Number(headStamp), isRestoring: !!restoring };
    this.version = changes ? this.head.version : UNREAD;
    writes.forEach(({ field, value, stamp = Number(newStamp) }, index) => {
      if (results[index] === 'ok') this.remember({ field, value, stamp });
    });
    if (changes) for (const setting of parseSettings(changes)) this.remember(setting);
    if (results.includes('ok')) channel.announceChange();
    if (state !== 'kept') this.mustRestore = state === 'lost';
    if (state !== 'kept' && writes[0]?.stamp !== undefined)
      throw new RateLimitStoreError('Redis lost data as it was restored');
    return results as WriteResult[];
  }

  /** Reads all settings. After a data loss it writes our newer ones back. Otherwise Redis's win. */
  private async readEverything(): Promise<void> {
    const { version } = this.head;
    // Removals go first, so that restoring them makes room.
    const unmatched = new Map([...this.removed, ...this.present]);
    for (const part of ['settings', 'removals']) {
      for await (const page of this.scan(part)) {
        for (const stored of page) {
          if (this.mustRestore && isAhead(unmatched.get(stored.field), stored)) continue;
          unmatched.delete(stored.field);
          this.remember(stored);
        }
      }
    }
    if (this.mustRestore) await this.restore([...unmatched.values()]);
    else for (const field of unmatched.keys()) this.forget(field);
    this.version = version;
    await this.sync([]);
  }

  private async *scan(part: string): AsyncIterable<Setting[]> {
    let cursor = '0';
    do {
      const [state, headStamp, nextCursor, page] = await this.link.connection.run(
        (client) => this.call(client, LUA['live-scan'], [part, cursor, PAGE_SIZE]),
        BULK,
      );
      if (state !== 'kept') throw new RateLimitStoreError('Redis lost data as it was read');
      this.head.stamp = Number(headStamp);
      cursor = nextCursor;
      yield parseSettings(page);
    } while (cursor !== '0');
  }

  private async restore(settings: Setting[]): Promise<void> {
    let count = 0;
    while (settings.length > 0) {
      const batch = takeBatch(settings);
      const results = await this.sync(batch);
      batch.forEach(({ field }, index) => results[index] === 'full' && this.forget(field));
      count += results.filter((result) => result === 'ok').length;
    }
    this.mustRestore = false;
    // Even if this instance had nothing to put back, the others may have.
    this.link.channel.announceChange();
    if (count === 0) return;
    this.link.log.warn(
      `Redis had lost live changes, as after a failover or a restart. This instance has put back ${count}.`,
    );
  }

  private call(client: Client, script: string, args: (string | number)[]): Promise<string[]> {
    const keys = KEYS.map((name) => this.link.layout.shared(name));
    const all = [...keys, this.head.stamp, this.version, ...args];
    return client.eval(`${LUA['live-head']}\n${script}`, keys.length, ...all) as Promise<string[]>;
  }
}
