const PLACES = 256;
const HOT_AFTER = 8;

/**
 * Tells the few callers that send much of the traffic from the rest, and keeps nothing for each.
 * Callers share places. A call counts for the one that has the place, or else against it.
 */
export class HotCallers {
  private readonly spreads = new Uint16Array(PLACES);
  private readonly leads = new Uint8Array(PLACES);

  /** Counts a call. After a yes, its caller starts again. */
  isHot(spread: number): boolean {
    const { spreads, leads } = this;
    const place = spread % PLACES;
    if (leads[place] === 0) spreads[place] = spread;
    leads[place] += spreads[place] === spread ? 1 : -1;
    if (leads[place] < HOT_AFTER) return false;
    leads[place] = 0;
    return true;
  }
}
