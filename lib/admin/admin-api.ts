import type { Caller } from '../callers/caller.js';
import type { Decision } from '../model/decision.js';
import type { Engine } from '../limiter/engine.js';
import {
  RateLimitPolicies,
  type HistoryQuery,
  type OverrideInfo,
  type OverrideOptions,
  type PolicyInfo,
} from '../limiter/api/rate-limit-policies.js';
import { RateLimitStats, type StatsSnapshot } from '../limiter/api/rate-limit-stats.js';
import { RateLimiter } from '../limiter/api/rate-limiter.js';
import type { Identity } from '../model/identity.js';
import { ignore } from '../util/maybe-promise.js';
import type { OverloadStatus } from '../overload/status.js';
import type { HistoryEntry, OverrideState } from '../policy/history.js';
import { optional, parseFields } from '../policy/parse/values.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import { parseCaller, type Fields } from '../nest/guarded/requests.js';
import { customerOf, type Customer } from './customer.js';
import { whyNoEffect } from './no-effect.js';
import { Operator } from './operator.js';
import type { RateLimitAdminOptions } from './options.js';
import {
  makeChange,
  previewChange,
  expectedOverride,
  requireUnchanged,
  type PolicyAction,
  type Preview,
} from './policy-changes.js';

const MAX_LISTED_OVERRIDES = 200;
const LATEST_ENTRIES = 50;

type LookedUp = Awaited<ReturnType<RateLimitPolicies['lookUp']>> & {
  policy: string;
  decision: Decision;
};

interface OverrideList {
  overrides: (OverrideInfo & { policy: string; noEffect: string | undefined })[];
  /** There are more than are listed. */
  more: boolean;
}

interface Overview extends OverrideList {
  stats: StatsSnapshot;
  policies: PolicyInfo[];
  overload: OverloadStatus | undefined;
  /** Absent while Redis cannot give it. */
  history: HistoryEntry[] | void;
}

/** What each route of the JSON API does. A change answers with how things stand after it. */
export class AdminApi {
  private readonly limiter: RateLimiter;
  private readonly policies: RateLimitPolicies;
  private readonly statistics: RateLimitStats;

  constructor(
    private readonly engine: Engine,
    private readonly author: RateLimitAdminOptions['author'],
  ) {
    this.limiter = new RateLimiter(engine);
    this.policies = new RateLimitPolicies(engine);
    this.statistics = new RateLimitStats(engine);
  }

  operatorOf(request: object, response: unknown): Operator {
    return new Operator(this.engine, request, response, this.author);
  }

  /** All that the page shows, in one request, since edge policies count each. */
  async overview(): Promise<Overview> {
    const isUp = this.engine.fleet.status.state === 'up';
    const [stats, history] = await Promise.all([
      this.stats(),
      isUp ? this.policies.history({ max: LATEST_ENTRIES }).catch(ignore) : undefined,
    ]);
    const overload = this.statistics.overload();
    return {
      stats,
      history,
      overload,
      policies: this.listPolicies(),
      ...this.listOverrides(undefined),
    };
  }

  stats(): Promise<StatsSnapshot> {
    return this.statistics.snapshot();
  }

  listPolicies(): PolicyInfo[] {
    return this.policies.list();
  }

  listOverrides(only: unknown): OverrideList {
    const { registry } = this.engine;
    const found: OverrideList['overrides'] = [];
    for (const entry of only === undefined ? registry.all : [registry.get(only as string)]) {
      const policy = entry.name;
      for (const info of this.policies.overrides(policy, MAX_LISTED_OVERRIDES + 1 - found.length))
        found.push({ policy, ...info, noEffect: whyNoEffect(this.engine, entry, info.caller) });
    }
    return {
      overrides: found.slice(0, MAX_LISTED_OVERRIDES),
      more: found.length > MAX_LISTED_OVERRIDES,
    };
  }

  history(body: Fields): Promise<HistoryEntry[]> {
    const caller = optional(body.caller, parseCaller);
    return this.policies.history({ ...(body as HistoryQuery), caller });
  }

  previewPolicy(body: Fields, operator: Operator): Promise<Preview> {
    const action = body.changes === undefined ? 'restore' : 'set';
    return previewChange(this.policyIn(body, ['changes']), action, body.changes, operator);
  }

  async changePolicy(
    action: PolicyAction,
    body: Fields,
    operator: Operator,
  ): Promise<PolicyInfo | undefined> {
    const entry = this.policyIn(body, [
      'expected',
      'note',
      ...(action === 'set' ? ['changes'] : []),
    ]);
    await makeChange(this.engine, entry, action, body, operator);
    return this.policies.list().find(({ name }) => name === entry.name);
  }

  customer(body: Fields): Promise<Customer> {
    const { policy, caller } = parseFields(body, 'the body', ['policy', 'caller']);
    const first = optional(policy, (name) => this.engine.registry.get(name as string));
    return customerOf(this.engine, parseCaller(caller), first);
  }

  lookUp(body: Fields): Promise<LookedUp> {
    return this.onCaller(body, []);
  }

  reset(body: Fields, operator: Operator): Promise<LookedUp> {
    return this.onCaller(body, ['note'], async (policy, caller) =>
      this.limiter.reset(policy, caller, await operator.sign(body.note)),
    );
  }

  setOverride(body: Fields, operator: Operator): Promise<LookedUp> {
    const options = { limit: body.limit, for: body.for } as OverrideOptions;
    return this.onCaller(body, ['limit', 'for', 'expected', 'note'], async (policy, caller) =>
      this.changeOverride(
        body,
        operator,
        ...(await this.policies.draftOverride(policy, caller, options)),
      ),
    );
  }

  removeOverride(body: Fields, operator: Operator): Promise<LookedUp> {
    return this.onCaller(body, ['expected', 'note'], async (policy, caller) =>
      this.changeOverride(body, operator, ...(await this.policies.find(policy, caller))),
    );
  }

  private async changeOverride(
    { expected, note }: Fields,
    operator: Operator,
    entry: PolicyEntry,
    identity: Identity,
    override?: OverrideState,
  ): Promise<void> {
    const seen = expectedOverride(expected);
    const requirePageKept = await operator.lockOutCheck(entry);
    requirePageKept({ identity, override });
    await this.engine.live.changeOverride(
      entry,
      identity,
      override,
      await operator.sign(note),
      (before) => requireUnchanged(before, seen),
    );
  }

  private policyIn(body: Fields, otherFields: string[]): PolicyEntry {
    const { policy } = parseFields(body, 'the body', ['policy', ...otherFields]);
    return this.engine.registry.get(policy as string);
  }

  private async onCaller(
    body: Fields,
    otherFields: string[],
    act?: (policy: string, caller: Caller) => Promise<void>,
  ): Promise<LookedUp> {
    const policy = this.policyIn(body, ['caller', ...otherFields]).name;
    const caller = parseCaller(body.caller);
    await act?.(policy, caller);
    const [found, decision] = await Promise.all([
      this.policies.lookUp(policy, caller),
      this.limiter.peek(policy, caller),
    ]);
    return { policy, ...found, decision };
  }
}
