// The part of a quota that one instance may use during an outage. With 1 for `instances`, that is all of it.
import { NEVER_EXPIRES } from '../../../model/credits.js';
import { ruleLike, withQuota, type Limit, type Rule } from '../../../model/limit.js';
import type { Counter } from '../../counters/counter.js';
import { Field, LIMIT_SIZE } from '../../counters/last-answer.js';
import { Account } from '../../memory/account.js';
import { blockedFor, withHold } from '../../memory/blocks.js';
import { blankSegment, toList, withUsage, type Segment } from '../../memory/segments.js';

function shareOf(amount: number, instances: number): number {
  return Math.min(amount, Math.max(1, Math.floor(amount / instances)));
}

export function shareOfRule(rule: Rule, instances: number): Rule {
  // Past usage is kept in Redis alone, which gets it by write-back.
  if (instances === 1 && !rule.keepMs) return rule;
  const limits = rule.limits.map((limit) =>
    withQuota(limit, shareOf(limit.quota, instances), shareOf(limit.burst, instances)),
  );
  return ruleLike(rule, { limits, keepMs: 0 });
}

/**
 * A segment that holds `used` at time `at`. It is backdated to expire when Redis's does, unless
 * that frees quota.
 */
function segmentHolding(limit: Limit, used: number, resetMs: number, at: number): Segment {
  const blank = blankSegment(limit.id);
  const fresh = withUsage(blank, limit, at, used);
  const age = Math.max(0, fresh.expiresAt - at - resetMs);
  const backdated = withUsage(blank, limit, at - age, used);
  return withUsage(backdated, limit, at, 0).remaining <= fresh.remaining ? backdated : fresh;
}

/** Starts a counter's in-process count with this instance's share of what Redis last said was left. */
export function startFromLastAnswer(counter: Counter, instances: number): void {
  const { lastAnswer: last, lastRule: rule, lastCredits: credits } = counter;
  if (!last || !rule) return;
  const segments = shareOfRule(rule, instances).limits.map((share, position) => {
    const offset = position * LIMIT_SIZE;
    const left = shareOf(rule.limits[position].burst - last[Field.used + offset], instances);
    const limit = { ...share, provisional: false };
    return segmentHolding(limit, limit.burst - left, last[Field.resetMs + offset], last[Field.at]);
  });
  counter.generation = last[Field.generation];
  counter.segments = toList([...segments, ...(last.streaks ?? [])]);
  const [at, blockedMs] = [last[Field.at], last[Field.blockedMs]];
  // A trial accounts for its own block.
  if (blockedMs > blockedFor(counter.segments, rule, at))
    counter.segments = withHold(counter.segments, at + blockedMs, rule.blockMs === 0, at);
  if (!credits) return;
  const amount = shareOf(credits.left, instances);
  const lots = amount > 0 ? [{ expiresAt: NEVER_EXPIRES, amount }] : [];
  const limit = rule.limits[rule.credited];
  const account = new Account({ lots, expiresAt: NEVER_EXPIRES }, at);
  account.owe(limit?.quota === 0 ? 'lasting' : 'overrun', credits.debt, at, NEVER_EXPIRES);
  account.countCredits(limit, at, credits.used);
  counter.account = account.state;
}
