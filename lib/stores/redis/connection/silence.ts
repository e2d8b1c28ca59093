import type { Redis } from 'ioredis';

export const SILENCE_TICK_MS = 250;
const MIN_SILENCE_MS = 1000;

/** A frozen server keeps its socket open. Counting ticks, not time, forgives a stalled loop. */
export class SilenceWatch {
  private readonly allowedTicks: number;
  private readonly silences = new WeakMap<object, { bytesRead: number; ticks: number }>();

  constructor(timeoutMs: number) {
    this.allowedTicks = Math.max(MIN_SILENCE_MS, 2 * timeoutMs) / SILENCE_TICK_MS;
  }

  /** Drops the sockets that have owed an answer for too long. */
  tick(nodes: readonly Redis[]): void {
    for (const { stream, commandQueue } of nodes) {
      if (!stream) continue;
      const last = this.silences.get(stream);
      const ticks =
        commandQueue.length > 0 && last?.bytesRead === stream.bytesRead ? last.ticks + 1 : 0;
      this.silences.set(stream, { bytesRead: stream.bytesRead, ticks });
      if (ticks > this.allowedTicks) stream.destroy(new Error('Redis has stopped answering'));
    }
  }
}
