// Rules that take the place of a caller's own for a while, and must leave its books as they are.
import { MAX_COUNT } from '../algorithms/arithmetic.js';
import { NO_RULE, ruleLike, ruleOf, withQuota, type Limit, type Rule } from '../model/limit.js';
import { isCalendar } from './parse/limits.js';
import type { Policy, RuleChoice } from './policy.js';

/** The windows that a plan or tier which is not known most likely bills by. */
const ANY_CALENDAR = JSON.stringify(['1/calendar-month', '1/calendar-day']);

/** Checks have to share a rule, so each is made once. */
function once<Made>(make: (rule: Rule) => Made): (rule: Rule) => Made {
  const made = new WeakMap<Rule, Made>();
  return (rule) => {
    if (!made.has(rule)) made.set(rule, make(rule));
    return made.get(rule) as Made;
  };
}

function inOwnPeriods(limit: Limit, own: Rule): Limit {
  const periods = limit.periods ?? own.limits.find(({ id }) => id === limit.id)?.periods;
  return periods === limit.periods ? limit : { ...limit, periods };
}

function creditedWindow({ limits, credited }: Rule): number {
  return limits[credited]?.window ?? 0;
}

function combine(override: Rule, own: Rule): RuleChoice {
  const limits = override.limits.map((limit) => inOwnPeriods(limit, own));
  const counting = own.limits
    .filter((limit) => isCalendar(limit) && !limits.some(({ id }) => id === limit.id))
    .map((limit) => withQuota(limit, MAX_COUNT, MAX_COUNT));
  if (limits.length + counting.length === 0) return 'unlimited';
  const base = override === NO_RULE ? { outage: 'allow' as const } : override;
  const unshown = override.unshown + counting.length;
  const rule = ruleOf(own.policy, [...limits, ...counting], { ...base, unshown });
  // Credits were bought to extend a quota, and a brake with a shorter window is none.
  return creditedWindow(rule) < creditedWindow(own) ? { ...rule, credited: -1 } : rule;
}

const combined = once((own) => once((override) => combine(override, own)));

/** An override, under which the caller's own calendar quotas keep their dates and go on counting. */
export function standingIn(override: RuleChoice, own: RuleChoice): RuleChoice {
  if (override === 'deny' || typeof own === 'string') return override;
  return combined(own)(override === 'unlimited' ? NO_RULE : override);
}

/** For a rule that may not be the caller's own: it spends no credits, and sets no billing date. */
export const provisional = once((rule) =>
  ruleLike(rule, {
    limits: rule.limits.map((limit) => ({ ...limit, provisional: true })),
    credited: -1,
  }),
);

const withoutBlock = once((rule) => ruleLike(rule, { blockMs: 0 }));

/** Nothing that is decided while a look-up fails may outlast that. */
export function whileUnsure(ruleChoice: RuleChoice, policy: Policy): RuleChoice {
  const counting = standingIn(ruleChoice, policy.overriddenBy(ANY_CALENDAR));
  return typeof counting === 'string' ? counting : provisional(withoutBlock(counting));
}
