import { durationWithin } from '../policy/parse/duration.js';
import { parseEntries, tierName } from '../policy/parse/policy-fields.js';
import type { Duration } from '../policy/policy-options.js';
import { orBoolean, withDefault } from '../util/parse-object.js';
import { oneOf, parseFunction, type Parser } from '../util/parse-values.js';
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

function parseTiers(value: unknown, place: string): Map<string, Priority> {
  return parseEntries(value, place, tierName, oneOf(PRIORITIES));
}

/** Gives `undefined` if the option is turned off. */
export const parseOverload = orBoolean({
  tiers: withDefault(parseTiers, {}),
  priority: parseFunction as Parser<OverloadOptions['priority']>,
  maxWait: durationWithin(10, LONGEST_WAIT_MS),
  mode: withDefault(oneOf(['enforce', 'shadow']), 'enforce'),
});

export type OverloadConfig = NonNullable<ReturnType<typeof parseOverload>>;
