import { ConflictException } from '@nestjs/common';
import { idText } from '../callers/ids.js';
import { httpExchange, type PlatformResponse } from '../http/exchange.js';
import { RequestCaller } from '../http/request-caller.js';
import type { Engine } from '../limiter/engine.js';
import type { Identity } from '../model/identity.js';
import {
  MAX_AUTHOR_LENGTH,
  parseChangeOptions,
  type ChangeOptions,
  type OverrideState,
} from '../policy/history.js';
import { limitText } from '../policy/plan.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import type { Policy, RuleChoice } from '../policy/policy.js';
import type { RateLimitAdminOptions } from './options.js';

/** The page asks twice in two seconds while a caller's dialog is open. */
const PAGE_REQUESTS_PER_MINUTE = 60;
const PAGE_REQUESTS_AT_ONCE = 3;

/** A change that is about to be made: a policy's next state, or one caller's next override. */
type Prospect = { policy: Policy } | { identity: Identity; override: OverrideState | undefined };

/** The share of the page's requests that a ruleChoice lets through. */
function shareOfPage(ruleChoice: RuleChoice, { cost }: Policy): number {
  if (typeof ruleChoice === 'string') return ruleChoice === 'deny' ? 0 : 1;
  const each = typeof cost === 'number' ? cost : 1;
  const shares = ruleChoice.limits
    .filter(({ soft }) => !soft)
    .flatMap(({ concurrent, quota, burst, window }) => [
      burst / each / PAGE_REQUESTS_AT_ONCE,
      concurrent ? 1 : (quota * 60_000) / window / each / PAGE_REQUESTS_PER_MINUTE,
    ]);
  return Math.min(1, ...shares.map((share) => (Number.isNaN(share) ? 1 : share)));
}

/** The person behind one request to the admin API. */
export class Operator {
  private readonly caller: RequestCaller;

  constructor(
    private readonly engine: Engine,
    private readonly request: object,
    response: unknown,
    private readonly author: RateLimitAdminOptions['author'],
  ) {
    this.caller = new RequestCaller(httpExchange(request, response as PlatformResponse), engine);
  }

  async sign(note: unknown): Promise<ChangeOptions> {
    const author = await (this.author ? this.author(this.request) : this.caller.user());
    return parseChangeOptions({
      author: idText(author)?.slice(0, MAX_AUTHOR_LENGTH),
      note: note as string,
    });
  }

  /**
   * Edge policies run before any guard, so they limit the page too. This gives a check that throws
   * if a change to `entry` would take the page away from this operator.
   */
  async lockOutCheck(entry: PolicyEntry): Promise<(prospect: Prospect) => void> {
    const { engine, caller } = this;
    const binding = engine.edge.find((bound) => bound.entry === entry);
    const applies = binding && (await caller.costUnder(binding)) !== undefined;
    const identity = applies && (await caller.identityUnder(binding));
    if (!identity) return () => {};
    const { plan, tier } = await engine.plans.find(entry, caller, identity);
    const country = await engine.callers.countryOf(caller);
    const { address } = caller;

    const shareUnder = (policy: Policy, limit: string | undefined): number => {
      if (address && policy.exempt?.(address.text)) return 1;
      const own = limit
        ? policy.overriddenBy(limit)
        : policy.inCountry(plan?.choiceUnder(policy) ?? policy.choiceFor(tier), country);
      return shareOfPage(policy.denies(country) ? 'deny' : own, policy);
    };
    const isWorse = (prospect: Prospect): boolean => {
      const override = entry.overrides.get(identity.id);
      const limit =
        override && override.expiresAt > engine.fleet.clock() ? override.limit : undefined;
      const now = shareUnder(entry.current, limit);
      // An override counts in any mode, since another operator may come to enforce the policy.
      if ('identity' in prospect) {
        const next = prospect.override && limitText(prospect.override.limit);
        return prospect.identity.id === identity.id && shareUnder(entry.current, next) < now;
      }
      const { policy } = prospect;
      return (
        policy.mode === 'enforce' &&
        shareUnder(policy, limit) < (entry.current.mode === 'enforce' ? now : 1)
      );
    };
    return (prospect) => {
      if (!isWorse(prospect)) return;
      throw new ConflictException(
        `That would lock you out. '${entry.name}' is an edge policy, so it limits this page too, which needs ${PAGE_REQUESTS_PER_MINUTE} requests a minute. Add your address, ${address?.text}, to its exempt addresses first.`,
      );
    };
  }
}
