// Finds all the policies of one customer.
import type { Caller, CallerFacts } from '../callers/caller.js';
import { GivenCaller } from '../callers/given-caller.js';
import type { Engine } from '../limiter/engine.js';
import { RateLimitConfigError } from '../util/errors.js';
import { idOf, type CallerInfo } from '../model/identity.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import { standingUnder, type Standing } from './standing.js';

export interface Customer {
  /** In milliseconds since the epoch, on the store's clock. */
  readonly at: number;
  readonly standings: Standing[];
  readonly warnings: string[];
}

const FACT_OF_KIND = { user: 'user', org: 'org', apiKey: 'account' } as const;

/** Look-ups go by a caller's text. A hashed id has lost that, but its label may be it. */
function withText(caller: Caller): Caller {
  const { id, label, tier } = caller as Partial<CallerInfo> & CallerFacts;
  const named = Object.entries(FACT_OF_KIND).find(
    ([kind]) => typeof label === 'string' && idOf(kind as CallerInfo['kind'], label) === id,
  );
  return named ? { [named[1]]: label, tier } : caller;
}

async function doubtOfKey({ callers }: Engine, caller: GivenCaller): Promise<string | undefined> {
  const lookup = callers.accounts.lookUp(caller);
  if (!lookup || (await lookup.value)) return undefined;
  return lookup.failed
    ? 'The app could not check this API key just now.'
    : 'The app does not know this API key. Requests with it are counted as if they had no key.';
}

/** @param first A policy to show first, even if it counts the caller together with others. */
export async function customerOf(
  engine: Engine,
  named: Caller,
  first?: PolicyEntry,
): Promise<Customer> {
  const given = withText(named);
  const caller = new GivenCaller(given, engine.callers);
  const at = engine.fleet.clock();
  const doubt = await doubtOfKey(engine, caller);
  if (doubt) return { at, standings: [], warnings: [doubt] };
  if (!first && caller.country() === undefined) await caller.ids();

  const report = await engine.telemetry.report();
  const ifItConcerns = async (entry: PolicyEntry): Promise<Standing[]> => {
    const standing = await standingUnder(engine, entry, given, report);
    const { kind } = standing.caller;
    if (entry === first) return [standing];
    if (kind === 'global' || kind === 'server') return [];
    if (kind === 'country') return caller.country() === undefined ? [] : [standing];
    const isInUse = standing.override || standing.limits.some(({ used }) => used > 0);
    return isInUse || (!entry.context.inline && (await caller.isCountedBy(entry)))
      ? [standing]
      : [];
  };
  const entries = new Set([...(first ? [first] : []), ...engine.registry.all]);
  const found = [...entries].map((entry) =>
    ifItConcerns(entry).catch((error: unknown) => {
      // A policy that finds nothing in the caller to count by is none of this customer's.
      if (error instanceof RateLimitConfigError && entry !== first) return [];
      throw error;
    }),
  );
  const standings = (await Promise.all(found)).flat();
  return {
    at,
    standings,
    warnings: standings.length > 0 ? [] : ['No policy counts such a caller.'],
  };
}
