import { LRUCache } from 'lru-cache';

/** An LRU cache that grows as it fills. The library's own `max` would allocate all of it at once. */
export function lruCache<Value extends NonNullable<unknown>>(
  maxEntries: number,
): LRUCache<string, Value> {
  return new LRUCache({ maxSize: maxEntries, sizeCalculation: () => 1 });
}

/** Caches a function's result for as long as its argument lives. */
export function memoize<Key extends object, Value>(make: (key: Key) => Value): (key: Key) => Value {
  const values = new WeakMap<Key, Value>();
  return (key) => {
    if (!values.has(key)) values.set(key, make(key));
    return values.get(key) as Value;
  };
}
