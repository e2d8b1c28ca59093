// Every customer may have a plan of its own, and most plans differ only in a quota and an anchor.
// To save memory, a plan holds those two numbers and shares the rest in a template.
import { NO_RULE, withQuota, type Limit, type Rule } from '../model/limit.js';
import { mistake } from '../util/errors.js';
import type { PolicyMode } from './policy-options.js';
import type { Policy, RuleChoice } from './policy.js';

/** At most this many plans keep their limits built. The others build them again when needed. */
const MAX_BUILT = 1024;
const ANCHOR = /(?<="anchor":")[^"]*/g;
/** Placeholders in a template's text. JSON never has control characters. */
const [QUOTA_PLACEHOLDER, ANCHOR_PLACEHOLDER] = ['\x01', '\x02'];

/** JSON writes NaN and an invalid Date as null, which would pass for a field that is left out. */
function strictReplacer(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const given = this[key];
  if (typeof value === 'number' ? !Number.isFinite(value) : value === null && given !== null)
    throw mistake(`The field ${key}`, given, 'give a valid one.');
  return typeof value === 'bigint' ? String(value) : value;
}

/** The JSON of a limit from the app's data. It serves as a copy, and as a cache key. */
export function limitText(limit: unknown): string {
  return JSON.stringify(limit, strictReplacer) ?? 'null';
}

/** A parsed plan, in which other plans replace `quota` and `anchor` with their own. */
interface Template {
  /** The plan's JSON, with placeholders. */
  readonly text: string;
  readonly policy: Policy;
  readonly mode: PolicyMode | undefined;
  readonly ruleChoice: RuleChoice;
  /** `NO_RULE` for 'unlimited' and 'deny'. */
  readonly rule: Rule;
  readonly quota: number;
  /** A wall time, or 0 if the plan has no anchor or several. */
  readonly anchor: number;
}

function parseTemplate(json: string, policy: Policy): Template {
  const { ruleChoice, mode } = policy.parsePlan(json);
  const rule = typeof ruleChoice === 'string' ? NO_RULE : ruleChoice;
  if (rule.holdsSlot && !policy.holdsSlots) {
    const fix = "for { concurrent }, the policy's own limit must have one too.";
    throw mistake('Its limit', JSON.parse(json), fix);
  }
  const quota = rule.limits[Math.max(0, rule.credited)]?.quota ?? 0;
  const [first = 0, other] = new Set(rule.limits.flatMap(({ periods }) => periods?.anchor || []));
  const anchor = first > 0 && !other && new Set(json.match(ANCHOR)).size === 1 ? first : 0;
  const withoutAnchor = anchor === 0 ? json : json.replace(ANCHOR, ANCHOR_PLACEHOLDER);
  const text = withoutAnchor.replaceAll(`${quota}`, QUOTA_PLACEHOLDER);
  return { text, policy, mode, ruleChoice, rule, quota, anchor };
}

function fillIn(template: Template, quota: number, anchor: number): Limit[] {
  const own = (figure: number): number => (figure === template.quota ? quota : figure);
  return template.rule.limits.map((limit) => {
    const isAnchored = template.anchor !== 0 && limit.periods?.anchor === template.anchor;
    const periods = isAnchored ? limit.periods?.from(anchor) : limit.periods;
    return withQuota(limit, own(limit.quota), own(limit.burst), periods);
  });
}

/** Two templates have the same key if either, filled in, gives the other's rule. */
function keyOf(template: Template): string {
  const { blockMs, blocks, lease, sync } = template.rule;
  const limits = fillIn(template, -1, -1).map((limit) => ({ ...limit, algorithm: undefined }));
  return `template ${JSON.stringify([template.text, limits, blockMs, blocks, lease, sync])}`;
}

/** A ring of the plans whose limits are built. */
const built = new Array<Plan | undefined>(MAX_BUILT).fill(undefined);
let latestBuilt = 0;

/** What a policy's `plan` function has given for one caller. It is also that caller's rule. */
export class Plan implements Rule {
  private builtLimits: readonly Limit[] | undefined = undefined;

  private constructor(
    private readonly template: Template,
    private readonly quota: number,
    private readonly anchor: number,
  ) {}

  /** Throws if `answer` is not valid. Keeps an equal `previous`, since rules are compared by reference. */
  static of(answer: unknown, policy: Policy, previous: Plan | undefined): Plan {
    const text = limitText(answer);
    const plan = policy.cached(`plan ${text}`, () => {
      const own = parseTemplate(text, policy);
      const shared = policy.cached(keyOf(own), () => own);
      return new Plan(shared, own.quota, own.anchor);
    });
    const isAlike = previous?.template === plan.template && previous.quota === plan.quota;
    return isAlike && previous.anchor === plan.anchor ? previous : plan;
  }

  get text(): string {
    const anchor = new Date(this.anchor).toJSON().slice(0, -1);
    const { text } = this.template;
    return text
      .replaceAll(QUOTA_PLACEHOLDER, `${this.quota}`)
      .replaceAll(ANCHOR_PLACEHOLDER, anchor);
  }

  get mode(): PolicyMode | undefined {
    return this.template.mode;
  }

  get limits(): readonly Limit[] {
    if (this.builtLimits) return this.builtLimits;
    latestBuilt = (latestBuilt + 1) % MAX_BUILT;
    const oldest = built[latestBuilt];
    if (oldest) oldest.builtLimits = undefined;
    built[latestBuilt] = this;
    this.builtLimits = fillIn(this.template, this.quota, this.anchor);
    return this.builtLimits;
  }

  get policy(): string {
    return this.template.rule.policy;
  }

  get unshown(): number {
    return this.template.rule.unshown;
  }

  get credited(): number {
    return this.template.rule.credited;
  }

  get weight(): number {
    return this.template.rule.weight;
  }

  get holdsSlot(): boolean {
    return this.template.rule.holdsSlot;
  }

  get blockMs(): number {
    return this.template.rule.blockMs;
  }

  get blocks(): Rule['blocks'] {
    return this.template.rule.blocks;
  }

  get outage(): Rule['outage'] {
    return this.template.rule.outage;
  }

  get lease(): Rule['lease'] {
    return this.template.rule.lease;
  }

  get sync(): Rule['sync'] {
    return this.template.rule.sync;
  }

  get keepMs(): number {
    return this.template.rule.keepMs;
  }

  get unsure(): boolean {
    return false;
  }

  /** After a live change the plan is parsed again, since the algorithm or the block may differ. */
  choiceUnder(policy: Policy): RuleChoice {
    const { template } = this;
    if (policy !== template.policy) return policy.parsedPlan(this.text).ruleChoice;
    return typeof template.ruleChoice === 'string' ? template.ruleChoice : this;
  }
}
