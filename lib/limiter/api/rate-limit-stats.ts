import type { StoreStatus } from '../../model/fleet.js';
import type { Limit } from '../../model/limit.js';
import type { OverloadStatus } from '../../overload/status.js';
import { tierName } from '../../policy/parse/policy-fields.js';
import { limitText } from '../../policy/plan.js';
import type { LimitOptions } from '../../policy/policy-options.js';
import type { Report, TopCallers } from '../../telemetry/report.js';
import type { UsageHistogram } from '../../telemetry/usage-histogram.js';
import { loggedLimits } from '../../telemetry/usage-log.js';
import { mistake, redisDidNot } from '../../util/errors.js';
import { parseFields } from '../../util/parse-values.js';
import type { Engine } from '../engine.js';
import { requireNoMore } from './arguments.js';
import {
  estimate,
  rateText,
  suggestion,
  windowText,
  type Suggestion,
  type WhatIf,
} from './what-if.js';

type Parts = Pick<Engine, 'registry' | 'telemetry' | 'shedder' | 'fleet' | 'owed'>;

/** The last five minutes across all instances, and the state of the store. */
export interface StatsSnapshot extends Report {
  /** In milliseconds since the epoch, on the store's clock. */
  readonly at: number;
  readonly status: StoreStatus;
  readonly instances: number;
  /** The entries that this instance's journal has yet to write back to Redis. */
  readonly owed: number;
}

/** Options of `whatIf` and `suggest`. */
export interface TierOption {
  /** Default: the callers who get the policy's own `limit`. */
  tier?: string;
}

function noWindow(policy: string, options: TierOption | undefined): string {
  const owner = options?.tier ? `the tier '${options.tier}' of '${policy}'` : `'${policy}'`;
  return `${owner} has no sliding or fixed window`;
}

/** Who is calling and who is being refused. Other instances' figures are a few seconds old. */
export class RateLimitStats {
  /** @internal */
  constructor(private readonly parts: Parts) {}

  /** The twenty busiest and the twenty most refused callers of a policy, over five minutes. */
  async topCallers(policy: string, ...more: []): Promise<TopCallers> {
    requireNoMore('topCallers', more);
    const { name } = this.parts.registry.get(policy);
    const activity = (await this.parts.telemetry.report()).policies.find(
      (candidate) => candidate.policy === name,
    );
    const { byRequests = [], byRefusals = [], byShadowRefusals = [] } = activity ?? {};
    return { byRequests, byRefusals, byShadowRefusals };
  }

  /** How this instance is coping with its load. Nothing without the `overload` option. */
  overload(): OverloadStatus | undefined {
    return this.parts.shedder?.status();
  }

  /** Traffic, top callers and near-limit alerts, for every policy that has been in use. */
  async snapshot(...more: []): Promise<StatsSnapshot> {
    requireNoMore('snapshot', more);
    const report = await this.parts.telemetry.report();
    const { clock, status, instances } = this.parts.fleet;
    return { at: clock(), status, instances, owed: this.parts.owed(), ...report };
  }

  /** What a lower quota for one of a policy's windows would have done on all instances over the last day. */
  async whatIf(policy: string, limit: LimitOptions, options?: TierOption): Promise<WhatIf> {
    const { current } = this.parts.registry.get(policy);
    const { ruleChoice } = current.parsedPlan(limitText(limit), 'The limit');
    const [tried, second] = typeof ruleChoice === 'string' ? [] : ruleChoice.limits;
    if (!tried || second || tried.concurrent)
      throw mistake('The limit', limit, "give one rate, such as '300/h'.");
    const inShadow = `add a policy { by, limit: '${rateText(tried)}', mode: 'shadow' } beside '${policy}', and ask about that one.`;
    const [found] = await this.usageOf(policy, options, tried.window);
    if (!found) {
      const fix = `${noWindow(policy, options)} of ${windowText(tried)}. To get one, ${inShadow}`;
      throw mistake('The limit', limit, fix);
    }
    const { limit: own, usage } = found;
    if (tried.quota > own.quota && !own.soft && usage.callersAt(own.quota) > 0) {
      const fix = `usage stops at the present ${rateText(own)}, which callers reach. To see past it, ${inShadow}`;
      throw mistake('The limit', limit, fix);
    }
    return estimate(usage, tried.quota);
  }

  /** For each of a policy's windows: what callers have used over the last day, and a limit to suit. */
  async suggest(policy: string, options?: TierOption): Promise<Suggestion[]> {
    const found = await this.usageOf(policy, options);
    if (found.length > 0) return found.map(({ usage, limit }) => suggestion(usage, limit));
    const fix = `${noWindow(policy, options)}. Add a policy with a high limit and mode: 'shadow' beside it, and ask about that one.`;
    throw mistake('The policy', policy, fix);
  }

  /** @internal */
  async usageOf(
    policy: string,
    options: TierOption = {},
    window?: number,
  ): Promise<{ limit: Limit; usage: UsageHistogram }[]> {
    const { name, current } = this.parts.registry.get(policy);
    const { enabled, usage } = this.parts.telemetry;
    if (!enabled) throw mistake('telemetry', false, 'whatIf and suggest need it. Turn it on.');
    const given =
      parseFields(options, 'the options of whatIf and suggest', ['tier']).tier ?? undefined;
    const tier = current.tierNames.find((known) => known === tierName(given));
    if (tier === undefined && given !== undefined) {
      const tiers = current.tierNames.join(', ') || 'none';
      throw mistake(
        'The tier',
        given,
        `the tiers of '${name}' are: ${tiers}. Leave it out for the policy's own limit.`,
      );
    }
    const limits = loggedLimits(current, tier).filter(
      (limit) => !window || limit.window === window,
    );
    const reads = limits.map(async (limit) => ({
      limit,
      usage: await usage.read(name, tier, limit),
    }));
    return Promise.all(reads).catch(redisDidNot('give the usage of the last day'));
  }
}
