import { Get, Inject, Post } from '@nestjs/common';
import type { Caller } from '../callers/caller.js';
import type { Exchange } from '../http/exchange.js';
import { RateLimitPolicies, type OverrideOptions } from '../limiter/api/rate-limit-policies.js';
import { RateLimitStats } from '../limiter/api/rate-limit-stats.js';
import { RateLimiter } from '../limiter/api/rate-limiter.js';
import type { Engine } from '../limiter/engine.js';
import type { Identity } from '../model/identity.js';
import { JsonRoute } from '../nest/protected-api/json-route.js';
import { parseCaller, type Fields } from '../nest/protected-api/requests.js';
import { ENGINE } from '../nest/tokens.js';
import { difference } from '../policy/changes.js';
import type { OverrideState } from '../policy/history.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import { ignore } from '../util/maybe-promise.js';
import { optional, parseFields } from '../util/parse-values.js';
import { CallerStatus } from './caller-status.js';
import { expectedOverride, problemsIn, requireUnchanged, revised } from './change-checks.js';
import { Operator, type AuthorOf, type OperatorParts } from './operator.js';

const MAX_LISTED_OVERRIDES = 200;
const LATEST_ENTRIES = 50;

/**
 * The routes of the JSON API. A change responds with the state after it. A read that may name a
 * caller is a POST, so that an API key never appears in a URL.
 */
export abstract class AdminApi {
  protected abstract readonly author: AuthorOf | undefined;

  constructor(
    @Inject(ENGINE) private readonly parts: OperatorParts & Pick<Engine, 'registry' | 'live'>,
    @Inject(RateLimiter) private readonly limiter: RateLimiter,
    @Inject(RateLimitPolicies) private readonly policyService: RateLimitPolicies,
    @Inject(RateLimitStats) private readonly statsService: RateLimitStats,
    @Inject(CallerStatus) private readonly status: CallerStatus,
  ) {}

  /** All that the page shows, in one request, since edge policies count every request. */
  @JsonRoute(Get('api/overview'))
  async overview(): Promise<object> {
    const isUp = this.parts.fleet.status.state === 'up';
    const [stats, history] = await Promise.all([
      this.statsService.snapshot(),
      isUp ? this.policyService.history({ max: LATEST_ENTRIES }).catch(ignore) : undefined,
    ]);
    const overload = this.statsService.overload();
    return { stats, history, overload, policies: this.policyService.list(), ...this.overridesOf() };
  }

  @JsonRoute(Get('api/stats'))
  stats(): Promise<object> {
    return this.statsService.snapshot();
  }

  @JsonRoute(Get('api/policies'))
  policies(): object {
    return this.policyService.list();
  }

  @JsonRoute(Get('api/overrides'))
  overrides({ policy }: Fields): object {
    return this.overridesOf(policy);
  }

  @JsonRoute(Post('api/history'))
  history(body: Fields): Promise<object> {
    return this.policyService.history({ ...body, caller: optional(body.caller, parseCaller) });
  }

  /** Without `changes`, it previews a restore. */
  @JsonRoute(Post('api/policies/preview'))
  async previewPolicy(body: Fields, exchange: Exchange): Promise<object> {
    const entry = this.policyIn(body, ['changes']);
    const { changes } = body;
    const requireAccess = await this.operatorOf(exchange).lockOutCheck(entry);
    const later = changes === undefined ? {} : revised(entry, entry.changes, changes);
    try {
      requireAccess({ policy: entry.compile(later) });
    } catch (error) {
      const problems = problemsIn(entry, changes);
      if (problems.length > 0) return { problems };
      throw error;
    }
    return difference(entry.declared, entry.changes, later);
  }

  @JsonRoute(Post('api/policies/set'))
  setPolicy(body: Fields, exchange: Exchange): Promise<unknown> {
    const entry = this.policyIn(body, ['expected', 'note', 'changes']);
    return this.changePolicy(entry, 'set', body, exchange);
  }

  @JsonRoute(Post('api/policies/restore'))
  restorePolicy(body: Fields, exchange: Exchange): Promise<unknown> {
    return this.changePolicy(this.policyIn(body, ['expected', 'note']), 'restore', body, exchange);
  }

