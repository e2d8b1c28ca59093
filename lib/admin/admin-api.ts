import { ConflictException, Get, Inject, Post } from '@nestjs/common';
import { isDeepStrictEqual } from 'node:util';
import type { Caller } from '../callers/caller.js';
import { idText } from '../callers/ids.js';
import type { Exchange } from '../http/exchange.js';
import { RequestCaller, type CallerTools } from '../http/request-caller.js';
import { RateLimitPolicies, type OverrideOptions } from '../limiter/api/rate-limit-policies.js';
import { RateLimitStats } from '../limiter/api/rate-limit-stats.js';
import { RateLimiter } from '../limiter/api/rate-limiter.js';
import type { ResetOptions } from '../limiter/api/reset.js';
import type { Engine } from '../limiter/engine.js';
import type { AppRequest } from '../model/declared-types.js';
import { MAX_HISTORY } from '../model/fleet.js';
import { idOf, type Identity } from '../model/identity.js';
import { JsonRoute } from '../nest/protected-api/json-route.js';
import { parseCaller, type Fields } from '../nest/protected-api/requests.js';
import { ENGINE } from '../nest/tokens.js';
import { difference, withChanges } from '../policy/changes.js';
import {
  MAX_AUTHOR_LENGTH,
  parseChangeOptions,
  type ChangeOptions,
  type HistoryEntry,
  type OverrideState,
} from '../policy/history.js';
import type { PolicyEntry } from '../policy/policy-entry.js';
import { ignore } from '../util/maybe-promise.js';
import { optional, parseCount, parseFields } from '../util/parse-values.js';
import { CallerStatus } from './caller-status.js';
import {
  expectedOverride,
  isSaved,
  problemsIn,
  requireUnchanged,
  revised,
  revisionOf,
} from './change-checks.js';
import { refusalsUnder, usagePlots } from './limit-usage.js';

const MAX_LISTED_OVERRIDES = 200;
const LATEST_ENTRIES = 50;

export type AuthorOf = (request: AppRequest) => unknown;
type Parts = CallerTools & Pick<Engine, 'registry' | 'fleet' | 'live' | 'history'>;
type OverrideFields = Fields & OverrideOptions;

/** Finds a caller by its id, by a part of its name, or by a key of the app's own, which is hashed. */
function isFoundBy(texts: string[]): (entry: HistoryEntry) => boolean {
  const parts = texts.map((text) => text.toLowerCase());
  const ids = [...texts, ...[...texts, ...parts].map((text) => idOf('key', text))];
  return ({ caller }) =>
    !!caller &&
    (ids.includes(caller.id) || parts.some((part) => caller.label.toLowerCase().includes(part)));
}

/**
 * The routes of the JSON API. A change responds with the state after it. A read that may name a
 * caller is a POST, so that an API key never appears in a URL.
 */
export abstract class AdminApi {
  protected abstract readonly author: AuthorOf | undefined;

  constructor(
    @Inject(ENGINE) private readonly parts: Parts,
    @Inject(RateLimiter) private readonly limiter: RateLimiter,
    @Inject(RateLimitPolicies) private readonly policyService: RateLimitPolicies,
    @Inject(RateLimitStats) private readonly statsService: RateLimitStats,
    @Inject(CallerStatus) private readonly status: CallerStatus,
  ) {}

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

  @JsonRoute(Get('api/routes'))
  routes(): object {
    return this.policyService.routes();
  }

  @JsonRoute(Post('api/policies/usage'))
  usage(body: Fields): Promise<object> {
    return usagePlots(this.statsService, this.policyIn(body, ['tier']).name, body.tier as string);
  }

  @JsonRoute(Get('api/overrides'))
  overrides({ policy }: Fields): object {
    return this.overridesOf(policy);
  }

  /** `search` is one text or several, any of which may find an entry's caller. */
  @JsonRoute(Post('api/history'))
  async history(body: Fields): Promise<object> {
    const fields = ['policy', 'caller', 'search', 'skip', 'max'];
    const { policy, caller, search, skip, max } = parseFields(body, 'the body', fields);
    const start = parseCount(skip ?? 0, 'skip', 0, Number.MAX_SAFE_INTEGER);
    const end = start + parseCount(max ?? 100, 'max', 1, Number.MAX_SAFE_INTEGER);
    const texts = [search].flat().flatMap((text) => idText(text)?.trim() || []);
    const entries = await this.policyService.history({
      policy: policy as string,
      caller: optional(caller, parseCaller),
      max: texts.length > 0 ? MAX_HISTORY : Math.min(end, MAX_HISTORY),
    });
    return (texts.length > 0 ? entries.filter(isFoundBy(texts)) : entries).slice(start, end);
  }

