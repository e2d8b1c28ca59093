import { LRUCache } from 'lru-cache';
import type { AlgorithmCatalog } from '../algorithms/algorithm-catalog.js';
import type { RangeTest } from '../util/address-ranges.js';
import {
  MAX_QUOTA,
  NO_RULE,
  ruleOf,
  weightOf,
  type Lease,
  type Limit,
  type OutageMode,
  type Rule,
} from '../model/limit.js';
import { checkCounting, checkLease, checkSync } from './parse/combinations.js';
import { parseDuration } from './parse/duration.js';
import {
  combineLimits,
  parseAlgorithmName,
  parseLimits,
  type LimitContext,
} from './parse/limits.js';
import {
  parseBy,
  parseCountries,
  parseLease,
  parseNearLimit,
  parseTiers,
} from './parse/policy-fields.js';
import { parseSync, type SyncFor } from './parse/sync.js';
import { parseRanges } from './parse/ranges.js';
import {
  isRecord,
  matchChoice,
  optional,
  parseBoolean,
  parseChoice,
  parseCount,
  parseFields,
  parseFunction,
  withoutBlanks,
} from './parse/values.js';
import {
  LIVE_FIELDS,
  type CallerKey,
  type PolicyMode,
  type PolicyOptions,
  type RequestFunction,
} from './policy-options.js';

export const OUTAGE_MODES = ['local', 'split', 'allow', 'deny'] as const;
const FIELDS = [
  ...LIVE_FIELDS,
  'by',
  'plan',
  'skip',
  'count',
  'failed',
  'resetOnSuccess',
  'perRoute',
  'events',
] as const;
const MAX_CACHED_RULES = 10_000;

export type Cost = number | RequestFunction<unknown>;
/** What a policy has for one caller. */
export type RuleChoice = Rule | 'unlimited' | 'deny';

interface Planned {
  readonly ruleChoice: RuleChoice;
  readonly mode?: PolicyMode;
}

export interface PolicyContext {
  readonly name: string;
  /** Where it is written, for messages. */
  readonly place: string;
  readonly inline: boolean;
  readonly catalog: AlgorithmCatalog;
  readonly outage: OutageMode | undefined;
}

export function parseCost(value: unknown, place: string): Cost {
  return typeof value === 'function' ? (value as Cost) : parseCount(value, place, 0, MAX_QUOTA);
}

function parseMode(value: unknown, place: string): PolicyMode {
  return parseChoice(value, place, ['enforce', 'shadow', 'off'] as const);
}

/** A policy's options, checked and parsed. A live change makes a new one. */
export class Policy {
  readonly by: readonly CallerKey[];
  readonly mode: PolicyMode;
  readonly cost: Cost | undefined;
  readonly skip: RequestFunction<unknown> | undefined;
  readonly exempt: RangeTest | undefined;
  readonly count: NonNullable<PolicyOptions['count']>;
  readonly failed: PolicyOptions['failed'];
  readonly resetOnSuccess: boolean;
  readonly nearLimit: number;
  readonly perRoute: boolean;
  readonly events: NonNullable<PolicyOptions['events']>;
  readonly blockMs: number;
  readonly plan: PolicyOptions['plan'];
  readonly hasTiers: boolean;
  readonly hasCountries: boolean;
  /** Whether any of its limits is on concurrency. */
  readonly holdsSlots: boolean;
  /** That of its heaviest rule. */
  readonly weight: number;
  /** Whether it has to know when and how a request ends. */
  readonly needsEnd: boolean;
  /** The rule of every caller without an override, if it is enforced and there is only one. */
  readonly fixedRule: Rule | undefined;
  private readonly outage: OutageMode;
  private readonly lease: ((limits: readonly Limit[]) => Lease) | undefined;
  private readonly sync: SyncFor | undefined;
  private readonly limitContext: LimitContext;
  private readonly base: Rule | 'unlimited';
  private readonly tiers: ReadonlyMap<string, Rule | 'unlimited'>;
  private readonly countries: ReadonlyMap<string, readonly Limit[] | 'deny'>;
  private readonly countryRules = new WeakMap<Rule, Map<readonly Limit[], Rule>>();
  /** Rules for an override, a plan or a call, by their JSON. */
  private derived: LRUCache<string, Planned> | undefined;

