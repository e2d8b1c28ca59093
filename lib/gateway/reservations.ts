import { randomBytes } from 'node:crypto';
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import { BadRequestException, ConflictException, GoneException, Inject } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { Periods } from '../calendar/periods.js';
import { actualCosts, type Costs } from '../limiter/api/arguments.js';
import type { Engine } from '../limiter/engine.js';
import { PolicyCheck } from '../limiter/request/policy-check.js';
import { TrackedDecision } from '../limiter/request/tracked-decision.js';
import type { Answer } from '../model/answer.js';
import type { Decision } from '../model/decision.js';
import { Identity } from '../model/identity.js';
import { MARK, ruleLike, ruleOf, type Rule } from '../model/limit.js';
import { ENGINE } from '../nest/tokens.js';
import { parseLimits } from '../policy/parse/limits.js';
import { Check } from '../stores/check.js';
import { RateLimitStoreError } from '../util/errors.js';
import { Signer } from './signer.js';

/** Raise it if `PackedCheck` changes, so that no instance misreads a reservation during a deploy. */
const FORMAT = '1';
const LIFETIME_MS = 3_600_000;
const MAX_KEPT = 10_000;
/** The prefix of the keys that mark settled reservations. No policy's keys begin like this. */
const SETTLED = '~settled:';
const UNSIGNED = 'unsigned';

type Parts = Pick<Engine, 'registry' | 'counters' | 'store' | 'fleet' | 'ledger' | 'recorder'>;
type Charges = Pick<TrackedDecision, 'checks' | 'metered'>;

/** A charged check as JSON. Other releases read it, so every field name stays, nested ones too. */
interface PackedCheck {
  readonly caller: string;
  readonly cost: number;
  readonly isMetered: boolean;
  /** The limits that were charged. The policy or the caller's plan may have changed since. */
  readonly rule: Rule;
  readonly receipt: Answer;
}

function pack({ checks, metered }: Charges): string {
  const packed = checks.map((check): PackedCheck => {
    const { fits, outcomes, blockedMs, at, generation, chargedAt, credits, stamp, source } = check;
    return {
      caller: check.identity.id,
      cost: check.cost,
      isMetered: metered.includes(check),
      rule: ruleLike(check.rule),
      receipt: { fits, outcomes, blockedMs, at, generation, chargedAt, credits, stamp, source },
    };
  });
  const json = JSON.stringify(packed, (key, value) => (key === 'algorithm' ? value.name : value));
  return deflateRawSync(json).toString('base64url');
}

function unpack(text: string, { registry, counters }: Parts): Charges {
  const json = inflateRawSync(Buffer.from(text, 'base64url')).toString();
  const packed: PackedCheck[] = JSON.parse(json, (key, value) => {
    if (key === 'algorithm') return registry.catalog.named(value);
    // JSON writes Infinity as null.
    return key === 'periods' ? Periods.fromJSON(value) : (value ?? Infinity);
  });
  const checks = packed.map(({ caller, cost, rule, receipt }) => {
    const { name } = registry.get(rule.policy, "The reservation's policy");
    const [binding] = registry.plainCall(name);
    const identity = Identity.fromId(caller) as Identity;
    const counter = counters.of(binding.prefix, identity);
    const check = new PolicyCheck(binding, identity, counter, rule, cost).answerAs({
      ...receipt,
      stamp: receipt.stamp ?? 0,
    });
    check.charged = true;
    check.isRecorded = true;
    return check;
  });
  return { checks, metered: checks.filter((_check, index) => packed[index].isMetered) };
}

/**
 * A reservation is a charge as signed text, which any instance can settle. Nothing is stored until
 * it is settled, and then only marks that make a second settlement change nothing, and fail.
 */
export class Reservations {
  private readonly signer: Signer;
  private readonly onlyOnce: Rule;
  /** Charges made without Redis. Only this instance's journal can refund them. By their reservation. */
  private readonly kept = new LRUCache<string, Charges>({ max: MAX_KEPT });

  constructor(@Inject(ENGINE) private readonly parts: Parts) {
    this.signer = new Signer(parts.fleet);
    const context = { catalog: parts.registry.catalog, algorithm: undefined, publicName: SETTLED };
    this.onlyOnce = ruleOf(SETTLED, parseLimits(`1/${LIFETIME_MS}ms`, SETTLED, context), MARK);
  }

  /** Fetches the signing key before an outage can begin. */
  async onApplicationBootstrap(): Promise<void> {
    await this.signer.key();
  }

  async issue({ checks, metered }: Charges): Promise<string> {
    const id = randomBytes(12).toString('base64url');
    const expiresAt = Math.floor(this.parts.fleet.clock()) + LIFETIME_MS;
    const charges = { checks: checks.filter((check) => check.charged), metered };
    await Promise.all(charges.checks.map(async (check) => this.parts.store.locate?.(check)));
    const signed = await this.signer.sign([FORMAT, id, expiresAt, pack(charges)].join('.'));
    // Without the signing key, the random id is the proof, and only this instance knows it.
    const reservation = signed ?? [FORMAT, id, expiresAt, UNSIGNED].join('.');
    if (!signed || charges.checks.some(({ source }) => source !== 'store'))
      this.kept.set(reservation, charges);
    return reservation;
  }

  async settle(given: unknown, cost: Costs): Promise<Decision> {
    const { registry, fleet, store, ledger } = this.parts;
    const reservation = typeof given === 'string' ? given.trim() : '';
    const kept = this.kept.get(reservation);
    const [format, id, expiresAt, packed] = reservation.split('.');
    if (!kept && packed !== UNSIGNED && !(await this.signer.verify(reservation)))
      throw new BadRequestException('The reservation is not valid. Send it as consume gave it.');
    if (format !== FORMAT || !(Number(expiresAt) > fleet.clock()))
      throw new GoneException('The reservation has expired, so the cost that it reserved stands.');
    if (!kept && packed === UNSIGNED)
      throw new RateLimitStoreError(
        'The instance that made this reservation had never reached Redis, so only it can settle it. Try again.',
      );
    const { checks, metered } = kept ?? unpack(packed, this.parts);
    const decision = new TrackedDecision(checks, undefined, { metered });
    const costs = actualCosts(registry, decision, cost);

    // Each counter takes the settlement once, by its id. The mark comes last, so that a failure can be retried.
    await this.askMark(id, (mark) => store.peek(mark));
    const settlements = costs.map(async ([check, actual]) =>
      ledger.settle(check, actual, undefined, {
        key: `${check.counter.key}${SETTLED}${id}`,
        ttlMs: LIFETIME_MS,
      }),
    );
    await Promise.all(settlements);
    await this.askMark(id, (mark) => store.consume([mark]));
    for (const [check, actual] of costs) this.parts.recorder.alertIfNearLimit(check, actual);
    decision.settled();
    return decision;
  }

  /** Throws unless the reservation's mark is still free. */
  private async askMark(id: string, ask: (mark: Check) => unknown): Promise<void> {
    const { hashSlot } = Identity.of('key', id);
    const mark = new Check(this.parts.counters.mark(SETTLED + id, hashSlot), this.onlyOnce, 1);
    await ask(mark);
    if (mark.source !== 'store')
      throw new RateLimitStoreError('Redis cannot be reached. Try again.');
    if (!mark.fits) throw new ConflictException('The reservation has been settled already.');
  }
}