  /** Without `changes`, it previews a restore. */
  @JsonRoute(Post('api/policies/preview'))
  async previewPolicy(body: Fields): Promise<object> {
    const entry = this.policyIn(body, ['changes']);
    const { declared, changes: earlier } = entry;
    const options = { ...withChanges(declared, earlier), mode: entry.current.mode };
    try {
      const later = body.changes === undefined ? {} : revised(entry, earlier, body.changes);
      const next = entry.compile(later);
      const refusals = await refusalsUnder(this.statsService, entry.current, next).catch(ignore);
      const revision = revisionOf(earlier);
      return { ...difference(declared, earlier, later), options, revision, refusals };
    } catch (error) {
      const problems = problemsIn(entry, body.changes);
      if (problems.length > 0) return { problems };
      throw error;
    }
  }

  @JsonRoute(Post('api/policies/set'))
  setPolicy(body: Fields, exchange: Exchange): Promise<unknown> {
    const entry = this.policyIn(body, ['expected', 'revision', 'note', 'changes']);
    return this.changePolicy(entry, 'set', body, exchange);
  }

  @JsonRoute(Post('api/policies/restore'))
  restorePolicy(body: Fields, exchange: Exchange): Promise<unknown> {
    const entry = this.policyIn(body, ['expected', 'revision', 'note']);
    return this.changePolicy(entry, 'restore', body, exchange);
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
    const [policy, caller] = this.callerIn(body, ['only', 'note']);
    const only = body.only as ResetOptions['only'];
    const signed = await this.sign(exchange, body.note);
    await this.limiter.reset(policy, await this.status.withPlan(policy, caller), {
      only,
      ...signed,
    });
    return this.stateOf(policy, caller);
  }

  @JsonRoute(Post('api/overrides/preview'))
  async previewOverride(body: Fields): Promise<object> {
    const [policy, caller] = this.callerIn(body, ['limit', 'for']);
    const [entry] = await this.policyService.draftOverride(policy, caller, body as OverrideFields);
    return this.status.underOverride(entry, caller, body.limit);
  }

  @JsonRoute(Post('api/overrides/set'))
  async setOverride(body: Fields, exchange: Exchange): Promise<object> {
    const [policy, caller] = this.callerIn(body, ['limit', 'for', 'expected', 'note']);
    const draft = await this.policyService.draftOverride(policy, caller, body as OverrideFields);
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
      const room = MAX_LISTED_OVERRIDES + 1 - found.length;
      for (const info of this.policyService.overrides(policy, room))
        found.push({ policy, ...info, noEffect: this.status.whyNoEffect(entry, info.caller) });
    }
    const more = found.length > MAX_LISTED_OVERRIDES;
    return { overrides: found.slice(0, MAX_LISTED_OVERRIDES), more };
  }

  private async changePolicy(
    entry: PolicyEntry,
    action: 'set' | 'restore',
    { changes, expected, revision, note }: Fields,
    exchange: Exchange,
  ): Promise<unknown> {
    const signed = await this.sign(exchange, note);
    await this.parts.live.changePolicy(entry, action, signed, (earlier) => {
      const later = action === 'set' ? revised(entry, earlier, changes) : {};
      // A change that is sent again, as after a lost reply, finds its own work done.
      if (isDeepStrictEqual(later, earlier)) return earlier;
      requireUnchanged(difference(entry.declared, earlier, later).before, expected);
      requireUnchanged(revisionOf(earlier), revision);
      return later;
    });
    return this.policyService.list().find(({ name }) => name === entry.name);
  }

  private async changeOverride(
    [entry, identity, override]: [PolicyEntry, Identity, OverrideState?],
    { expected, note }: Fields,
    exchange: Exchange,
  ): Promise<void> {
    const { live, history } = this.parts;
    const seen = expectedOverride(expected);
    const signed = await this.sign(exchange, note);
    try {
      await live.changeOverride(entry, identity, override, signed, (before) => {
        if (before || override) requireUnchanged(before, seen);
      });
    } catch (error) {
      const isConflict = error instanceof ConflictException;
      if (!isConflict || !(await isSaved(history, entry, identity, override))) throw error;
    }
  }

  /** The author and note of a change, for the history. */
  private async sign(exchange: Exchange, note: unknown): Promise<ChangeOptions> {
    const name = this.author
      ? this.author(exchange.request)
      : new RequestCaller(exchange, this.parts).user();
    const author = idText(await name)?.slice(0, MAX_AUTHOR_LENGTH);
    return parseChangeOptions({ author, note: note as string });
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
    const decision = await this.limiter.peek(policy, await this.status.withPlan(policy, caller));
    return { policy, ...found, decision };
  }
}
