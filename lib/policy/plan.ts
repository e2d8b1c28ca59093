import { LRUCache } from 'lru-cache';
import { mistake } from '../util/errors.js';
import { withQuota, type Limit, type Rule } from '../model/limit.js';
import type { PolicyMode } from './policy-options.js';
import type { Policy, RuleChoice } from './policy.js';

const MAX_KNOWN = 10_000;
/** How many plans have their limits built at a time. Those of a request die young. */
const MAX_BUILT = 1024;
const ANCHOR = /(?<="anchor":")[^"]*/g;
/** JSON has no control characters. */
const [QUOTA_HOLE, ANCHOR_HOLE] = ['\x01', '\x02'];

function exactly(this: Record<string, unknown>, key: string, value: unknown): unknown {
  // JSON would make null of it, which passes for a field that is left out.
  const given = this[key];
  if (typeof value === 'number' ? !Number.isFinite(value) : value === null && given !== null)
    throw mistake(`The field ${key}`, given, 'give a valid one.');
  return typeof value === 'bigint' ? String(value) : value;
}

/** A limit from the app's data. As text it is a copy, and equal limits come to share one rule. */
export function limitText(limit: unknown): string {
  return JSON.stringify(limit, exactly) ?? 'null';
}

/** What plans share that differ only in their main quota and their anchor. It has those of the first. */
interface Form {
  readonly text: string;
  readonly policy: Policy;
  readonly mode: PolicyMode | undefined;
  readonly ruleChoice: RuleChoice;
  readonly quota: number;
  /** A wall time, or 0. */
  readonly anchor: number;
}

/** The limits of a form with another's quota and anchor. */
function filledIn(form: Form, quota: number, anchor: number): Limit[] {
  return (form.ruleChoice as Rule).limits.map((limit) => {
    const own = (figure: number): number => (figure === form.quota ? quota : figure);
    const isAnchored = form.anchor !== 0 && limit.periods?.anchor === form.anchor;
    const periods = isAnchored ? limit.periods?.from(anchor) : limit.periods;
    return withQuota(limit, own(limit.quota), own(limit.burst), periods);
  });
}

function formOf(text: string, policy: Policy): Form {
  const { ruleChoice, mode } = policy.parsePlan(text);
  if (typeof ruleChoice === 'string')
    return { text, policy, mode, ruleChoice, quota: 0, anchor: 0 };
  if (ruleChoice.holdsSlot && !policy.holdsSlots)
    throw mistake(
      'Its limit',
      JSON.parse(text),
      "for { concurrent }, the policy's own limit must have one too.",
    );
  const { quota } = ruleChoice.limits[Math.max(0, ruleChoice.credited)];
  const [first = 0, other] = new Set(
    ruleChoice.limits.flatMap(({ periods }) => periods?.anchor || []),
  );
  const anchor = first > 0 && !other && new Set(text.match(ANCHOR)).size === 1 ? first : 0;
  const withHoles = anchor === 0 ? text : text.replace(ANCHOR, ANCHOR_HOLE);
  return {
    text: withHoles.replaceAll(`${quota}`, QUOTA_HOLE),
    policy,
    mode,
    ruleChoice,
    quota,
    anchor,
  };
}

/** The same for two forms if either, filled in, gives the other's rule. */
function keyOf(form: Form): string {
  const { text, ruleChoice } = form;
  if (typeof ruleChoice === 'string') return `form ${text}`;
  const limits = filledIn(form, -1, -1).map((limit) => ({ ...limit, algorithm: undefined }));
  return `form ${JSON.stringify([text, limits, ruleChoice.blockMs, ruleChoice.lease, ruleChoice.sync])}`;
}

/** Each policy's recent plans, by their text and by their form. */
const known = new WeakMap<Policy, LRUCache<string, Plan>>();
const built = new Array<Plan | undefined>(MAX_BUILT).fill(undefined);
let nextBuilt = 0;

/**
 * What a policy's `plan` has given for one caller, and that caller's rule. Every customer may have
 * one of its own, so it holds two numbers and builds its limits when they are needed.
 */
export class Plan implements Rule {
  private ownLimits: readonly Limit[] | undefined = undefined;

  private constructor(
    private readonly form: Form,
    private readonly quota: number,
    private readonly anchor: number,
  ) {}

  /** Throws if the policy could not have it. Gives `previous` if that is the same, since the caches know it. */
  static of(answer: unknown, policy: Policy, previous: Plan | undefined): Plan {
    let plans = known.get(policy);
    if (!plans)
      known.set(policy, (plans = new LRUCache({ maxSize: MAX_KNOWN, sizeCalculation: () => 1 })));
    const text = limitText(answer);
    let plan = plans.get(text);
    if (!plan) {
      const form = formOf(text, policy);
      const key = keyOf(form);
      plan = new Plan(plans.get(key)?.form ?? form, form.quota, form.anchor);
      plans.set(key, plan).set(text, plan);
    }
    const { form, quota, anchor } = plan;
    const isSame = previous?.form === form && previous.quota === quota;
    return isSame && previous.anchor === anchor ? previous : plan;
  }

  get text(): string {
    const anchor = new Date(this.anchor).toJSON().slice(0, -1);
    return this.form.text.replaceAll(QUOTA_HOLE, `${this.quota}`).replaceAll(ANCHOR_HOLE, anchor);
  }

  get mode(): PolicyMode | undefined {
    return this.form.mode;
  }

  get limits(): readonly Limit[] {
    if (this.ownLimits) return this.ownLimits;
    const oldest = built[(nextBuilt = (nextBuilt + 1) % MAX_BUILT)];
    if (oldest) oldest.ownLimits = undefined;
    built[nextBuilt] = this;
    return (this.ownLimits = filledIn(this.form, this.quota, this.anchor));
  }

  get policy(): string {
    return this.shared.policy;
  }

  get unshown(): number {
    return this.shared.unshown;
  }

  get credited(): number {
    return this.shared.credited;
  }

  get weight(): number {
    return this.shared.weight;
  }

  get holdsSlot(): boolean {
    return this.shared.holdsSlot;
  }

  get blockMs(): number {
    return this.shared.blockMs;
  }

  get outage(): Rule['outage'] {
    return this.shared.outage;
  }

  get lease(): Rule['lease'] {
    return this.shared.lease;
  }

  get sync(): Rule['sync'] {
    return this.shared.sync;
  }

  private get shared(): Rule {
    return this.form.ruleChoice as Rule;
  }

  /** Parsed anew after a live change, which may have brought another algorithm or block. */
  choiceUnder(policy: Policy): RuleChoice {
    const { form } = this;
    if (policy !== form.policy) return policy.planned(this.text).ruleChoice;
    return typeof form.ruleChoice === 'string' ? form.ruleChoice : this;
  }
}
