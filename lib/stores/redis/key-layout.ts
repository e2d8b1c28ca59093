import calculateSlot from 'cluster-key-slot';

const FORMAT_VERSION = 1;
const SLOTS = 16_384;

/** For each of `count` equal ranges of slots, the first number whose slot is near its middle. */
function evenlySpacedTags(count: number): string[] {
  const width = SLOTS / count;
  const tags: string[] = [];
  for (let candidate = 0, found = 0; found < count; candidate++) {
    const place = calculateSlot(String(candidate)) / width;
    const range = Math.floor(place);
    if (tags[range] === undefined && Math.abs(place - range - 0.5) < 0.05) {
      tags[range] = String(candidate);
      found++;
    }
  }
  return tags;
}

/** The names of everything in Redis. docs/stored-format.md describes them. */
export class KeyLayout {
  /** What stands before a counter's key, for each lane. Only Cluster has more than one. */
  readonly lanePrefixes: readonly string[];
  readonly channel: string;
  readonly settings: string;
  readonly changes: string;
  readonly expiries: string;
  readonly instances: string;
  private readonly root: string;
  private readonly shared: string;

  constructor(prefix: string, hashTags: number | undefined) {
    const root = (this.root = `${prefix}:${FORMAT_VERSION}:`);
    this.lanePrefixes = hashTags
      ? evenlySpacedTags(hashTags).map((tag) => `${root}{${tag}}`)
      : [root];
    this.channel = `${root}events`;
    // The tag does not depend on `hashTags`, so that changing that keeps the live settings.
    const shared = (this.shared = `${root}{fleet}`);
    this.settings = `${shared}settings`;
    this.changes = `${shared}changes`;
    this.expiries = `${shared}expiries`;
    this.instances = `${shared}instances`;
  }

  report(instance: string): string {
    return `${this.instances}:${instance}`;
  }

  /** A SCAN pattern for every key of ours. */
  get pattern(): string {
    return `${this.root.replace(/[\\*?[\]]/g, '\\$&')}*`;
  }

  isCounter(key: string): boolean {
    return !key.startsWith(this.shared);
  }
}
