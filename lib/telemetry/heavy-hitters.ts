import type { Identity } from '../model/identity.js';
import type { FoundTerms } from './report.js';

const SETS = 64;
const WAYS = 4;

/**
 * The most frequent callers, in fixed memory and constant time. Each caller hashes to a set of
 * four places, within which Misra-Gries voting decides who stays. A count is what was seen since
 * the caller last took its place, so it never overstates.
 */
export class HeavyHitters {
  private readonly identities = new Array<Identity | undefined>(SETS * WAYS).fill(undefined);
  private readonly terms = new Array<FoundTerms | undefined>(SETS * WAYS).fill(undefined);
  private readonly spreads = new Int32Array(SETS * WAYS).fill(-1);
  private readonly votes = new Float64Array(SETS * WAYS);
  private readonly counts = new Float64Array(SETS * WAYS);

  /** @param spread The identity's, which its counter has at hand. */
  add(identity: Identity, spread: number, terms?: FoundTerms): void {
    const { identities, spreads, votes, counts } = this;
    const first = (spread % SETS) * WAYS;
    let vacant = -1;
    for (let place = first; place < first + WAYS; place++) {
      if (spreads[place] === spread && identity.is(identities[place] as Identity)) {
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
    spreads[vacant] = spread;
    votes[vacant] = counts[vacant] = 1;
  }

  entries(): { identity: Identity; count: number; terms: FoundTerms | undefined }[] {
    return this.identities.flatMap((identity, place) =>
      identity ? [{ identity, count: this.counts[place], terms: this.terms[place] }] : [],
    );
  }
}
