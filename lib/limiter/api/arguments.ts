// Parses the arguments of RateLimiter's methods.
import { inspect } from 'node:util';
import type { PolicyName } from '../../model/declared-types.js';
import { MAX_CHECKS_PER_REQUEST, MAX_QUOTA } from '../../model/limit.js';
import { bind, Level, type Binding } from '../../policy/binding.js';
import { limitText } from '../../policy/plan.js';
import type { PolicyEntry } from '../../policy/policy-entry.js';
import type { Count, Duration, LimitOptions } from '../../policy/policy-options.js';
import type { PolicyRegistry } from '../../policy/policy-registry.js';
import { mistake, RateLimitConfigError } from '../../util/errors.js';
import { isRecord, optional, parseCount, requireKnownFields } from '../../util/parse-values.js';
import type { PolicyCheck } from '../request/policy-check.js';
import { TrackedDecision } from '../request/tracked-decision.js';

/** One cost for all of a call's policies, or one for each by its name. */
export type Costs = Count | Readonly<Partial<Record<PolicyName, Count>>>;

/** Options of `RateLimiter.consume`. */
export interface ConsumeOptions {
  /** Default: the policy's `cost` if that is a number, else 1. */
  cost?: Costs;
  /** In place of the plan, the tier and the policy's own limit. An override still comes first. */
  limit?: LimitOptions | null;
}

/** Options of `RateLimiter.acquire`. */
export interface AcquireOptions extends ConsumeOptions {
  /** A duration or milliseconds, after which the answer is a refusal. Default: no end. */
  maxWait?: Duration | number;
  /** Ends the wait, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** Options of `RateLimiter.charge`. */
export interface ChargeOptions {
  /** Such as the job's or the payment's. Each counts once for a caller under a policy. */
  id?: string | number;
}

const CONSUME_FIELDS = ['cost', 'limit'];

/** `{ id: undefined }` is refused: it comes from a misread payload, and would count every time. */
export function idIn(options: ChargeOptions, what: string): string | undefined {
  if (!('id' in options)) return undefined;
  const { id } = options;
  if ((typeof id === 'string' && id.trim() !== '') || Number.isSafeInteger(id))
    return String(id).trim();
  throw mistake(`The ${what}'s id`, id, `give the text or number that names this ${what}.`);
}

/** JavaScript would ignore options that a method does not have. `map` and `forEach` pass two more arguments. */
export function requireNoMore(method: string, more: readonly unknown[]): void {
  if (more.length === 1 && more[0] !== undefined)
    throw new RateLimitConfigError(
      `${method} has been given one argument too many, which it would ignore.`,
    );
}

function bindCall(entry: PolicyEntry, { cost, limit }: ConsumeOptions): Binding {
  const given = isRecord(cost) ? cost[entry.name] : cost;
  const ownCost = optional(given, (count) => parseCount(count, 'The cost', 0, MAX_QUOTA));
  const plan = optional(limit ?? undefined, (own) =>
    entry.current.parsedPlan(limitText(own), 'The limit'),
  );
  return bind(entry, Level.method, ownCost, plan?.ruleChoice);
}

export function bindingsOf(
  registry: PolicyRegistry,
  policies: string | readonly string[],
  options: ConsumeOptions = {},
): readonly Binding[] {
  if (!isRecord(options)) throw mistake('The options', options, 'write { cost }.');
  requireKnownFields(options, 'the options', CONSUME_FIELDS);
  const { cost, limit } = options;
  if (!Array.isArray(policies) && !isRecord(cost))
    return [bindCall(registry.get(policies as string), options)];

  const entries = [...new Set([policies].flat().map((name) => registry.get(name)))];
  if (entries.length === 0 || entries.length > MAX_CHECKS_PER_REQUEST)
    throw mistake('The policies', policies, `name from 1 to ${MAX_CHECKS_PER_REQUEST}.`);
  if (limit && entries.length > 1)
    throw mistake('The limit', limit, 'it could be meant for any of the policies. Name only one.');
  const names = entries.map(({ name }) => name);
  if (isRecord(cost)) requireKnownFields(cost, 'the cost', names);
  return entries.map((entry) => bindCall(entry, options));
}

/** Throws unless it is a decision of this library that can be settled or released. */
export function tracked(decision: unknown): TrackedDecision {
  if (decision instanceof TrackedDecision && !decision.peeked) return decision;
  const fix =
    decision instanceof TrackedDecision
      ? 'it comes from peek, which charges nothing. Use consume.'
      : 'give the very object that the limiter gave, not a copy.';
  throw mistake('The decision', decision, fix);
}

export function actualCosts(
  registry: PolicyRegistry,
  decision: TrackedDecision,
  given: unknown,
): [PolicyCheck, number][] {
  if (!isRecord(given)) {
    const cost = parseCount(given, 'The actual cost', 0, MAX_QUOTA);
    const { metered } = decision;
    const deciding = metered.some(({ enforced }) => enforced)
      ? metered.filter(({ enforced }) => enforced)
      : metered;
    // Only 0 means the same in every unit. A shadow policy in another unit keeps its reservation.
    const alike = metered.filter((check) => cost === 0 || check.cost === deciding[0].cost);
    if (deciding.every((check) => alike.includes(check)))
      return alike.map((check) => [check, cost]);
    const form = deciding
      .map(({ entry }) => `${inspect(entry.name).replace(/^'(\w+)'$/, '$1')}: …`)
      .join(', ');
    const fix = `the policies have reserved different costs, so one number cannot be right for all. Write { ${form} }.`;
    throw mistake('The actual cost', given, fix);
  }
  const costs = Object.entries(given);
  if (costs.length === 0) throw mistake('The actual cost', given, 'name at least one policy.');
  return costs.flatMap(([name, value]) => {
    const entry = registry.get(name, 'A policy to settle');
    if (!decision.covers(entry))
      throw mistake('A policy to settle', name, 'it is not among those of this decision.');
    const cost = parseCount(value, `The actual cost under '${name}'`, 0, MAX_QUOTA);
    return decision.checks
      .filter((check) => check.entry === entry)
      .map((check): [PolicyCheck, number] => [check, cost]);
  });
}
