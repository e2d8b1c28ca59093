import { setTimeout as sleep } from 'node:timers/promises';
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
import { BULK } from '../connection/connection.js';
import type { RedisLink } from '../link.js';
import {
  MAX_REMOVALS,
  SettingsScripts,
  type Setting,
  type SyncReply,
  type Write,
} from './settings-scripts.js';

/** A batch of this size holds Redis for about two milliseconds. */
const MAX_BATCH_WRITES = 400;
const MAX_BATCH_LENGTH = 500_000;
const MAX_LOAD_FAILURES = 3;
const RESTORING_POLL_MS = 100;
const MAX_RESTORING_WAIT_MS = 10_000;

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
  private readonly scripts: SettingsScripts;
  private readonly waiting: WaitingWrite[] = [];
  private mustRestore = false;
  private isAnyoneRestoring = false;
  private currentUpdate: Promise<void> = Promise.resolve();
  private nextUpdate: Promise<void> | undefined;

  constructor(
    private readonly link: RedisLink,
    redisClock: Clock,
  ) {
    this.scripts = new SettingsScripts(link, redisClock);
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
    const fields = [...this.present.keys(), ...this.removed.keys()].filter((field) =>
      field.startsWith(prefix),
    );
    await this.scripts.erase(fields, text);
    if (fields.length === 0) return;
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
        if (!this.isAnyoneRestoring || performance.now() > waitUntil) return;
        await sleep(RESTORING_POLL_MS);
      } catch {
        failures++;
      }
    }
  }

  async poll(): Promise<void> {
    if (!(await this.scripts.isCurrent())) await this.catchUp();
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
      if (!reply.changes && !canWait) await this.readEverything(reply.version);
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

  private async sync(writes: readonly Write[]): Promise<SyncReply> {
    const reply = await this.scripts.sync(writes);
    writes.forEach(({ field, value, stamp = reply.stamp }, index) => {
      if (reply.results[index] === 'ok') this.remember({ field, value, stamp });
    });
    for (const setting of reply.changes ?? []) this.remember(setting);
    if (reply.results.includes('ok')) this.link.channel.announceChange();
    if (reply.state !== 'kept') this.mustRestore = reply.state === 'lost';
    this.isAnyoneRestoring = reply.isRestoring;
    return reply;
  }

  /** Reads all settings. After a data loss it writes our newer ones back. Otherwise Redis's win. */
  private async readEverything(version: number): Promise<void> {
    // Removals go first, so that restoring them makes room.
    const unmatched = new Map([...this.removed, ...this.present]);
    for await (const page of this.scripts.scan()) {
      for (const stored of page) {
        if (this.mustRestore && isAhead(unmatched.get(stored.field), stored)) continue;
        unmatched.delete(stored.field);
        this.remember(stored);
      }
    }
    if (this.mustRestore) await this.restore([...unmatched.values()]);
    else for (const field of unmatched.keys()) this.forget(field);
    this.scripts.version = version;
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
