// Rules that replace a caller's own for a while. They must not disturb its billing period or credits.
// Each is memoized, since stores compare rules by reference.
import { MAX_COUNT } from '../algorithms/arithmetic.js';
import { NO_RULE, ruleLike, ruleOf, withQuota, type Limit, type Rule } from '../model/limit.js';
import { memoize } from '../util/caches.js';
import { isCalendar } from './parse/limits.js';
import type { Policy, RuleChoice } from './policy.js';

/** The windows that an unknown plan or tier most likely bills by. */
const ANY_CALENDAR = JSON.stringify(['1/calendar-month', '1/calendar-day']);

function inOwnPeriods(limit: Limit, own: Rule): Limit {
  const periods = limit.periods ?? own.limits.find(({ id }) => id === limit.id)?.periods;
  return withQuota(limit, limit.quota, limit.burst, periods);
}

function creditedWindow({ limits, credited }: Rule): number {
  return limits[credited]?.window ?? 0;
}

function combine(override: Rule, own: Rule): RuleChoice {
  const limits = override.limits.map((limit) => inOwnPeriods(limit, own));
  const countOnly = own.limits
    .filter((limit) => isCalendar(limit) && !limits.some(({ id }) => id === limit.id))
    .map((limit) => withQuota(limit, MAX_COUNT, MAX_COUNT));
  if (limits.length + countOnly.length === 0) return 'unlimited';
  const base = override === NO_RULE ? { outage: 'allow' as const } : override;
  const unshown = override.unshown + countOnly.length;
  const rule = ruleOf(own.policy, [...limits, ...countOnly], { ...base, unshown });
  // Credits were bought for the caller's own quota, so they do not lift a shorter window.
  return creditedWindow(rule) < creditedWindow(own) ? { ...rule, credited: -1 } : rule;
}

const combined = memoize((own: Rule) => memoize((override: Rule) => combine(override, own)));

/** An override's rule. The caller's own calendar limits keep their dates, and count without refusing. */
export function underOverride(override: RuleChoice, own: RuleChoice): RuleChoice {
  if (override === 'deny' || typeof own === 'string') return override;
  return combined(own)(override === 'unlimited' ? NO_RULE : override);
}

/** Marks a rule that may not be the caller's own. It spends no credits, and sets no billing date. */
export const provisional = memoize((rule: Rule) => {
  const limits = rule.limits.map((limit) => ({ ...limit, provisional: true }));
  return ruleLike(rule, { limits, credited: -1 });
});

const withoutBlock = memoize((rule: Rule) => ruleLike(rule, { blockMs: 0 }));

/** The rule while a caller's plan or tier cannot be looked up. None of its effects outlasts the failure. */
export function whileUnsure(ruleChoice: RuleChoice, policy: Policy): RuleChoice {
  const counting = underOverride(ruleChoice, policy.overriddenBy(ANY_CALENDAR));
  return typeof counting === 'string' ? counting : provisional(withoutBlock(counting));
}