  @JsonRoute(Post('api/callers/standing'))
  customer(body: Fields): Promise<object> {
    const { policy, caller } = parseFields(body, 'the body', ['policy', 'caller']);
    const first = optional(policy, (name) => this.parts.registry.get(name as string));
    return this.status.underAll(parseCaller(caller), first);
  }

  @JsonRoute(Post('api/callers/look-up'))
  lookUp(body: Fields): Promise<object> {
    return this.stateOf(...this.callerIn(body, []));
  }

  @JsonRoute(Post('api/callers/reset'))
  async reset(body: Fields, exchange: Exchange): Promise<object> {
    const [policy, caller] = this.callerIn(body, ['note']);
    await this.limiter.reset(policy, caller, await this.operatorOf(exchange).sign(body.note));
    return this.stateOf(policy, caller);
  }

  @JsonRoute(Post('api/overrides/set'))
  async setOverride(body: Fields, exchange: Exchange): Promise<object> {
    const [policy, caller] = this.callerIn(body, ['limit', 'for', 'expected', 'note']);
    const options = { limit: body.limit, for: body.for } as OverrideOptions;
    const draft = await this.policyService.draftOverride(policy, caller, options);
    await this.changeOverride(draft, body, exchange);
    return this.stateOf(policy, caller);
  }

  @JsonRoute(Post('api/overrides/remove'))
  async removeOverride(body: Fields, exchange: Exchange): Promise<object> {
    const [policy, caller] = this.callerIn(body, ['expected', 'note']);
    await this.changeOverride(await this.policyService.find(policy, caller), body, exchange);
    return this.stateOf(policy, caller);
  }

  private overridesOf(only?: unknown): object {
    const { registry } = this.parts;
    const found: object[] = [];
    for (const entry of only === undefined ? registry.all : [registry.get(only as string)]) {
      const policy = entry.name;
      for (const info of this.policyService.overrides(
        policy,
        MAX_LISTED_OVERRIDES + 1 - found.length,
      ))
        found.push({ policy, ...info, noEffect: this.status.whyNoEffect(entry, info.caller) });
    }
    const more = found.length > MAX_LISTED_OVERRIDES;
    return { overrides: found.slice(0, MAX_LISTED_OVERRIDES), more };
  }

  private async changePolicy(
    entry: PolicyEntry,
    action: 'set' | 'restore',
    { changes, expected, note }: Fields,
    exchange: Exchange,
  ): Promise<unknown> {
    const operator = this.operatorOf(exchange);
    const requireAccess = await operator.lockOutCheck(entry);
    await this.parts.live.changePolicy(entry, action, await operator.sign(note), (earlier) => {
      const later = action === 'set' ? revised(entry, earlier, changes) : {};
      requireAccess({ policy: entry.compile(later) });
      requireUnchanged(difference(entry.declared, earlier, later).before, expected);
      return later;
    });
    return this.policyService.list().find(({ name }) => name === entry.name);
  }

  private async changeOverride(
    [entry, identity, override]: [PolicyEntry, Identity, OverrideState?],
    { expected, note }: Fields,
    exchange: Exchange,
  ): Promise<void> {
    const seen = expectedOverride(expected);
    const operator = this.operatorOf(exchange);
    const requireAccess = await operator.lockOutCheck(entry);
    requireAccess({ identity, override });
    const signed = await operator.sign(note);
    await this.parts.live.changeOverride(entry, identity, override, signed, (before) =>
      requireUnchanged(before, seen),
    );
  }

  private operatorOf(exchange: Exchange): Operator {
    return new Operator(this.parts, exchange, this.author);
  }

  private policyIn(body: Fields, otherFields: string[]): PolicyEntry {
    const { policy } = parseFields(body, 'the body', ['policy', ...otherFields]);
    return this.parts.registry.get(policy as string);
  }

  private callerIn(body: Fields, otherFields: string[]): [policy: string, caller: Caller] {
    return [this.policyIn(body, ['caller', ...otherFields]).name, parseCaller(body.caller)];
  }

  private async stateOf(policy: string, caller: Caller): Promise<object> {
    const found = await this.policyService.lookUp(policy, caller);
    return { policy, ...found, decision: await this.limiter.peek(policy, caller) };
  }
}
