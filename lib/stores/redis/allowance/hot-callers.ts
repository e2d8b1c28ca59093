const BUCKETS = 256;
const HOT_SCORE = 8;

/**
 * Finds the few callers that send much of the traffic, in constant memory. Each bucket runs a majority
 * vote: a call adds to the score of the bucket's candidate if it is that caller's, and else subtracts.
 */
export class HotCallers {
  private readonly candidates = new Uint16Array(BUCKETS);
  private readonly scores = new Uint8Array(BUCKETS);

  /** Counts a call. The score starts again after it has returned true. */
  isHot(hashSlot: number): boolean {
    const { candidates, scores } = this;
    const bucket = hashSlot % BUCKETS;
    if (scores[bucket] === 0) candidates[bucket] = hashSlot;
    scores[bucket] += candidates[bucket] === hashSlot ? 1 : -1;
    if (scores[bucket] < HOT_SCORE) return false;
    scores[bucket] = 0;
    return true;
  }
}
