import type { Caller } from '../../callers/caller.js';
import { GivenCaller } from '../../callers/given-caller.js';
import type { AnyPolicyName } from '../../model/declared-types.js';
import { MAX_HISTORY } from '../../model/fleet.js';
import { Identity, type CallerInfo } from '../../model/identity.js';
import { addChanges, checkChanges, withChanges } from '../../policy/changes.js';
import {
  parseChangeOptions,
  type ChangeOptions,
  type HistoryEntry,
  type OverrideState,
} from '../../policy/history.js';
import { parseDuration } from '../../policy/parse/duration.js';
import type { Override, PolicyEntry } from '../../policy/policy-entry.js';
import type {
  Duration,
  LimitOptions,
  PolicyChanges,
  PolicyMode,
  PolicyOptions,
} from '../../policy/policy-options.js';
import { RateLimitConfigError } from '../../util/errors.js';
import { isRecord, optional, parseCount, parseFields } from '../../util/parse-values.js';
import type { Engine } from '../engine.js';
import { requireNoMore } from './arguments.js';
import type { RouteInfo } from './route-info.js';

type Parts = Pick<Engine, 'registry' | 'live' | 'history' | 'callers' | 'fleet'>;

/** A policy as it stands. */
export interface PolicyInfo {
  /** An inline policy is named after its place, as in `'OrdersController.create'`. */
  readonly name: AnyPolicyName;
  readonly inline: boolean;
  readonly mode: PolicyMode;
  /** What holds now: the code's options with the live changes laid over them. */
  readonly options: PolicyOptions;
  /** The live changes alone. Empty when the code's values hold. */
  readonly changes: PolicyChanges;
}

/** What one caller gets in place of a policy's limits. */
export interface OverrideOptions extends ChangeOptions {
  /** A limit, `'unlimited'`, or `'deny'` for a ban. */
  limit: LimitOptions;
  /** How long it holds. Default: until it is removed. */
  for?: Duration;
}

/** An override that is in force. */
export interface OverrideInfo {
  readonly caller: CallerInfo;
  readonly limit: LimitOptions;
  /** In milliseconds since the epoch. */
  readonly expiresAt: number | undefined;
}

/** Which entries of the history to give. */
export interface HistoryQuery {
  policy?: AnyPolicyName;
  caller?: Caller;
  /** Default 100. */
  max?: number;
}

/** Refuses an override for one caller on a shared counter, where it would apply to everyone. */
function requireOwnCounter({ name }: PolicyEntry, { kind }: Identity, caller: Caller): void {
  if (!['global', 'server', 'country'].includes(kind)) return;
  const fields = ['user', 'org', 'apiKey', 'account', 'ip'] as const;
  if (typeof caller === 'object' && fields.every((field) => caller?.[field] === undefined)) return;
  throw new RateLimitConfigError(
    `Policy '${name}' has one counter for ${kind === 'global' ? 'everyone' : `each ${kind}`}, so the override would hold for others too. Use a policy that counts single callers, or give {} to mean everyone.`,
  );
}

function describe(id: string, { limit, label, expiresAt }: Override): OverrideInfo {
  const kind = Identity.fromId(id)?.kind ?? 'key';
  return {
    caller: { kind, id, label },
    limit: JSON.parse(limit),
    expiresAt: expiresAt === Infinity ? undefined : expiresAt,
  };
}

/** A deep copy. Options may hold functions, which `structuredClone` refuses. */
function copyOf<Value>(value: Value): Value {
  if (Array.isArray(value)) return value.map(copyOf) as Value;
  if (!isRecord(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, inner]) => [key, copyOf(inner)]),
  ) as Value;
}

/** A hashed id has no readable text. Use the label that came with it, if that hashes to the same id. */
function withLabel(identity: Identity, caller: Caller): Identity {
  const { label } = (caller ?? {}) as Partial<CallerInfo>;
  if (typeof label !== 'string') return identity;
  const labelled = Identity.of(identity.kind, label, label);
  return labelled.id === identity.id ? labelled : identity;
}

/**
 * Changes policies while the app runs. A change reaches every instance within a second, outlives
 * restarts and keeps usage. A bad one rejects and alters nothing.
 */
export class RateLimitPolicies {
  /** @internal */
  constructor(
    private readonly parts: Parts,
    private readonly routeList?: { describe(): RouteInfo[] },
  ) {}

  /** Every policy, the inline ones included. */
  list(...more: []): PolicyInfo[] {
    requireNoMore('list', more);
    return this.parts.registry.all.map(({ name, context, current, declared, changes }) => ({
      name,
      inline: context.inline,
      mode: current.mode,
      options: copyOf(withChanges(declared, changes)),
      changes: copyOf(changes),
    }));
  }

