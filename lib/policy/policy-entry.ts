import { digest } from '../core/identity.js';
import { withChanges } from './changes.js';
import type { PolicyChanges, PolicyOptions } from './policy-options.js';
import { Policy, type PolicyContext } from './policy.js';

const READABLE_NAME = /^[\w./#-]{1,64}$/;

/** What one caller has in place of a policy's limits. */
export interface Override {
  /** JSON. */
  readonly limit: string;
  readonly label: string;
  readonly expiresAt: number;
}

/** Throws if a policy cannot work in a place where it is used. */
export type Requirement = (policy: Policy) => void;

/** A name as part of a key. It holds neither ':' nor '@', which separate the parts. */
function keyPart(name: string): string {
  return READABLE_NAME.test(name) ? name : `~${digest(name)}`;
}

/** One declared policy, through all of its live changes. */
export class PolicyEntry {
  readonly name: string;
  /** What stands before a caller's id in the key of its counter. */
  readonly prefix: string;
  /** Those of a `perRoute` policy's handlers. */
  readonly routePrefixes: string[] = [];
  readonly overrides = new Map<string, Override>();
  current: Policy;
  changes: PolicyChanges = {};
  private readonly requirements = new Map<string, Requirement>();

  constructor(
    readonly code: PolicyOptions,
    readonly context: PolicyContext,
    requirement: Requirement,
  ) {
    this.name = context.name;
    this.prefix = `${keyPart(context.name)}:`;
    this.current = new Policy(code, context);
    this.require('module', requirement);
  }

  prefixFor(route: string): string {
    if (!this.current.perRoute) return this.prefix;
    const prefix = `${keyPart(this.name)}@${keyPart(route)}:`;
    this.routePrefixes.push(prefix);
    return prefix;
  }

  /** Checks now, and before every live change. One requirement of each kind is enough. */
  require(kind: string, requirement: Requirement): void {
    if (this.requirements.has(kind)) return;
    requirement(this.current);
    this.requirements.set(kind, requirement);
  }

  /** The policy that `changes` would give. Throws if they are not valid. */
  compile(changes: PolicyChanges): Policy {
    const policy = new Policy(withChanges(this.code, changes), this.context);
    for (const requirement of this.requirements.values()) requirement(policy);
    return policy;
  }
}
