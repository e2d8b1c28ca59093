// A list gives only a caller's id. This finds what else its requests bring: a key, an org, a plan.
import type { Caller, CallerFacts } from '../callers/caller.js';
import { GivenCaller } from '../callers/given-caller.js';
import type { Engine } from '../limiter/engine.js';
import { Identity, idOf, type CallerInfo } from '../model/identity.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { Report, ReportedPlanDetails, TopCaller } from '../telemetry/report.js';

type Parts = Pick<Engine, 'config' | 'callers' | 'plans'>;

/** A caller as the statistics know it from its latest request. */
type Sighting = Omit<TopCaller, 'count'>;

export interface PlanOrTier extends ReportedPlanDetails {
  /** It comes from the caller's latest request, and may have changed since. */
  readonly isFromRequest?: boolean;
  readonly warning?: string;
}

const FACT_OF_KIND = { user: 'user', org: 'org', apiKey: 'account' } as const;
const PLAN_FAILED =
  "The app's look-up of its plan or tier has failed, so its real limits may differ.";
const PLAN_UNKNOWN =
  'No tier or plan was found for it, and no recent request tells of one. If that comes with its key, look the key up.';

/** Where a caller is among the top callers or near a limit: under one policy, or under any. */
function sightingsOf({ policies, nearLimit }: Report, id: string, name?: string): Sighting[] {
  const isWanted = ({ policy }: { policy: string }): boolean => (name ?? policy) === policy;
  const ranked = policies
    .filter(isWanted)
    .flatMap((top) => [...top.byRequests, ...top.byRefusals, ...top.byShadowRefusals]);
  const alerted = nearLimit.filter(isWanted).map((alert) => ({ ...alert, ...alert.caller }));
  return [...ranked, ...alerted].filter((sighting) => sighting.id === id);
}

/** Names a caller as its own requests would, as far as this instance can tell. */
export async function completed(
  named: Caller,
  report: Report,
  { callers }: Parts,
): Promise<Caller> {
  const { label, tier, account, ...facts } = named as Partial<CallerInfo> & CallerFacts;
  const id = account === undefined ? facts.id : idOf('apiKey', String(account));
  const kind = typeof id === 'string' ? Identity.fromId(id)?.kind : undefined;
  if (!id || (kind !== 'user' && kind !== 'org' && kind !== 'apiKey')) return named;

  const byKey = { apiKey: callers.accounts.latestOf(id)?.key, tier };
  const verified = await callers.accounts.of(new GivenCaller(byKey, callers));
  if (verified?.identity.id === id) return byKey;

  // A hashed id has lost its text, but a label may be that text.
  const sightings = sightingsOf(report, id);
  const labels = [account, label, ...sightings.map((sighting) => sighting.label)];
  const text = labels.find((one) => one !== undefined && idOf(kind, String(one)) === id);
  if (text === undefined) return named;
  const org = kind === 'apiKey' ? sightings.find((sighting) => sighting.org)?.org : undefined;
  return { org, ...(account === undefined ? {} : facts), [FACT_OF_KIND[kind]]: text, tier };
}

/**
 * A tier or plan may depend on the request, so the latest request comes before a new look-up, unless
 * the app has said with `refresh` that the caller has changed.
 */
export async function planOrTierOf(
  entry: PolicyEntry,
  caller: GivenCaller,
  report: Report,
  { config, callers, plans }: Parts,
): Promise<PlanOrTier> {
  const identity = await caller.identityUnder({ entry });
  const [seen] = sightingsOf(report, identity.id, entry.name);
  const country = caller.country() ?? seen?.country;
  if (!entry.current.hasTiers && !entry.current.plan) return { country };

  const { tier = caller.tier, plan, lookups } = await plans.find(entry, caller, identity);
  const found = { tier, plan: plan?.text, country };
  const hasFailed = lookups.some(({ failed }) => failed);
  if (caller.tier === undefined && (seen?.tier ?? seen?.plan)) {
    const lacksKey = identity.isHashed && !identity.ownKey && caller.apiKey() === undefined;
    const readsRequest = seen.tier !== undefined && (config.identify.tier?.length ?? 0) > 1;
    const canTell = !hasFailed && (plan || (!readsRequest && (tier || !lacksKey)));
    const isRefreshed = callers.refreshes.anySince(0, [identity.id, ...(await caller.ids())]);
    if (!canTell || !isRefreshed) {
      const isFromRequest = seen.tier !== tier || seen.plan !== found.plan;
      return { tier: seen.tier, plan: seen.plan, country, isFromRequest };
    }
  }
  if (hasFailed) return { ...found, warning: PLAN_FAILED };
  const isKnown = tier ?? plan ?? seen ?? caller.apiKey() ?? identity.kind === 'ip';
  return isKnown ? found : { country, warning: PLAN_UNKNOWN };
}
