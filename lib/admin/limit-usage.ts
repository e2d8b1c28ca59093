// What the page shows an operator who has a number to choose.
import type { RateLimitStats } from '../limiter/api/rate-limit-stats.js';
import { estimate, rateText, suggestion } from '../limiter/api/what-if.js';
import type { Policy } from '../policy/policy.js';
import { loggedLimits } from '../telemetry/usage-log.js';

/** 1, 2, 5, 10 and so on up to the quota, and then the quota itself. */
function levelsUpTo(quota: number): number[] {
  const decades = Array.from(String(quota), (_, power) => 10 ** power);
  const round = decades.flatMap((decade) => [decade, 2 * decade, 5 * decade]);
  return [...round.filter((level) => level < quota), quota];
}

/** For each limit of a tier, how many callers have reached each level on the way to it. */
export async function usagePlots(
  stats: RateLimitStats,
  policy: string,
  tier?: string,
): Promise<object[]> {
  return (await stats.usageOf(policy, { tier })).map(({ limit, usage }) => {
    const levels = levelsUpTo(limit.quota);
    const found = levels.map((level) => usage.callersAt(level));
    // Whoever has reached a level has passed the lower ones, though an estimate may skip them.
    const callers = found.map((_count, at) => Math.max(...found.slice(at)));
    return {
      ...suggestion(usage, limit),
      rate: rateText(limit),
      since: usage.since,
      levels,
      callers,
    };
  });
}

/** What each limit that a change lowers or adds would have refused. One without figures has only its rate. */
export async function refusalsUnder(
  stats: RateLimitStats,
  present: Policy,
  next: Policy,
): Promise<object[]> {
  const startsEnforcing = present.mode !== 'enforce' && next.mode === 'enforce';
  const byTier = [undefined, ...next.tierNames].map(async (tier) => {
    const hasFigures = tier === undefined || present.tierNames.includes(tier);
    const known = hasFigures ? await stats.usageOf(present.context.name, { tier }) : [];
    return loggedLimits(next, tier).flatMap((limit) => {
      const found = known.find((own) => own.limit.window === limit.window);
      const gain = found ? limit.quota - found.limit.quota : -1;
      if (limit.soft || gain > 0 || (gain === 0 && !startsEnforcing)) return [];
      return { tier, rate: rateText(limit), ...(found && estimate(found.usage, limit.quota)) };
    });
  });
  return (await Promise.all(byTier)).flat();
}
