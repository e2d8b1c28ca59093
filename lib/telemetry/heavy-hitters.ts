import type { Identity } from '../model/identity.js';
import { reportedDetails, topOf, type PlanDetails, type TopCaller } from './report.js';

const SETS = 64;
const WAYS = 4;

/** The caller's name in its counter's key, and a hash of that name. */
export interface StoredName {
  readonly name: string;
  readonly hashSlot: number;
}

/**
 * Finds the most frequent callers, in fixed memory and constant time. Each caller hashes to a set of
 * four cells, within which Misra-Gries voting decides who stays. A count starts when its caller takes
 * a cell, so it is never too high.
 */
export class HeavyHitters {
  private readonly identities = new Array<Identity | undefined>(SETS * WAYS).fill(undefined);
  private readonly details = new Array<PlanDetails | undefined>(SETS * WAYS).fill(undefined);
  private readonly names = new Array<string>(SETS * WAYS).fill('');
  private readonly hashes = new Int32Array(SETS * WAYS).fill(-1);
  private readonly votes = new Float64Array(SETS * WAYS);
  private readonly counts = new Float64Array(SETS * WAYS);

  add(identity: Identity, { name, hashSlot }: StoredName, details?: PlanDetails): void {
    const { identities, names, hashes, votes, counts } = this;
    const first = (hashSlot % SETS) * WAYS;
    let vacant = -1;
    for (let cell = first; cell < first + WAYS; cell++) {
      const hasName = hashes[cell] === hashSlot && names[cell] === name;
      if (hasName && identities[cell]?.kind === identity.kind) {
        votes[cell]++;
        counts[cell]++;
        this.details[cell] = details;
        return;
      }
      if (votes[cell] === 0) vacant = cell;
    }
    if (vacant < 0) {
      for (let cell = first; cell < first + WAYS; cell++) votes[cell]--;
      return;
    }
    identities[vacant] = identity;
    this.details[vacant] = details;
    names[vacant] = name;
    hashes[vacant] = hashSlot;
    votes[vacant] = 1;
    counts[vacant] = 1;
  }

  forget(callerId: string): void {
    const cell = this.identities.findIndex((identity) => identity?.id === callerId);
    if (cell < 0) return;
    this.identities[cell] = undefined;
    this.votes[cell] = 0;
  }

  top(): TopCaller[] {
    const { identities, details, counts } = this;
    const callers = identities.flatMap((identity, cell) =>
      identity
        ? [{ ...identity.toInfo(), ...reportedDetails(details[cell]), count: counts[cell] }]
        : [],
    );
    return topOf(callers);
  }
}
