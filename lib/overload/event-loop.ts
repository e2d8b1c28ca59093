import { performance } from 'node:perf_hooks';
import { outsideRequests } from '../util/outside-requests.js';

/** What the pacer needs of Node, so that a simulation can stand in for it. */
export interface EventLoop {
  now(): number;
  /** The total time that the loop has spent waiting for something to happen. */
  idleMs(): number;
  /** After the sockets that are ready have been read. */
  nextTurn(callback: () => void): void;
  /** Within this turn, once the promises that are under way have run as far as they can. */
  afterWork(callback: () => void): void;
  /** Gives the function that stops it. */
  every(ms: number, callback: () => void): () => void;
}

export const NODE_LOOP: EventLoop = {
  now: () => performance.now(),
  idleMs: () => performance.nodeTiming.idleTime,
  nextTurn: (callback) => void outsideRequests(() => setImmediate(callback)),
  afterWork: (callback) => queueMicrotask(() => process.nextTick(callback)),
  every(ms, callback) {
    const timer = outsideRequests(() => setInterval(callback, ms).unref());
    return () => clearInterval(timer);
  },
};
