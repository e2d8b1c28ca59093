import { detached } from '../core/identity.js';

const GENERATION_SIZE = 12_000;
const ADMITTED_SHARE = 1 / 16;
const MAX_TEXT_LENGTH = 256;

/**
 * Remembers the answers for recent callers, in two generations of which the older is dropped whole.
 * On a hit that costs one map read, where an LRU list would double the cost of the in-process store.
 */
export function memoize<Value>(compute: (text: string) => Value): (text: string) => Value {
  let recent = new Map<string, Value>();
  let older = new Map<string, Value>();
  return (text) => {
    let value = recent.get(text);
    if (value !== undefined) return value;
    if (text.length > MAX_TEXT_LENGTH) return compute(text);

    value = older.get(text);
    const key = detached(text);
    // Under a crowd, keeping every newcomer would only make garbage. A regular soon gets in.
    if (value === undefined && older.size > 0 && Math.random() > ADMITTED_SHARE)
      return compute(key);
    value ??= compute(key);
    if (recent.size === GENERATION_SIZE) [older, recent] = [recent, new Map()];
    recent.set(key, value);
    return value;
  };
}
