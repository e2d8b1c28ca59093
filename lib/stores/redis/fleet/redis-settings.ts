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
const SYNC = `${LUA['live-head']}\n${LUA['live-sync']}`;
const SCAN = `${LUA['live-head']}\n${LUA['live-scan']}`;

interface Setting {
  readonly field: string;
  /** `undefined` when it has been removed. */
  readonly value: string | undefined;
  /** Orders the changes to one field: Redis's time in microseconds, or 0 if version 0.1 stored it. */
  readonly stamp: number;
}

/** A write with a stamp restores an earlier change. */
type Write = SettingWrite & { readonly stamp?: number };

interface SyncReply {
  readonly state: string;
  readonly version: number;
  readonly results: WriteResult[];
}

interface WaitingWrite extends SettingWrite {
  resolve(result: WriteResult): void;
  reject(error: unknown): void;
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

function isAhead(known: Setting | undefined, { stamp, value }: Setting): boolean {
  return !!known && (known.stamp > stamp || (known.stamp === stamp && known.value !== value));
}

function expiryOf(value = ''): number {
  return Number(/"expiresAt":([\d.]+)\}$/.exec(value)?.[1] ?? 0);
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
  /** Every change up to this one has been read. */
  private version = UNREAD;
  private headStamp = 0;
  private mustRestore = false;
  private isAnyoneRestoring = false;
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

  /** Reads everything at start-up, and waits for what others are restoring. It never rejects. */
  async load(): Promise<void> {
    const waitUntil = performance.now() + MAX_RESTORING_WAIT_MS;
    let failures = 0;
    while (this.link.connection.ready && failures < MAX_LOAD_FAILURES) {
      try {
        await this.catchUp();
        if (!this.isAnyoneRestoring || performance.now() > waitUntil) return;
        await sleep(RESTORING_POLL_MS);
      } catch {
        failures++;
      }
    }
  }

  /** One plain command, in the usual case in which nothing has changed. */
  async poll(): Promise<void> {
    const { connection, layout } = this.link;
    const [version, stamp] = await connection.run((client) =>
      client.hmget(layout.shared('settings'), '#version', '#stamp'),
    );
    if (Number(version) !== this.version || Number(stamp) !== this.headStamp) await this.catchUp();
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
      const reply = await this.sync(batch);
      results = reply.results;
      // Instances that import at the same time would otherwise read everything after each batch.
      const canWait = this.waiting.length > 0 && !results.includes('conflict');
      if (this.version === UNREAD && !canWait) await this.readEverything(reply.version);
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

  /** Calls lua/live-sync.lua, which describes the reply, and applies that to the copy. */
  private async sync(writes: readonly Write[]): Promise<SyncReply> {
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

    const [state, headStamp, version, restoring, newStamp, changes, ...results] = reply;
    this.version = changes ? Number(version) : UNREAD;
    this.headStamp = Number(headStamp);
    this.isAnyoneRestoring = restoring === 'restoring';
    if (state !== 'kept') this.mustRestore = state === 'lost';
    writes.forEach(({ field, value, stamp = Number(newStamp) }, index) => {
      if (results[index] === 'ok') this.remember({ field, value, stamp });
    });
    if (changes) for (const setting of parseSettings(changes)) this.remember(setting);
    if (results.includes('ok')) this.link.channel.announceChange();
    return { state, version: Number(version), results: results as WriteResult[] };
  }

  /** Yields pages of every setting and removal. */
  private async *scan(): AsyncIterable<Setting[]> {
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

  /** Where the copy is ahead of Redis, it is restored after a loss, and else it follows Redis. */
  private async readEverything(version: number): Promise<void> {
    // Removals go first, so that restoring them makes room.
    const unmatched = new Map([...this.removed, ...this.present]);
    for await (const page of this.scan()) {
      for (const stored of page) {
        if (this.mustRestore && isAhead(unmatched.get(stored.field), stored)) continue;
        unmatched.delete(stored.field);
        this.remember(stored);
      }
    }
    if (this.mustRestore) await this.restore([...unmatched.values()]);
    else for (const field of unmatched.keys()) this.forget(field);
    this.version = version;
    await this.sync([]);
  }

  private async restore(settings: Setting[]): Promise<void> {
    const writes = settings.map((setting) => ({ ...setting, expiresAt: expiryOf(setting.value) }));
    let count = 0;
    while (writes.length > 0) {
      const batch = takeBatch(writes);
      const { state, results } = await this.sync(batch);
      if (state !== 'kept') throw new RateLimitStoreError('Redis lost data again');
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
}
