import type { Identity } from '../model/identity.js';
import type { FoundTerms } from './report.js';

const SETS = 64;
const WAYS = 4;

/** What a caller's counter has at hand: the name in its key, and a hash of that. */
export interface StoredName {
  readonly name: string;
  readonly hashSlot: number;
}

/**
 * The most frequent callers, in fixed memory and constant time. Each caller hashes to a set of
 * four places, within which Misra-Gries voting decides who stays. A count is what was seen since
 * the caller last took its place, so it never overstates.
 */
export class HeavyHitters {
  private readonly identities = new Array<Identity | undefined>(SETS * WAYS).fill(undefined);
  private readonly terms = new Array<FoundTerms | undefined>(SETS * WAYS).fill(undefined);
  private readonly names = new Array<string>(SETS * WAYS).fill('');
  private readonly spreads = new Int32Array(SETS * WAYS).fill(-1);
  private readonly votes = new Float64Array(SETS * WAYS);
  private readonly counts = new Float64Array(SETS * WAYS);

  add(identity: Identity, { name, hashSlot }: StoredName, terms?: FoundTerms): void {
    const { identities, names, spreads, votes, counts } = this;
    const first = (hashSlot % SETS) * WAYS;
    let vacant = -1;
    for (let place = first; place < first + WAYS; place++) {
      const isNamesake = spreads[place] === hashSlot && names[place] === name;
      if (isNamesake && identities[place]?.kind === identity.kind) {
        votes[place]++;
        counts[place]++;
        this.terms[place] = terms;
        return;
      }
      if (votes[place] === 0) vacant = place;
    }
    if (vacant < 0) {
      for (let place = first; place < first + WAYS; place++) votes[place]--;
      return;
    }
    identities[vacant] = identity;
    this.terms[vacant] = terms;
    names[vacant] = name;
    spreads[vacant] = hashSlot;
    votes[vacant] = counts[vacant] = 1;
  }

  entries(): { identity: Identity; count: number; terms: FoundTerms | undefined }[] {
    return this.identities.flatMap((identity, place) =>
      identity ? [{ identity, count: this.counts[place], terms: this.terms[place] }] : [],
    );
  }
}
