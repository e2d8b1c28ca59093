import { parseDuration } from '../policy/parse/duration.js';
import { parseObject, withDefault } from '../policy/parse/object.js';
import { tierName } from '../policy/parse/policy-fields.js';
import { oneOf, parseBoolean, parseFunction, parseRecord } from '../policy/parse/values.js';
import type { Duration } from '../policy/policy-options.js';
import { mistake } from '../util/errors.js';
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
  /** In milliseconds. */
  readonly maxWait: number | undefined;
  readonly mode: 'enforce' | 'shadow';
}

function parseMaxWait(value: unknown, place: string): number {
  const ms = parseDuration(value, place);
  if (ms >= 10 && ms <= LONGEST_WAIT_MS) return ms;
  throw mistake(place, value, "use from '10ms' to '10s'.");
}

function parseTiers(value: unknown, place: string): Map<string, Priority> {
  const tiers = new Map<string, Priority>();
  for (const [tier, priority] of Object.entries(parseRecord(value, place)))
    tiers.set(tierName(tier) as string, oneOf(PRIORITIES)(priority, `${place}.${tier}`));
  return tiers;
}

/** Returns `undefined` if the option is turned off. */
export function parseOverload(
  given: boolean | string | OverloadOptions,
): OverloadConfig | undefined {
  if (typeof given !== 'object')
    return parseBoolean(given, 'overload') ? parseOverload({}) : undefined;
  return parseObject(given, 'overload', {
    tiers: withDefault(parseTiers, {}),
    priority: parseFunction,
    maxWait: parseMaxWait,
    mode: withDefault(oneOf(['enforce', 'shadow']), 'enforce'),
  });
}
