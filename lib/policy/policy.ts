import type { LRUCache } from 'lru-cache';
import { isBuiltInRate, type AlgorithmCatalog } from '../algorithms/algorithm-catalog.js';
import {
  NO_RULE,
  ruleOf,
  weightOf,
  type Limit,
  type OutageMode,
  type Rule,
} from '../model/limit.js';
import { lruCache, memoize } from '../util/caches.js';
import { mistake } from '../util/errors.js';
import { parseObject } from '../util/parse-object.js';
import { asGiven, isRecord, matchChoice } from '../util/parse-values.js';
import { leaseFor, syncFor } from './allowances.js';
import { parseCountry } from './parse/countries.js';
import { combineLimits, parseAlgorithm, parseLimits, type LimitContext } from './parse/limits.js';
import {
  parseBlock,
  parseBy,
  parseEntries,
  parseMode,
  POLICY_FIELDS,
  tierName,
  type Block,
} from './parse/policy-fields.js';
import type { CallerKey, PolicyMode, PolicyOptions } from './policy-options.js';

const MAX_CACHED = 10_000;
const PLAN_FIELDS = { limit: asGiven, block: parseBlock, mode: parseMode };

/** What a policy has for one caller. */
export type RuleChoice = Rule | 'unlimited' | 'deny';

interface ParsedPlan {
  readonly ruleChoice: RuleChoice;
  readonly mode?: PolicyMode;
}

export interface PolicyContext {
  readonly name: string;
  /** Where the policy is declared, for error messages. */
  readonly place: string;
  readonly inline: boolean;
  readonly catalog: AlgorithmCatalog;
  readonly outage: OutageMode | undefined;
}

/** A policy's parsed options, and the rules that follow from them. A live change makes a new one. */
export class Policy {
  private readonly options = parseObject(this.given, this.context.place, POLICY_FIELDS, {
    skipBlanks: true,
  });
  readonly by: readonly CallerKey[] = parseBy(this.given.by ?? 'ip', `${this.context.place}.by`);
  readonly mode = this.options.mode;
  readonly cost = this.options.cost;
  readonly plan = this.options.plan;
  readonly skip = this.options.skip;
  readonly exempt = this.options.exempt;
  readonly count = this.options.count;
  readonly failed = this.options.failed;
  readonly resetOnSuccess = this.options.resetOnSuccess;
  readonly nearLimit = this.options.nearLimit;
  readonly keepMs = this.options.keepUsage;
  readonly perRoute = this.options.perRoute;
  readonly events = this.options.events;
  readonly blockMs = this.options.block?.blockMs ?? 0;
  readonly hasTiers: boolean;
  readonly hasCountries: boolean;
  /** True if the policy has a concurrency limit for any caller. */
  readonly holdsSlots: boolean;
  /** The weight of the heaviest rule that a caller can get. */
  readonly weight: number;
  /** True if the policy has to know when and how a request ends. */
  readonly needsEnd: boolean;
  /** Set if the policy is enforced, and all callers without an override get this one rule. */
  readonly fixedRule: Rule | undefined;
  private readonly limitContext: LimitContext;
  private readonly base: Rule | 'unlimited';
  private readonly tiers: ReadonlyMap<string, Rule | 'unlimited'>;
  private readonly countries: ReadonlyMap<string, readonly Limit[] | 'deny'>;
  private readonly countryRules = memoize((extra: readonly Limit[]) =>
    memoize((own: Rule) => this.withCountryLimits(own, extra)),
  );
  private cache: LRUCache<string, object | string> | undefined;

  constructor(
    private readonly given: PolicyOptions,
    readonly context: PolicyContext,
  ) {
    const { name, place, inline, catalog } = context;
    const { options } = this;
    const algorithm = parseAlgorithm(options.algorithm, `${place}.algorithm`, catalog);
    this.limitContext = { catalog, algorithm, publicName: inline ? undefined : name };
    this.base = this.parseRule(given.limit, `${place}.limit`);
    this.tiers = parseEntries(options.tiers, `${place}.tiers`, tierName, this.parseRule.bind(this));
    this.countries = parseEntries(
      options.countries,
      `${place}.countries`,
      parseCountry,
      (limit, at) => matchChoice(limit, ['deny']) ?? parseLimits(limit, at, this.limitContext),
    );
    this.hasTiers = this.tiers.size > 0;
    this.hasCountries = this.countries.size > 0;
    const varies = this.hasTiers || this.hasCountries || this.plan || this.mode !== 'enforce';
    this.fixedRule = varies || this.keepMs > 0 || this.base === 'unlimited' ? undefined : this.base;

    const rules = [this.base, ...this.tiers.values()].filter((rule) => rule !== 'unlimited');
    const extras = [...this.countries.values()].filter((limits) => limits !== 'deny');
    const limits = [...rules.flatMap((rule) => rule.limits), ...extras.flat()];
    this.weight =
      Math.max(0, ...rules.map(({ weight }) => weight)) + Math.max(0, ...extras.map(weightOf));
    this.holdsSlots = limits.some((limit) => limit.concurrent);
    this.needsEnd = this.holdsSlots || this.count !== 'all';
    this.rejectConflicts(limits);
  }

