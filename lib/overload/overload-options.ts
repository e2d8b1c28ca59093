import { mistake } from '../util/errors.js';
import { parseDuration } from '../policy/parse/duration.js';
import { tierName } from '../policy/parse/policy-fields.js';
import {
  optional,
  parseBoolean,
  parseChoice,
  parseFields,
  parseFunction,
  parseRecord,
} from '../policy/parse/values.js';
import type { Duration } from '../policy/policy-options.js';
import { PRIORITIES, type Priority } from './priority.js';
import { LONGEST_WAIT_MS } from './queue.js';

/** The options of `overload`. None is needed. */
export interface OverloadOptions {
  /** The priority of each tier. Other callers are `'normal'`. */
  tiers?: Readonly<Record<string, Priority>>;
  /** Asked about a request that has to wait, before its body is read. With `undefined`, the tier decides. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any
  priority?: (request: any) => Priority | undefined | Promise<Priority | undefined>;
  /** The longest wait in the queue during an overload. Default: 50 ms, and more in a slow app. */
  maxWait?: Duration;
  /** With `'shadow'`, what would be shed is reported, and served. Default `'enforce'`. */
  mode?: 'enforce' | 'shadow';
}

export interface OverloadConfig {
  readonly tiers: ReadonlyMap<string, Priority>;
  readonly priority: OverloadOptions['priority'];
  readonly maxWaitMs: number | undefined;
  readonly mode: 'enforce' | 'shadow';
}

function parseMaxWait(value: unknown): number {
  const ms = parseDuration(value, 'overload.maxWait');
  if (ms >= 10 && ms <= LONGEST_WAIT_MS) return ms;
  throw mistake('overload.maxWait', value, "use from '10ms' to '10s'.");
}

/** Returns `undefined` if the option is turned off. */
export function parseOverload(
  given: boolean | string | OverloadOptions,
): OverloadConfig | undefined {
  if (typeof given !== 'object')
    return parseBoolean(given, 'overload') ? parseOverload({}) : undefined;
  const options = parseFields(given, 'overload', ['tiers', 'priority', 'maxWait', 'mode']);
  const tiers = Object.entries(parseRecord(options.tiers ?? {}, 'overload.tiers')).map(
    ([tier, priority]): [string, Priority] => [
      tierName(tier) as string,
      parseChoice(priority, `overload.tiers.${tier}`, PRIORITIES),
    ],
  );
  return {
    tiers: new Map(tiers),
    priority: parseFunction(options.priority, 'overload.priority'),
    maxWaitMs: optional(options.maxWait, parseMaxWait),
    mode: parseChoice(options.mode ?? 'enforce', 'overload.mode', ['enforce', 'shadow']),
  };
}
