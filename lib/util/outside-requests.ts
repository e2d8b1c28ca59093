import { AsyncResource } from 'node:async_hooks';

const startUp = new AsyncResource('nestjs-sluice');

/** Runs `work` in the async context of start-up, apart from any request's AsyncLocalStorage. */
export function outsideRequests<T>(work: () => T): T {
  return startUp.runInAsyncScope(work);
}
