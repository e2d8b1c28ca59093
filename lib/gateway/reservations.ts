import { randomBytes } from 'node:crypto';
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import { BadRequestException, ConflictException, GoneException } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import type { Engine } from '../limiter/engine.js';
import { RateLimitStoreError } from '../util/errors.js';
import { Identity } from '../model/identity.js';
import { MARK, ruleOf, type Rule } from '../model/limit.js';
import { parseLimits } from '../policy/parse/limits.js';
import { Check } from '../stores/check.js';
import { pack, unpack, type Reserved } from './packed-checks.js';
import { Signer } from './signer.js';

/** Changes with the shape of what is packed, so that a deploy cannot misread a reservation. */
const FORMAT = '1';
const LIFETIME_MS = 3_600_000;
const MAX_KEPT = 10_000;
/** No policy's keys begin like this. */
const SETTLED = '~settled:';

export interface Reservation extends Reserved {
  readonly id: string;
}

/**
 * Hands a charge to the program that made it, as signed text. Nothing is stored until it is settled,
 * and then only a mark that it has been.
 */
export class Reservations {
  readonly signer: Signer;
  private readonly once: Rule;
  /** Those charged without Redis, which only this instance's journal can find again to refund. */
  private readonly kept = new LRUCache<string, Reserved>({ max: MAX_KEPT });

  constructor(private readonly engine: Engine) {
    this.signer = new Signer(engine.fleet);
    const context = { catalog: engine.registry.catalog, algorithm: undefined, publicName: SETTLED };
    const limits = parseLimits(`1/${LIFETIME_MS}ms`, SETTLED, context);
    this.once = ruleOf(SETTLED, limits, MARK);
  }

  async issue({ checks, metered }: Reserved): Promise<string | undefined> {
    const id = randomBytes(12).toString('base64url');
    const expiresAt = Math.floor(this.engine.fleet.clock()) + LIFETIME_MS;
    const charged = checks.filter((check) => check.charged);
    await Promise.all(charged.map(async (check) => this.engine.store.locate?.(check)));
    const reserved = { checks: charged, metered };
    if (charged.some(({ source }) => source !== 'store')) this.kept.set(id, reserved);
    const packed = deflateRawSync(pack(reserved));
    return this.signer.sign([FORMAT, id, expiresAt, packed.toString('base64url')].join('.'));
  }

  async open(given: unknown): Promise<Reservation> {
    const text = typeof given === 'string' && (await this.signer.verify(given.trim()));
    if (!text)
      throw new BadRequestException('The reservation is not valid. Send it as consume gave it.');
    const [format, id, expiresAt, packed] = text.split('.');
    if (format !== FORMAT || Number(expiresAt) <= this.engine.fleet.clock())
      throw new GoneException('The reservation has expired, so the cost that it reserved stands.');
    const json = inflateRawSync(Buffer.from(packed, 'base64url')).toString();
    return { id, ...(this.kept.get(id) ?? unpack(json, this.engine)) };
  }

  /** Rejects for all but the first call about a reservation, on whichever instance. */
  async spend({ id }: Reservation): Promise<void> {
    const { hashSlot } = Identity.of('key', id);
    const mark = new Check(this.engine.counters.mark(SETTLED + id, hashSlot), this.once, 1);
    await this.engine.store.consume([mark]);
    const { fits, source } = mark;
    if (source !== 'store') throw new RateLimitStoreError('Redis cannot be reached. Try again.');
    if (!fits) throw new ConflictException('The reservation has been settled already.');
  }
}
