import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import type { Fleet } from '../model/fleet.js';
import { RateLimitStoreError } from '../util/errors.js';
import { ignore } from '../util/maybe-promise.js';

/** The key is a live setting, so that it reaches every instance and is restored if Redis loses it. */
const KEY_FIELD = 'gateway key';

/** Signs text with a key that all instances share, and that the first of them generates. */
export class Signer {
  private making: Promise<unknown> | undefined;

  constructor(private readonly fleet: Fleet) {}

  /** Returns undefined if Redis has been down ever since this instance started. */
  async key(): Promise<string | undefined> {
    const { settings, status } = this.fleet;
    if (settings.get(KEY_FIELD) === undefined && status.state === 'up')
      await (this.making ??= this.make().finally(() => (this.making = undefined)));
    return settings.get(KEY_FIELD);
  }

  async sign(text: string): Promise<string | undefined> {
    const key = await this.key();
    return key && `${text}.${createHmac('sha256', key).update(text).digest('base64url')}`;
  }

  async verify(signed: string): Promise<boolean> {
    const expected = await this.sign(signed.slice(0, signed.lastIndexOf('.')));
    if (!expected) throw new RateLimitStoreError('Redis cannot be reached. Try again.');
    const [given, right] = [Buffer.from(signed), Buffer.from(expected)];
    return given.length === right.length && timingSafeEqual(given, right);
  }

  private make(): Promise<unknown> {
    const value = JSON.stringify(randomBytes(32).toString('base64url'));
    return this.fleet.settings
      .write({ field: KEY_FIELD, value, expected: { value: undefined } })
      .catch(ignore);
  }
}
