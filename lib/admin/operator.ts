import { ConflictException } from '@nestjs/common';
import { idText } from '../callers/ids.js';
import type { Exchange } from '../http/exchange.js';
import { RequestCaller, type CallerTools } from '../http/request-caller.js';
import type { Engine } from '../limiter/engine.js';
import type { AppRequest } from '../model/declared-types.js';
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
import { ignore } from '../util/maybe-promise.js';

/** The page sends two requests in two seconds while a caller's dialog is open. */
const PAGE_REQUESTS_PER_MINUTE = 60;
const PAGE_REQUESTS_AT_ONCE = 3;

export type AuthorOf = (request: AppRequest) => unknown;
export type OperatorParts = CallerTools & Pick<Engine, 'edge' | 'plans' | 'fleet'>;
/** A change that is about to be made: a policy's next state, or one caller's next override. */
type NextState = { policy: Policy } | { identity: Identity; override: OverrideState | undefined };

/** The share of the page's requests, from 0 to 1, that a rule lets through. */
function shareOfPage(rule: RuleChoice, { cost }: Policy): number {
  if (typeof rule === 'string') return rule === 'deny' ? 0 : 1;
  const each = typeof cost === 'number' ? cost : 1;
  const shares = rule.limits
    .filter(({ soft }) => !soft)
    .flatMap(({ concurrent, quota, burst, window }) => [
      burst / each / PAGE_REQUESTS_AT_ONCE,
      concurrent ? 1 : (quota * 60_000) / window / each / PAGE_REQUESTS_PER_MINUTE,
    ]);
  return Math.min(1, ...shares.filter((share) => !Number.isNaN(share)));
}

/** The person behind one request to the admin API. */
export class Operator {
  private readonly caller: RequestCaller;

  constructor(
    private readonly parts: OperatorParts,
    private readonly exchange: Exchange,
    private readonly author: AuthorOf | undefined,
  ) {
    this.caller = new RequestCaller(exchange, parts);
  }

  /** The author and note of a change, for the history. */
  async sign(note: unknown): Promise<ChangeOptions> {
    const name = await (this.author ? this.author(this.exchange.request) : this.caller.user());
    const author = idText(name)?.slice(0, MAX_AUTHOR_LENGTH);
    return parseChangeOptions({ author, note: note as string });
  }

  /**
   * Edge policies run before any guard, so they limit the page too. Returns a function that throws
   * if a change to `entry` would take the page away from this operator.
   */
  async lockOutCheck(entry: PolicyEntry): Promise<(next: NextState) => void> {
    const { parts, caller } = this;
    const binding = parts.edge.find((bound) => bound.entry === entry);
    const applies = binding && (await caller.costUnder(binding)) !== undefined;
    const identity = applies && (await caller.identityUnder(binding));
    if (!identity) return ignore;
    const { plan, tier } = await parts.plans.find(entry, caller, identity);
    const country = await parts.callers.countryOf(caller);
    const { address } = caller;

    const shareUnder = (policy: Policy, overrideLimit: string | undefined): number => {
      if (address && policy.exempt?.(address.text)) return 1;
      const own = overrideLimit
        ? policy.overriddenBy(overrideLimit)
        : policy.inCountry(plan?.choiceUnder(policy) ?? policy.choiceFor(tier), country);
      return shareOfPage(policy.denies(country) ? 'deny' : own, policy);
    };
    const isWorse = (next: NextState): boolean => {
      const override = entry.overrides.get(identity.id);
      const isInForce = override && override.expiresAt > parts.fleet.clock();
      const limit = isInForce ? override.limit : undefined;
      const share = shareUnder(entry.current, limit);
      // An override counts in any mode, since another operator may enforce the policy later.
      if ('identity' in next) {
        const nextLimit = next.override && limitText(next.override.limit);
        return next.identity.id === identity.id && shareUnder(entry.current, nextLimit) < share;
      }
      const enforcedShare = entry.current.mode === 'enforce' ? share : 1;
      return next.policy.mode === 'enforce' && shareUnder(next.policy, limit) < enforcedShare;
    };
    return (next) => {
      if (!isWorse(next)) return;
      throw new ConflictException(
        `That would lock you out. '${entry.name}' is an edge policy, so it limits this page too, which needs ${PAGE_REQUESTS_PER_MINUTE} requests a minute. Add your address, ${address?.text}, to its exempt addresses first.`,
      );
    };
  }
}
