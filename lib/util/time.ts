import { AsyncResource } from 'node:async_hooks';

/** Gives milliseconds since the epoch. */
export type Clock = () => number;

const startUp = new AsyncResource('nestjs-sluice');

/** Runs `work` outside any request's AsyncLocalStorage, so that it keeps no request alive. */
export function outsideRequests<T>(work: () => T): T {
  return startUp.runInAsyncScope(work);
}

/** A background timer. It does not keep the process alive. */
export function runAfter(delayMs: number, task: () => void): NodeJS.Timeout {
  return outsideRequests(() => setTimeout(task, delayMs).unref());
}

export function runEvery(intervalMs: number, task: () => void): NodeJS.Timeout {
  return outsideRequests(() => setInterval(task, intervalMs).unref());
}
