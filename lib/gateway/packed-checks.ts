import { PolicyCheck } from '../limiter/request/policy-check.js';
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
  readonly checks: readonly PolicyCheck[];
  /** Those that a settlement corrects if it names no policy. */
  readonly metered: readonly PolicyCheck[];
}

function answerIn(check: PolicyCheck): Answer {
  const { fits, outcomes, blockedMs, at, generation, chargedAt, credits, source } = check;
  return { fits, outcomes, blockedMs, at, generation, chargedAt, credits, source };
}

/** Writes charged checks as JSON, so that another process can settle them. It holds no secret. */
export function pack({ checks, metered }: Reserved): string {
  const packed = checks.map((check) => ({
    caller: check.identity.id,
    cost: check.cost,
    isMetered: metered.includes(check),
    rule: ruleLike(check.rule),
    receipt: answerIn(check),
  }));
  return JSON.stringify(packed, (key, value) => (key === 'algorithm' ? value.name : value));
}

export function unpack(text: string, { registry, counters }: Engine): Reserved {
  const packed: Packed[] = JSON.parse(text, (key, value) => {
    if (key === 'algorithm') return registry.catalog.named(value);
    return key === 'periods' ? Periods.fromJSON(value) : (value ?? Infinity);
  });
  const checks = packed.map(({ caller, cost, rule, receipt }) => {
    const entry = registry.get(rule.policy, "The reservation's policy");
    const binding = { entry, prefix: entry.prefix, cost, level: Level.method };
    const identity = Identity.fromId(caller) as Identity;
    const counter = counters.of(entry.prefix, identity);
    const check = new PolicyCheck(binding, identity, counter, rule, cost).answerAs(receipt);
    check.charged = true;
    return check;
  });
  return { checks, metered: checks.filter((_check, index) => packed[index].isMetered) };
}
