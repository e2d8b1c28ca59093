import { performance } from 'node:perf_hooks';

/**
 * Estimates a Redis server's time. The estimate is never ahead, so a deadline that is based on it has
 * passed on the server by the time that this process gives up.
 */
export class RedisClock {
  private offset = Date.now() - performance.now();
  private measured = false;

  /** @param localTime From `performance.now()`. */
  at(localTime: number): number {
    return Math.floor(localTime + this.offset);
  }

  /** The server's clock showed `redisTime` at some moment between `sentAt` and `receivedAt`. */
  observe(redisTime: number, sentAt: number, receivedAt: number): void {
    const atLeast = redisTime - receivedAt;
    const atMost = redisTime + 1 - sentAt;
    if (!this.measured || this.offset < atLeast || this.offset > atMost) this.offset = atLeast;
    this.measured = true;
  }
}