  constructor(
    given: PolicyOptions,
    readonly context: PolicyContext,
  ) {
    const { place, catalog } = context;
    const options = withoutBlanks(parseFields(given, place, FIELDS));
    const field = <Name extends keyof PolicyOptions, Parsed>(
      name: Name,
      parse: (value: unknown, place: string) => Parsed,
    ): Parsed | undefined => optional(options[name], (value) => parse(value, `${place}.${name}`));

    this.by = parseBy(given.by ?? 'ip', `${place}.by`);
    this.mode = field('mode', parseMode) ?? 'enforce';
    this.cost = field('cost', parseCost);
    this.plan = parseFunction(options.plan, `${place}.plan`);
    this.skip = parseFunction(options.skip, `${place}.skip`);
    this.exempt = field('exempt', parseRanges);
    this.count =
      field('count', (value, at) =>
        parseChoice(value, at, ['all', 'failures', 'successes'] as const),
      ) ?? 'all';
    this.failed = parseFunction(options.failed, `${place}.failed`);
    this.resetOnSuccess = field('resetOnSuccess', parseBoolean) ?? false;
    this.nearLimit = field('nearLimit', parseNearLimit) ?? 0.8;
    this.perRoute = field('perRoute', parseBoolean) ?? false;
    this.events =
      field('events', (value, at) => parseChoice(value, at, ['wait', 'drop'] as const)) ?? 'wait';
    this.blockMs = field('block', parseDuration) ?? 0;
    this.outage =
      field('outage', (value, at) => parseChoice(value, at, OUTAGE_MODES)) ??
      context.outage ??
      (this.by[0] === 'global' ? 'split' : 'local');
    this.lease = field('lease', parseLease);
    this.sync = field('sync', parseSync);
    this.limitContext = {
      catalog,
      algorithm: field('algorithm', (value, at) => parseAlgorithmName(value, at, catalog)),
      publicName: context.inline ? undefined : context.name,
    };

    this.base = this.parseRule(given.limit, `${place}.limit`);
    this.tiers =
      field('tiers', (value, at) =>
        parseTiers(value, at, (limit, where) => this.parseRule(limit, where)),
      ) ?? new Map();
    this.countries =
      field('countries', (value, at) => parseCountries(value, at, this.limitContext)) ?? new Map();
    this.hasTiers = this.tiers.size > 0;
    this.hasCountries = this.countries.size > 0;
    const varies = this.hasTiers || this.hasCountries || this.plan || this.mode !== 'enforce';
    this.fixedRule = varies || this.base === 'unlimited' ? undefined : this.base;
    const limitLists = [
      ...this.countries.values(),
      ...[this.base, ...this.tiers.values()].map((rule) =>
        rule === 'unlimited' ? [] : rule.limits,
      ),
    ];
    this.holdsSlots = limitLists.some(
      (limits) => limits !== 'deny' && limits.some((limit) => limit.concurrent),
    );
    this.weight = this.heaviest();
    this.needsEnd = this.holdsSlots || this.count !== 'all';
    checkCounting(this, options, place);
    if (this.lease) checkLease(this, options, place);
    if (this.sync) checkSync(this, options, place, limitLists, this.lease !== undefined);
  }

  get tierNames(): string[] {
    return [...this.tiers.keys()];
  }

  /** @param limit The JSON of a limit that one caller has been given. */
  overriddenBy(limit: string): RuleChoice {
    const parse = (): RuleChoice => this.parseRuleChoice(JSON.parse(limit), `The override's limit`);
    return this.derive(limit, () => ({ ruleChoice: parse() })).ruleChoice;
  }

  /** @param text The JSON of a plan, or of a limit that a call brings. */
  planned(text: string, place?: string): Planned {
    return this.derive(`plan ${text}`, () => this.parsePlan(text, place));
  }

  /** The same, without a cache. */
  parsePlan(text: string, place = 'Its limit'): Planned {
    const given: unknown = JSON.parse(text);
    const { limit, block, mode } =
      isRecord(given) && ['limit', 'block', 'mode'].some((field) => field in given)
        ? parseFields(given, 'the plan', ['limit', 'block', 'mode'])
        : { limit: given };
    const blockMs = optional(block, (value) => parseDuration(value, 'Its block'));
    return {
      ruleChoice: this.parseRuleChoice(limit, place, blockMs),
      mode: optional(mode, (value) => parseMode(value, 'Its mode')),
    };
  }

  choiceFor(tier: string | undefined): RuleChoice {
    return (tier === undefined ? undefined : this.tiers.get(tier)) ?? this.base;
  }

  /** A country's limits hold on top of a caller's own. */
  inCountry(ruleChoice: RuleChoice, country: string | undefined): RuleChoice {
    const extra = country === undefined ? undefined : this.countries.get(country);
    if (!extra) return ruleChoice;
    if (extra === 'deny' || ruleChoice === 'deny') return 'deny';
    const own = ruleChoice === 'unlimited' ? NO_RULE : ruleChoice;
    let rules = this.countryRules.get(own);
    if (!rules) this.countryRules.set(own, (rules = new Map()));
    let rule = rules.get(extra);
    if (!rule) {
      const limits = combineLimits([...own.limits, ...extra]);
      // Credits extend the caller's own quota, and never a country's.
      const { id, quota } = own.limits[own.credited] ?? {};
      const credited = limits.findIndex((limit) => limit.id === id && limit.quota === quota);
      rules.set(extra, (rule = { ...this.ruleWith(limits, own.blockMs || undefined), credited }));
    }
    return rule;
  }

  denies(country: string | undefined): boolean {
    return country !== undefined && this.countries.get(country) === 'deny';
  }

  private parseRuleChoice(limit: unknown, place: string, blockMs?: number): RuleChoice {
    return matchChoice(limit, ['deny'] as const) ?? this.parseRule(limit, place, blockMs);
  }

  private heaviest(): number {
    const rules = [this.base, ...this.tiers.values()].filter((rule) => rule !== 'unlimited');
    const extras = [...this.countries.values()].filter((limits) => limits !== 'deny');
    return Math.max(0, ...rules.map(({ weight }) => weight)) + Math.max(0, ...extras.map(weightOf));
  }

  private derive(key: string, make: () => Planned): Planned {
    this.derived ??= new LRUCache({ maxSize: MAX_CACHED_RULES, sizeCalculation: () => 1 });
    let planned = this.derived.get(key);
    if (!planned) this.derived.set(key, (planned = make()));
    return planned;
  }

  private parseRule(limit: unknown, place: string, blockMs?: number): Rule | 'unlimited' {
    return (
      matchChoice(limit, ['unlimited'] as const) ??
      this.ruleWith(parseLimits(limit, place, this.limitContext), blockMs)
    );
  }

  private ruleWith(limits: readonly Limit[], blockMs = this.blockMs): Rule {
    return ruleOf(this.context.name, limits, {
      blockMs,
      outage: this.outage,
      // An override or a plan can bring a block or a concurrency limit to a policy with a lease.
      lease:
        blockMs > 0 || limits.some((limit) => limit.concurrent) ? undefined : this.lease?.(limits),
      sync: blockMs > 0 ? undefined : this.sync?.(limits),
    });
  }
}
