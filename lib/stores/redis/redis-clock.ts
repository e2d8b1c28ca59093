/**
 * A Redis server's time as seen from here. It errs on the early side, so a deadline worked out
 * from it has passed on the server by the time that this process gives up.
 */
export class RedisClock {
  private offset = Date.now() - performance.now();
  private measured = false;

  now(): number {
    return Math.floor(performance.now() + this.offset);
  }

  /** The server's clock showed `redisTime` at some moment between `sentAt` and now. */
  observe(redisTime: number, sentAt: number): void {
    const atLeast = redisTime - performance.now();
    const atMost = redisTime + 1 - sentAt;
    if (!this.measured || this.offset < atLeast || this.offset > atMost) this.offset = atLeast;
    this.measured = true;
  }
}
