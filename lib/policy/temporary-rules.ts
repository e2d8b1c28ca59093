// Rules that replace a caller's own for a while. They must not disturb its billing period or credits.
// Each is memoized, since stores compare rules by reference.
import { MAX_COUNT } from '../algorithms/arithmetic.js';
import { UTC_YEARS } from '../calendar/periods.js';
import { DAY_MS } from '../calendar/time-zone.js';
import {
  isCalendar,
  longestIn,
  NO_RULE,
  ruleLike,
  ruleOf,
  withQuota,
  type Limit,
  type Rule,
} from '../model/limit.js';
import { billedIn } from '../model/usage-row.js';
import { memoize } from '../util/caches.js';
import type { Policy, RuleChoice } from './policy.js';

/** The windows that an unknown plan or tier most likely bills by. */
const ANY_CALENDAR = JSON.stringify(['1/calendar-month', '1/calendar-day', '1/calendar-year']);
const USUAL_CALENDAR = JSON.stringify('1/calendar-month');

function inOwnPeriods(limit: Limit, own: Rule): Limit {
  const named = limit.periods === UTC_YEARS ? undefined : limit.periods;
  const periods = named ?? own.limits.find(({ id }) => id === limit.id)?.periods ?? limit.periods;
  return withQuota(limit, limit.quota, limit.burst, periods);
}

/** Whether an override's longest limit gives nothing, or less over time than the caller's own. */
export function isLower(override: RuleChoice, own: RuleChoice): boolean {
  if (typeof override === 'string' || typeof own === 'string' || override.credited < 0)
    return false;
  const { quota, window } = override.limits[override.credited];
  const usual = own.limits[own.credited];
  return usual !== undefined && (quota === 0 || quota / window < usual.quota / usual.window);
}

function combine(override: Rule, own: Rule): RuleChoice {
  const limits = override.limits.map((limit) => inOwnPeriods(limit, own));
  const paid = own.limits[own.credited];
  // Slowing a caller down must not make its use free, so a prepaid or soft limit stays.
  const isThrottle = limits.length > 0 && limits.every(({ window }) => window < DAY_MS);
  const staysPaid = isThrottle && paid?.window >= DAY_MS && (paid.quota === 0 || paid.soft);
  if (staysPaid) limits.push(paid);
  const countOnly = own.limits
    .filter((limit) => isCalendar(limit) && !limits.some(({ id }) => id === limit.id))
    .map((limit) => withQuota(limit, MAX_COUNT, MAX_COUNT));
  const all = [...limits, ...countOnly];
  if (all.length === 0) return 'unlimited';
  const base = override === NO_RULE ? { outage: 'allow' as const, keepMs: own.keepMs } : override;
  const billed = all.findIndex(({ id }) => id === own.limits[billedIn(own)]?.id);
  const unshown = override.unshown + countOnly.length;
  const rule = ruleOf(own.policy, all, {
    ...base,
    unshown,
    billed: billed < 0 ? undefined : billed,
  });
  if (staysPaid) return { ...rule, credited: limits.length - 1 };
  // Credits were bought for the caller's own quota, so they lift neither a lower one nor a shorter window.
  const isShorter = !(limits[override.credited]?.window >= (paid?.window ?? 0));
  return { ...rule, credited: isShorter || isLower(override, own) ? -1 : override.credited };
}

const withoutCredits = memoize((rule: Rule) => ruleLike(rule, { credited: -1 }));
const combined = memoize((own: Rule) => memoize((override: Rule) => combine(override, own)));

/** An override's rule. The caller's own calendar limits keep their dates, and count without refusing. */
export function underOverride(override: RuleChoice, own: RuleChoice): RuleChoice {
  if (own === 'unlimited' && typeof override !== 'string') return withoutCredits(override);
  if (override === 'deny' || typeof own === 'string') return override;
  return combined(own)(override === 'unlimited' ? NO_RULE : override);
}

/** Marks a rule that may not be the caller's own. It spends no credits, sets no billing date, and leaves no block. */
export const provisional = memoize((rule: Rule) => {
  const limits = rule.limits.map((limit) => ({ ...limit, provisional: true }));
  return ruleLike(rule, { limits, credited: -1 });
});

export const withoutPastUsage = memoize((rule: Rule) => ruleLike(rule, { keepMs: 0 }));

/** The rule of an unlimited caller whose usage is kept. It shows and refuses nothing. */
export function onlyCounting(policy: Policy): Rule {
  return provisional(underOverride('unlimited', policy.overriddenBy(USUAL_CALENDAR)) as Rule);
}

const asUnsure = memoize((rule: Rule) => {
  const billed = longestIn(rule.limits.slice(0, rule.limits.length - rule.unshown), true);
  return ruleLike(rule, { blockMs: 0, blocks: undefined, unsure: true, billed });
});

/** The rule while a caller's plan or tier cannot be looked up. None of its effects outlasts the failure. */
export function whileUnsure(ruleChoice: RuleChoice, policy: Policy): RuleChoice {
  const counting = underOverride(ruleChoice, policy.overriddenBy(ANY_CALENDAR));
  return typeof counting === 'string' ? counting : provisional(asUnsure(counting));
}
