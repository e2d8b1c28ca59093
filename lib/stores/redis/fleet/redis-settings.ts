import { setTimeout as sleep } from 'node:timers/promises';
import {
  MAX_HISTORY,
  MAX_SETTINGS,
  type SettingListener,
  type SettingWrite,
  type SharedSettings,
  type WriteResult,
} from '../../../model/fleet.js';
import { RateLimitStoreError } from '../../../util/errors.js';
import { ignore } from '../../../util/maybe-promise.js';
import type { Clock } from '../../../util/clock.js';
import { command, patientCommand } from '../connection/command.js';
import type { RedisLink } from '../link.js';
import { SettingsCopy, type Setting } from './settings-copy.js';
import { SettingsScripts, type Synced, type Write } from './settings-scripts.js';

/** A batch holds Redis for about two milliseconds. */
const MAX_BATCH_WRITES = 400;
const MAX_BATCH_LENGTH = 500_000;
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

function expiryOf({ value }: Setting): number | undefined {
  const [, expiresAt] = /"expiresAt":([\d.]+)\}$/.exec(value ?? '') ?? [];
  return expiresAt ? Number(expiresAt) : undefined;
}

/**
 * The live settings in Redis, and this instance's copy of them. Redis is right, unless it has gone
 * back on a state that this instance has seen. Then the later change to each field is.
 */
export class RedisSettings implements SharedSettings {
  private readonly copy = new SettingsCopy();
  private readonly scripts: SettingsScripts;
  private readonly waiting: WaitingWrite[] = [];
  private lossesMadeGood = 0;
  private restoring = false;
  private round: Promise<void> = Promise.resolve();
  private nextRound: Promise<void> | undefined;

  constructor(
    private readonly link: RedisLink,
    redisClock: Clock,
  ) {
    this.scripts = new SettingsScripts(link, redisClock);
  }

  get(field: string): string | undefined {
    return this.copy.get(field);
  }

  listen(listener: SettingListener): void {
    this.copy.listener = listener;
  }

  write(change: SettingWrite): Promise<WriteResult> {
    return new Promise((resolve, reject) => {
      if (this.waiting.length >= MAX_SETTINGS)
        throw new RateLimitStoreError('too many changes are waiting');
      if (this.waiting.push({ ...change, resolve, reject }) === 1) this.catchUp().catch(ignore);
    });
  }

  async addToHistory(entry: string): Promise<void> {
    const key = this.link.layout.history;
    await command(this.link, (client) =>
      Promise.all([client.lpush(key, entry), client.ltrim(key, 0, MAX_HISTORY - 1)]),
    );
  }

  readHistory(max: number): Promise<string[]> {
    const key = this.link.layout.history;
    return patientCommand(this.link, (client) => client.lrange(key, 0, max - 1));
  }

  /** Reads everything, and also what other instances are putting back just now. */
  async load(): Promise<void> {
    await this.catchUp();
    const giveUpAt = performance.now() + MAX_RESTORING_WAIT_MS;
    while (this.restoring && performance.now() < giveUpAt) {
      await sleep(RESTORING_POLL_MS);
      await this.catchUp();
    }
  }

  async poll(): Promise<void> {
    if (!(await this.scripts.isCurrent())) await this.catchUp();
  }

  /** Resolves once this copy holds everything that was written before the call. */
  catchUp(): Promise<void> {
    return (this.nextRound ??= this.round.then(() => {
      this.nextRound = undefined;
      const round = this.runRound();
      this.round = round.catch(ignore);
      return round;
    }));
  }

  /** Sends a batch of the writes that are waiting, and brings the copy up to date. */
  private async runRound(): Promise<void> {
    const batch = takeBatch(this.waiting);
    if (this.waiting.length > 0) this.catchUp().catch(ignore);
    let results: WriteResult[] = [];
    try {
      const synced = await this.sync(batch);
      results = synced.results;
      // Instances that import at once would otherwise each read everything after every batch.
      const canWait = this.waiting.length > 0 && !results.includes('conflict');
      if (!synced.changes && !canWait) await this.readEverything(synced.version);
      batch.forEach((write, index) => write.resolve(results[index]));
    } catch (error) {
      // Only the reply may have been lost, and idle instances do not look by themselves.
      if (batch.length > 0) this.link.channel.announceChange();
      // One failure stands for all that wait behind it, or each would wait for its own timeout.
      [...batch, ...this.waiting.splice(0)].forEach((write, index) =>
        results[index] === 'ok' ? write.resolve('ok') : write.reject(error),
      );
      throw error;
    }
  }

  private async sync(writes: readonly Write[]): Promise<Synced> {
    const synced = await this.scripts.sync(writes);
    writes.forEach(({ field, value, stamp }, index) => {
      const result = synced.results[index];
      if (result === 'ok') this.copy.take({ field, value, stamp: stamp ?? synced.stamp });
      else if (result === 'full' && stamp !== undefined) this.drop(field);
    });
    for (const setting of synced.changes ?? []) this.copy.take(setting);
    if (synced.results.includes('ok')) this.link.channel.announceChange();
    this.restoring = synced.restoring;
    return synced;
  }

  private async readEverything(version: number): Promise<void> {
    const { copy, scripts } = this;
    const { losses } = scripts;
    const redisIsRight = losses === this.lossesMadeGood;
    copy.beginReading();
    await scripts.scan((page) => {
      for (const stored of page) if (redisIsRight || !copy.isAheadOf(stored)) copy.take(stored);
    });
    if (redisIsRight) for (const { field } of copy.unread()) this.drop(field);
    else await this.putBack(copy.unread());
    if (scripts.losses > losses) throw new RateLimitStoreError('Redis lost data again');
    this.lossesMadeGood = losses;
    scripts.continueFrom(version);
    await this.sync([]);
  }

  private async putBack(settings: Setting[]): Promise<void> {
    // Removals go first, to make room.
    const writes = [
      ...settings.filter(({ value }) => value === undefined),
      ...settings.filter(({ value }) => value !== undefined),
    ].map((setting) => ({ ...setting, expiresAt: expiryOf(setting) }));
    let count = 0;
    while (writes.length > 0) {
      const { results } = await this.sync(takeBatch(writes));
      count += results.filter((result) => result === 'ok').length;
    }
    // Even with nothing to put back, the others should look whether they have something.
    this.link.channel.announceChange();
    if (count === 0) return;
    this.link.log.warn(
      `Redis had lost live changes, as after a failover or a restart. This instance has put back ${count}.`,
    );
  }

  private drop(field: string): void {
    this.copy.take({ field, value: undefined, stamp: 0 });
  }
}
