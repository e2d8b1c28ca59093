import { digest } from '../model/identity.js';
import { RateLimitConfigError } from '../util/errors.js';
import { withChanges } from './changes.js';
import type { PolicyChanges, PolicyOptions } from './policy-options.js';
import { Policy, type PolicyContext, type RuleChoice } from './policy.js';

const READABLE_NAME = /^[\w./#-]{1,64}$/;

/** What one caller has in place of a policy's limits. */
export interface Override {
  /** JSON. */
  readonly limit: string;
  readonly label: string;
  readonly expiresAt: number;
  /** The parsed limit, until the policy changes. */
  ruleChoice: RuleChoice | undefined;
}

/** Throws if a policy cannot work in a place where it is used. */
export type Requirement = (policy: Policy) => void;

/** A name that is not safe in a key is hashed. ':' and '@' separate the parts of a key. */
function keyPart(name: string): string {
  return READABLE_NAME.test(name) ? name : `~${digest(name)}`;
}

/** One declared policy, through all of its live changes. */
export class PolicyEntry {
  readonly name = this.context.name;
  /** The key of a counter is this and the caller's id. */
  readonly prefix = `${keyPart(this.name)}:`;
  /** The prefix of each handler, if the policy is `perRoute`. */
  readonly routePrefixes: string[] = [];
  readonly overrides = new Map<string, Override>();
  current = new Policy(this.declared, this.context);
  /** False if only the app's code calls the policy. */
  limitsRequests = false;
  changes: PolicyChanges = {};
  private readonly listeners: (() => void)[] = [];
  private readonly startsWithSlots = this.current.holdsSlots;
  private requirement: Requirement | undefined;

  constructor(
    readonly declared: PolicyOptions,
    readonly context: PolicyContext,
  ) {}

  /** Puts live changes in force. Throws if they are not valid. */
  apply(changes: PolicyChanges): void {
    this.current = this.compile(changes);
    this.changes = changes;
    for (const override of this.overrides.values()) override.ruleChoice = undefined;
    for (const listener of this.listeners) listener();
  }

  onChange(listener: () => void): void {
    this.listeners.push(listener);
  }

  prefixFor(route: string): string {
    if (!this.current.perRoute) return this.prefix;
    const prefix = `${keyPart(this.name)}@${keyPart(route)}:`;
    if (!this.routePrefixes.includes(prefix)) this.routePrefixes.push(prefix);
    return prefix;
  }

  /** Checks a requirement now, and before every live change. It replaces any earlier one. */
  require(requirement: Requirement): void {
    requirement(this.current);
    this.requirement = requirement;
  }

  choiceOf(override: Override): RuleChoice {
    override.ruleChoice ??= this.current.overriddenBy(override.limit);
    return override.ruleChoice;
  }

  /** @param limit JSON. Throws if the policy could not have that limit. */
  checkOverride(limit: string): RuleChoice {
    const ruleChoice = this.current.overriddenBy(limit);
    if (typeof ruleChoice !== 'string' && ruleChoice.holdsSlot)
      this.compile({ ...this.changes, limit: JSON.parse(limit) });
    return ruleChoice;
  }

  /** The policy that `changes` would give. Throws if they are not valid. */
  compile(changes: PolicyChanges): Policy {
    const policy = new Policy(withChanges(this.declared, changes), this.context);
    // Slots must be released. Handlers and code are set up for that only if the policy starts with some.
    if (policy.holdsSlots && !this.startsWithSlots) {
      throw new RateLimitConfigError(
        `'${this.name}' has no { concurrent } limit in the code, so it cannot get one while running. Add one to the code; its number can then change.`,
      );
    }
    this.requirement?.(policy);
    return policy;
  }
}