  /** Every handler with the policies that it has now, sorted by path. It is plain JSON, for a snapshot. */
  routes(): RouteInfo[] {
    if (this.routeList) return this.routeList.describe();
    throw new RateLimitConfigError(
      'policies.routes() needs Nest: createLimiter cannot see your routes. Use policies.list().',
    );
  }

  /** Lays changes over a policy, on top of any made before. */
  async set(name: AnyPolicyName, changes: PolicyChanges, options?: ChangeOptions): Promise<void> {
    const entry = this.parts.registry.get(name);
    checkChanges(changes, `The change to '${name}'`);
    await this.parts.live.changePolicy(entry, 'set', parseChangeOptions(options), (earlier) =>
      addChanges(entry.declared, earlier, changes),
    );
  }

  /** Goes back to the code's values. Overrides stay. */
  async restore(name: AnyPolicyName, options?: ChangeOptions): Promise<void> {
    const entry = this.parts.registry.get(name);
    await this.parts.live.changePolicy(entry, 'restore', parseChangeOptions(options), () => ({}));
  }

  /** Gives one caller another limit, none, or a ban. */
  async override(
    name: AnyPolicyName,
    caller: Caller,
    options: OverrideOptions,
    ...more: []
  ): Promise<void> {
    requireNoMore('override', more);
    const fields = ['limit', 'for', 'author', 'note'] as const;
    const { author, note } = parseFields(options, 'the override', fields);
    const signed = parseChangeOptions({ author, note });
    const draft = await this.draftOverride(name, caller, options);
    await this.parts.live.changeOverride(...draft, signed);
  }

  /** Puts a caller back under the policy's limits. */
  async removeOverride(
    name: AnyPolicyName,
    caller: Caller,
    options?: ChangeOptions,
  ): Promise<void> {
    const signed = parseChangeOptions(options);
    await this.parts.live.changeOverride(...(await this.find(name, caller)), undefined, signed);
  }

  /** Who changed what, the newest first, among the last 10,000 changes. */
  async history(query: HistoryQuery = {}): Promise<HistoryEntry[]> {
    const { history, registry, callers } = this.parts;
    const { policy, caller, max } = parseFields(query, 'the query', ['policy', 'caller', 'max']);
    const wanted = parseCount(max ?? 100, "The query's max", 1, Number.MAX_SAFE_INTEGER);
    const count = Math.min(wanted, MAX_HISTORY);
    if (policy === undefined && caller === undefined) return history.read(count);
    const name = optional(policy, (given) => registry.get(given).name);
    const ids = await optional(caller, async (given) =>
      name ? [(await this.find(name, given))[1].id] : new GivenCaller(given, callers).ids(),
    );
    return history.read(
      count,
      (entry) => (!name || entry.policy === name) && (!ids || ids.includes(entry.caller?.id ?? '')),
    );
  }

  /** @internal What `override` would store, and for whom. */
  async draftOverride(
    name: string,
    caller: Caller,
    options: Pick<OverrideOptions, 'limit' | 'for'>,
  ): Promise<[PolicyEntry, Identity, OverrideState]> {
    const durationMs = optional(options.for, (value) => parseDuration(value, "The override's for"));
    const [entry, identity] = await this.find(name, caller);
    requireOwnCounter(entry, identity, caller);
    const expiresAt = durationMs && this.parts.fleet.clock() + durationMs;
    return [entry, identity, { limit: options.limit, expiresAt }];
  }

  /** Whom a policy counts a caller as, and the override that is in force for it, if any. */
  async lookUp(
    name: AnyPolicyName,
    caller: Caller,
  ): Promise<{ caller: CallerInfo; override: OverrideInfo | undefined }> {
    const [entry, identity] = await this.find(name, caller);
    const override = entry.overrides.get(identity.id);
    const inForce = override && override.expiresAt > this.parts.fleet.clock();
    return {
      caller: identity.toInfo(),
      override: inForce ? describe(identity.id, override) : undefined,
    };
  }

  /** The first `max` of the overrides that are in force under a policy. */
  overrides(name: AnyPolicyName, max = 1000): OverrideInfo[] {
    if (max !== Infinity)
      max = parseCount(max, 'The number of overrides', 0, Number.MAX_SAFE_INTEGER);
    const now = this.parts.fleet.clock();
    const found: OverrideInfo[] = [];
    for (const [id, override] of this.parts.registry.get(name).overrides) {
      if (found.length >= max) break;
      if (override.expiresAt > now) found.push(describe(id, override));
    }
    return found;
  }

  /** @internal */
  async find(name: string, caller: Caller): Promise<[PolicyEntry, Identity]> {
    const entry = this.parts.registry.get(name);
    const identity = await new GivenCaller(caller, this.parts.callers).identityUnder({ entry });
    return [entry, withLabel(identity, caller)];
  }
}
