import calculateSlot from 'cluster-key-slot';
import { callerIn } from '../counters/counter-table.js';

const FORMAT_VERSION = 1;
const HASH_SLOTS = 16_384;

/** The sorted sets of each hash tag, and the suffix of a counter's archive. lua/filing.lua explains them. */
export const CALLERS_KEY = '~callers';
export const EXPIRIES_KEY = '~expiries';
export const ARCHIVE = '~past';

/** For each of `count` equal ranges of hash slots, the first number that falls near its middle. */
function evenlySpacedTags(count: number): string[] {
  const width = HASH_SLOTS / count;
  const tags: string[] = [];
  for (let candidate = 0, found = 0; found < count; candidate++) {
    const position = calculateSlot(String(candidate)) / width;
    const range = Math.floor(position);
    if (tags[range] === undefined && Math.abs(position - range - 0.5) < 0.05) {
      tags[range] = String(candidate);
      found++;
    }
  }
  return tags;
}

/** The names of everything in Redis. docs/stored-format.md describes them. */
export class KeyLayout {
  /** The prefix of the counters' keys, for each batch queue. Only a sharded Redis has more than one. */
  tagPrefixes: readonly string[];
  readonly channel: string;
  readonly root: string;
  /** What is between the braces in the app's `keyPrefix`, which decides the slot of every key. */
  readonly ownTag: string | undefined;

  constructor(prefix: string, hashTags: number | undefined) {
    this.root = `${prefix}:${FORMAT_VERSION}:`;
    this.ownTag = /\{(.*?)\}/s.exec(prefix)?.[1];
    this.tagPrefixes = [this.root];
    if (hashTags) this.spreadOver(hashTags);
    this.channel = `${this.root}events`;
  }

  /** A key that is no counter. Its tag does not depend on `hashTags`, so changing that keeps it. */
  shared(name: string): string {
    return `${this.root}{fleet}${name}`;
  }

  spreadOver(hashTags: number): void {
    this.tagPrefixes = evenlySpacedTags(hashTags).map((tag) => `${this.root}{${tag}}`);
  }

  /** The prefix for a key that starts with a counter's, or `undefined` for any other. */
  prefixOf(name: string): string | undefined {
    const caller = callerIn(name);
    return caller && this.tagPrefixes[calculateSlot(caller) % this.tagPrefixes.length];
  }

  /** A SCAN pattern for every key of ours. */
  get pattern(): string {
    return `${this.root.replace(/[\\*?[\]]/g, '\\$&')}*`;
  }
}
