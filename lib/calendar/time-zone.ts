export const DAY_MS = 86_400_000;
const MAX_DAYS = 1000;
const OFFSET = /([+-])(\d\d):?(\d\d)?:?(\d\d)?$/;

/** Keyed by the name in lower case, so it holds a few hundred zones at most. */
const zones = new Map<string, TimeZone>();

/** The offset from UTC that a text ends with, such as `+02`, `+0200` or `GMT+02:00`. It is 0 for `Z`. */
export function offsetIn(text: string): number {
  const [, sign, hours = 0, minutes = 0, seconds = 0] = OFFSET.exec(text) ?? [];
  return (sign === '-' ? -1000 : 1000) * (+hours * 3600 + +minutes * 60 + +seconds);
}

/** Converts between instants and wall times. A wall time is what a clock shows, read as if in UTC. */
export class TimeZone {
  static readonly UTC = new TimeZone('UTC', undefined);
  private readonly offsets = new Map<number, number>();

  private constructor(
    readonly name: string,
    private readonly format: Intl.DateTimeFormat | undefined,
  ) {}

  /** Throws if there is no such zone. */
  static named(name: string): TimeZone {
    const timeZone = name.toLowerCase();
    let zone = zones.get(timeZone);
    if (!zone) {
      const format = new Intl.DateTimeFormat('en-US', { timeZone, timeZoneName: 'longOffset' });
      zone = new TimeZone(timeZone, format);
      zones.set(timeZone, zone);
    }
    return zone;
  }

  wallTimeAt(instant: number): number {
    return instant + this.offsetAt(instant);
  }

  /** A wall time that comes twice means the first. One that is skipped moves on by the gap's length. */
  instantOf(wallTime: number): number {
    const byEarlier = wallTime - this.offsetAt(wallTime - DAY_MS);
    if (this.wallTimeAt(byEarlier) === wallTime) return byEarlier;
    const byLater = wallTime - this.offsetAt(wallTime + DAY_MS);
    return this.wallTimeAt(byLater) === wallTime ? byLater : byEarlier;
  }

  private offsetAt(instant: number): number {
    const { format } = this;
    if (!format) return 0;
    const day = Math.floor(instant / DAY_MS);
    const offset = this.offsetOn(day, format);
    return offset === this.offsetOn(day + 1, format) ? offset : offsetIn(format.format(instant));
  }

  /** The offset at the start of a UTC day. It is cached, since Intl takes microseconds. */
  private offsetOn(day: number, format: Intl.DateTimeFormat): number {
    if (this.offsets.size >= MAX_DAYS) this.offsets.clear();
    if (!this.offsets.has(day)) this.offsets.set(day, offsetIn(format.format(day * DAY_MS)));
    return this.offsets.get(day) as number;
  }
}
