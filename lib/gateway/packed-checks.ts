import { Claim } from '../limiter/request/policy-check.js';
import type { Engine } from '../limiter/engine.js';
import type { Answer } from '../model/answer.js';
import { Identity } from '../model/identity.js';
import { ruleLike, type Rule } from '../model/limit.js';
import { Periods } from '../calendar/periods.js';
import { Level } from '../policy/binding.js';

interface Packed {
  readonly caller: string;
  readonly cost: number;
  readonly isMetered: boolean;
  /** The limits that were charged, whatever has become of the policy or the caller's plan since. */
  readonly rule: Rule;
  readonly receipt: Answer;
}

export interface Reserved {
  readonly claims: readonly Claim[];
  /** Those that a settlement corrects if it names no policy. */
  readonly metered: readonly Claim[];
}

function answerIn(claim: Claim): Answer {
  const { fits, outcomes, blockedMs, at, generation, chargedAt, credits, source } = claim;
  return { fits, outcomes, blockedMs, at, generation, chargedAt, credits, source };
}

/** Writes charged claims as JSON, so that another process can settle them. It holds no secret. */
export function pack({ claims, metered }: Reserved): string {
  const packed = claims.map((claim) => ({
    caller: claim.identity.id,
    cost: claim.cost,
    isMetered: metered.includes(claim),
    rule: ruleLike(claim.rule),
    receipt: answerIn(claim),
  }));
  return JSON.stringify(packed, (key, value) => (key === 'algorithm' ? value.name : value));
}

export function unpack(text: string, { registry, counters }: Engine): Reserved {
  const packed: Packed[] = JSON.parse(text, (key, value) => {
    if (key === 'algorithm') return registry.catalog.named(value);
    return key === 'periods' ? Periods.fromJSON(value) : (value ?? Infinity);
  });
  const claims = packed.map(({ caller, cost, rule, receipt }) => {
    const entry = registry.get(rule.policy, "The reservation's policy");
    const binding = { entry, prefix: entry.prefix, cost, level: Level.method };
    const identity = Identity.fromId(caller) as Identity;
    const counter = counters.of(entry.prefix, identity);
    const claim = new Claim(binding, identity, counter, rule, cost).answerAs(receipt);
    claim.charged = true;
    return claim;
  });
  return { claims, metered: claims.filter((_claim, index) => packed[index].isMetered) };
}
