const MAX_IDS = 10_000;

/** Numbers each `refresh` of a caller. A cache checks here before it uses an answer. */
export class Refreshes {
  /** The number of the latest refresh. */
  latest = 0;
  private readonly byId = new Map<string, number>();
  private everyone = 0;

  /** When the map is full, all callers count as refreshed. That costs look-ups, but misses nobody. */
  add(id: string): void {
    this.byId.set(id, ++this.latest);
    if (this.byId.size <= MAX_IDS) return;
    this.byId.clear();
    this.everyone = this.latest;
  }

  anySince(number: number, ids: readonly string[]): boolean {
    return this.everyone > number || ids.some((id) => (this.byId.get(id) ?? 0) > number);
  }
}
