import { detached } from '../model/identity.js';
import type { Sample } from './sample.js';

/** A request is late once it has taken its route's usual latency times the factor, plus the margin. */
const LATE = { factor: 1.5, marginMs: 20 };
/** The usual latency falls quickly and rises slowly, so that time in a queue does not become usual. */
const SMOOTHING = { fallMs: 1000, riseMs: 10_000, maxWeight: 0.25 };
/** One pause of the whole process cannot make a route late for this many ticks. */
const SLOW_TICKS = 4;

const MAX_DEPTH = 5;
const MAX_CHILDREN = 64;
export const MAX_ROUTES = 2000;
/** A word, or a version such as `v2`. Any other path segment is taken for an id. */
const WORD = /^(?:[a-z_.-]{1,32}|v\d{1,31})$/i;

/** The load and the usual latency of one route. */
export class RouteStats {
  inFlight = 0;
  /** Whether the in-flight limit applies to this route. */
  isLimited = false;
  usualMs = Infinity;
  /** No request is late until the route has responded once, which a long poll may not do for minutes. */
  lateAfterMs = Infinity;
  private lateTicks = 0;
  private updatedAt = 0;

  get isSlow(): boolean {
    return this.lateTicks === SLOW_TICKS;
  }

  /** @param sample The responses of one tick. */
  update(sample: Sample, now: number): void {
    const change = sample.meanMs - this.usualMs;
    const weight = (now - this.updatedAt) / (change < 0 ? SMOOTHING.fallMs : SMOOTHING.riseMs);
    if (this.usualMs === Infinity) this.usualMs = sample.meanMs;
    else if (!this.isLimited) this.usualMs += change * Math.min(weight, SMOOTHING.maxWeight);
    this.lateAfterMs = this.usualMs * LATE.factor + LATE.marginMs;
    if (sample.isMostlyLate) this.lateTicks = Math.min(this.lateTicks + 1, SLOW_TICKS);
    else this.lateTicks = Math.max(this.lateTicks - 1, 0);
    this.updatedAt = now;
  }
}

class TrieNode {
  readonly route = new RouteStats();
  readonly words = new Map<string, TrieNode>();
  wildcard: TrieNode | undefined;
}

/**
 * Tells routes apart by method and path, before any router has seen the request. Ids share a node's
 * wildcard. So do new words once the node is full, so that made-up paths cannot grow the trie.
 */
export class RouteTrie {
  size = 0;
  private readonly root = new TrieNode();

  find(method: string, url: string): RouteStats {
    const query = url.indexOf('?');
    const end = query < 0 ? url.length : query;
    let node = this.childOf(this.root, method);
    for (let from = 1, depth = 0; from < end && depth < MAX_DEPTH; depth++) {
      const slash = url.indexOf('/', from);
      const to = slash < 0 || slash > end ? end : slash;
      node = this.childOf(node, url.slice(from, to));
      from = to + 1;
    }
    return node.route;
  }

  private childOf(node: TrieNode, segment: string): TrieNode {
    const known = node.words.get(segment);
    if (known) return known;
    if (this.size >= MAX_ROUTES) return node.wildcard ?? node;
    const isWord = node.words.size < MAX_CHILDREN && WORD.test(segment);
    if (!isWord && node.wildcard) return node.wildcard;
    const child = new TrieNode();
    this.size++;
    if (isWord) node.words.set(detached(segment), child);
    else node.wildcard = child;
    return child;
  }
}