  get tierNames(): string[] {
    return [...this.tiers.keys()];
  }

  choiceFor(tier: string | undefined): RuleChoice {
    return (tier === undefined ? undefined : this.tiers.get(tier)) ?? this.base;
  }

  /** Adds a country's limits to a caller's own. */
  inCountry(ruleChoice: RuleChoice, country: string | undefined): RuleChoice {
    const extra = country === undefined ? undefined : this.countries.get(country);
    if (!extra) return ruleChoice;
    if (extra === 'deny' || ruleChoice === 'deny') return 'deny';
    return this.countryRules(extra)(ruleChoice === 'unlimited' ? NO_RULE : ruleChoice);
  }

  denies(country: string | undefined): boolean {
    return country !== undefined && this.countries.get(country) === 'deny';
  }

  /** @param text The JSON of an override's limit. */
  overriddenBy(text: string): RuleChoice {
    const parse = (): RuleChoice => this.parseChoice(JSON.parse(text), "The override's limit");
    return this.cached(`override ${text}`, parse);
  }

  /** @param text The JSON of a plan, or of a limit that a call brings. */
  parsedPlan(text: string, place?: string): ParsedPlan {
    return this.cached(`limit ${text}`, () => this.parsePlan(text, place));
  }

  /** Like `parsedPlan`, but not cached. */
  parsePlan(text: string, place = 'Its limit'): ParsedPlan {
    const given: unknown = JSON.parse(text);
    const isLongForm = isRecord(given) && Object.keys(PLAN_FIELDS).some((field) => field in given);
    if (!isLongForm) return { ruleChoice: this.parseChoice(given, place) };
    const plan = parseObject(given, 'the plan', PLAN_FIELDS, { placeOf: (name) => `Its ${name}` });
    return { ruleChoice: this.parseChoice(plan.limit, place, plan.block), mode: plan.mode };
  }

  /**
   * Caches what overrides, plans and calls parse, so that equal limits share one rule. An eviction
   * is safe: usage belongs to a limit's id, so a second copy of a rule only misses the stores' caches.
   */
  cached<Value extends object | string>(key: string, make: () => Value): Value {
    this.cache ??= lruCache(MAX_CACHED);
    const known = this.cache.get(key);
    if (known) return known as Value;
    const value = make();
    this.cache.set(key, value);
    return value;
  }

  private parseChoice(limit: unknown, place: string, block?: Block): RuleChoice {
    return matchChoice(limit, ['deny']) ?? this.parseRule(limit, place, block);
  }

  private parseRule(limit: unknown, place: string, block?: Block): Rule | 'unlimited' {
    if (matchChoice(limit, ['unlimited'])) return 'unlimited';
    return this.ruleWith(parseLimits(limit, place, this.limitContext), block);
  }

  private withCountryLimits(own: Rule, extra: readonly Limit[]): Rule {
    const limits = combineLimits([...own.limits, ...extra]);
    // Credits extend the caller's own quota, and never a country's.
    const { id, quota } = own.limits[own.credited] ?? {};
    const credited = limits.findIndex((limit) => limit.id === id && limit.quota === quota);
    return { ...this.ruleWith(limits, own.blockMs > 0 ? own : undefined), credited };
  }

  private ruleWith(limits: readonly Limit[], block = this.options.block): Rule {
    const { outage, lease, sync } = this.options;
    return ruleOf(this.context.name, limits, {
      blockMs: block?.blockMs,
      blocks: block?.blocks,
      keepMs: this.keepMs,
      outage: outage ?? this.context.outage ?? (this.by[0] === 'global' ? 'split' : 'local'),
      // A plan can bring a block to a policy with `lease` or `sync`. Redis then decides each request.
      lease: lease && !block ? leaseFor(limits, lease) : undefined,
      sync: sync && !block ? syncFor(limits, sync) : undefined,
    });
  }

  /** Throws for options that are each valid, but do not work together. */
  private rejectConflicts(limits: readonly Limit[]): void {
    const { count, failed, resetOnSuccess, lease, sync } = this.options;
    const reject = (field: keyof PolicyOptions, fix: string): never => {
      throw mistake(`${this.context.place}.${field}`, this.given[field], fix);
    };
    const notWith = (others: string): string =>
      `it cannot be combined with ${others}. Move those to a policy of their own.`;
    const needsRedis = this.needsEnd || this.blockMs > 0;

    if (resetOnSuccess && (count !== 'failures' || this.holdsSlots))
      reject('resetOnSuccess', "it needs count: 'failures', and a policy without { concurrent }.");
    if (failed && count === 'all') reject('failed', "it needs count: 'failures' or 'successes'.");
    if (this.keepMs > 0 && this.perRoute)
      reject('keepUsage', 'it cannot be combined with perRoute. Give each route a policy.');
    if (lease && needsRedis) reject('lease', notWith('{ concurrent }, block or count'));
    if (sync && lease) reject('sync', 'it cannot be combined with lease. Keep one.');
    if (sync && (needsRedis || !limits.every(isBuiltInRate)))
      reject('sync', notWith("{ concurrent }, block, count or an app's own algorithm"));
  }
}
